// The text, shown twice: as the queries to choose from, and as the keys, shaded by their weights.

let queryWords = [];
let keyWords = [];

// A repeated word carries its number, faintly: girl#2.
function wordElement({ labels, names }, index, tag) {
  const [, word, number, mark] = (names[index] !== labels[index] && names[index].match(/^(.*)(#\d+)(\D*)$/s)) || [];
  const name = word === undefined ? [names[index]] : [word, element("span", { className: "repeat" }, number), mark];
  return element(tag, { className: "word" }, element("bdi", {}, ...name));
}

// A passage is a span, since a button can't wrap from one line to the next.
function passageElement({ text, words, breaks }) {
  const length = ` · ${words} word${words === "1" ? "" : "s"}`;
  const node = element("span", { className: "passage" }, text, element("small", {}, element("data"), length));
  node.classList.toggle("alone", state.level !== "sentence");
  node.classList.toggle("opens", breaks > 0);
  return node;
}

function keyElement(columns, j) {
  const passage = columns.passages[j];
  const node = passage ? passageElement(passage) : wordElement(columns, j, canRank ? "button" : "span");
  if (!passage) node.append(element("small", {}, element("data")));
  if (passage && canRank) node.role = "button";
  if (canRank) Object.assign(node, { tabIndex: -1, onclick: () => chooseWords(chosenRow(), j) });
  return node;
}

function queryElement(rows, i) {
  const node = Object.assign(wordElement(rows, i, "button"), { tabIndex: -1 });
  node.onpointerenter = (event) => event.pointerType !== "touch" && preview(i);
  node.onfocus = () => node.matches(":focus-visible") && preview(i);
  node.onclick = () => {
    chooseWords(i, chosenColumn());
    scrollToChosenWords();
  };
  return node;
}

// Each text starts a line, under its heading.
function fillWords(box, words, headings) {
  const before = (word, n) => {
    if (headings.has(n)) return [element("div", { className: "heading" }, headings.get(n))];
    return n && word.matches(".opens:not(.alone)") ? [element("div", { className: "gap" })] : [];
  };
  box.replaceChildren(...words.flatMap((word, n) => [...before(word, n), word]));
  box.dir = data.rightToLeft ? "rtl" : "ltr"; // "auto" would skip the words, since each is isolated
  box.classList.toggle("long", words.length > 40);
  setTabStop(box, tabStops(box)[0]);
}

function buildWords({ rows, columns }) {
  queryWords = rows.labels.map((_, i) => queryElement(rows, i));
  keyWords = columns.labels.map((_, j) => keyElement(columns, j));
  fillWords(byId("queries"), queryWords, rows.headings);
  fillWords(byId("keys"), keyWords, columns.headings);
  byId("keys").classList.toggle("passages", columns.passages.some(Boolean));
  const [querySuffix, keySuffix] = data.cross ? [" being produced", " of the source"] : ["", ""];
  const purpose = canRank ? `choose a ${state.level}${keySuffix} to rank the heads by that link` : `what each ${state.level}${keySuffix} gets`;
  byId("from-hint").textContent = `choose a ${state.level}${querySuffix} to see what it attends to`;
  byId("to-hint").textContent = purpose;
}

function markChosenWords() {
  queryWords.forEach((word, i) => (word.ariaPressed = i === chosenRow()));
  if (canRank) keyWords.forEach((word, j) => (word.ariaPressed = j === chosenColumn()));
  byId("clear").disabled = chosenRow() === null && chosenColumn() === null;
}

// Brings the chosen words into view, and makes them the stops for Tab.
function scrollToChosenWords() {
  const [from, to] = [queryWords[chosenRow()], keyWords[chosenColumn() ?? (data.rowsAreColumns ? chosenRow() : null)]];
  scrollWithin(byId("queries"), from);
  scrollWithin(byId("keys"), to);
  if (from) setTabStop(byId("queries"), from);
  if (to && canRank) setTabStop(byId("keys"), to);
}

// Shades the keys by row i. If i is null, it uses the mean row, where there is one (as for a reply).
function shadeWords(i) {
  const { map } = state;
  const weights = i !== null ? map.row(i) : data.meanRow && meanRow(map);
  const top = i === null && weights ? data.vmax || weights[strongest(map, null)[0]] || 1 : map.top;
  queryWords.forEach((word, n) => word.classList.toggle("current", n === i));
  keyWords.forEach((word, j) => {
    const isMasked = i !== null && !map.visible[i * map.width + j];
    word.classList.toggle("masked", isMasked);
    setFill(word, weights && !isMasked ? colourOf({ ...map, top }, j, weights[j]) : null);
    word.lastChild.firstChild.textContent = isMasked ? "masked" : weights ? fixed(weights[j]) : "";
  });
  const prompt = chosenColumn() === null ? "" : `Now choose a ${state.level} under From.`;
  byId("readout").replaceChildren(...(weights ? readout(i, weights) : [prompt]));
}

function readout(i, weights) {
  const { map } = state;
  const name = element("b", {}, bidiIsolate(i === null ? data.meanRow.name : map.rows.names[i]));
  const link = (j, n) => [n ? " · " : "", bidiIsolate(map.columns.names[j]), `\u00a0${fixed(weights[j])}`];
  const links = strongest(map, i).filter((j) => weights[j] >= Math.min(0.01, 0.5 / map.width)).slice(0, 5);
  if (links.length) return [name, " attends most to ", ...links.flatMap(link)];
  return [name, ` gives almost nothing to any ${state.level}${map.grey.includes(true) ? " that isn't grey" : ""}`];
}

function listenToWords() {
  const box = byId("queries");
  box.onpointerleave = () => preview(null);
  box.addEventListener("focusout", (event) => box.contains(event.relatedTarget) || preview(null));
  addArrowKeys(box);
  if (canRank) addArrowKeys(byId("keys"));
  byId("clear").onclick = () => chooseWords(null, null);
  addEventListener("keydown", (event) => event.key === "Escape" && chooseWords(null, null));
}
