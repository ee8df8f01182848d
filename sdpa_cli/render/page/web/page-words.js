// The text, twice: the words that attend, and those attended to, shaded by the weights.

let askers = [];
let answerers = [];

// A repeated word carries its number, faintly: girl#2.
function wordOf({ labels, names }, place, tag) {
  const [, word, number, mark] = (names[place] !== labels[place] && names[place].match(/^(.*)(#\d+)(\D*)$/s)) || [];
  const name = word === undefined ? [names[place]] : [word, element("span", { className: "repeat" }, number), mark];
  return element(tag, { className: "word" }, element("bdi", {}, ...name));
}

// It is a span, since a button can't run on from one line to the next.
function passageOf({ text, words, breaks }) {
  const length = ` · ${words} word${words === "1" ? "" : "s"}`;
  const made = element("span", { className: "passage" }, text, element("small", {}, element("data"), length));
  made.classList.toggle("alone", state.level !== "sentence");
  made.classList.toggle("opens", breaks > 0);
  return made;
}

function answererOf(columns, j) {
  const passage = columns.passages[j];
  const made = passage ? passageOf(passage) : wordOf(columns, j, canRank ? "button" : "span");
  if (!passage) made.append(element("small", {}, element("data")));
  if (passage && canRank) made.role = "button";
  if (canRank) Object.assign(made, { tabIndex: -1, onclick: () => chooseWords(chosenRow(), j) });
  return made;
}

function askerOf(rows, i) {
  const made = Object.assign(wordOf(rows, i, "button"), { tabIndex: -1 });
  made.onpointerenter = (event) => event.pointerType !== "touch" && preview(i);
  made.onfocus = () => made.matches(":focus-visible") && preview(i);
  made.onclick = () => {
    chooseWords(i, chosenColumn());
    revealWords();
  };
  return made;
}

// Each text starts a line, under its heading.
function fill(box, words, headings) {
  const before = (word, n) => {
    if (headings.has(n)) return [element("div", { className: "heading" }, headings.get(n))];
    return n && word.matches(".opens:not(.alone)") ? [element("div", { className: "gap" })] : [];
  };
  box.replaceChildren(...words.flatMap((word, n) => [...before(word, n), word]));
  box.classList.toggle("long", words.length > 40);
  setStop(box, stopsIn(box)[0]);
}

function buildWords({ rows, columns }) {
  askers = rows.labels.map((_, i) => askerOf(rows, i));
  answerers = columns.labels.map((_, j) => answererOf(columns, j));
  fill(byId("queries"), askers, rows.headings);
  fill(byId("keys"), answerers, columns.headings);
  byId("keys").classList.toggle("passages", columns.passages.some(Boolean));
  const [asking, answering] = data.cross ? [" being produced", " of the source"] : ["", ""];
  const purpose = canRank ? `choose a ${state.level}${answering} to rank the heads by that link` : `what each ${state.level}${answering} gets`;
  byId("from-hint").textContent = `choose a ${state.level}${asking} to see what it attends to`;
  byId("to-hint").textContent = purpose;
}

function markChosenWords() {
  askers.forEach((word, i) => (word.ariaPressed = i === chosenRow()));
  if (canRank) answerers.forEach((word, j) => (word.ariaPressed = j === chosenColumn()));
  byId("clear").disabled = chosenRow() === null && chosenColumn() === null;
}

// Brings the chosen words into view, and makes them the stops for Tab.
function revealWords() {
  const [from, to] = [askers[chosenRow()], answerers[chosenColumn() ?? (data.square ? chosenRow() : null)]];
  reveal(byId("queries"), from);
  reveal(byId("keys"), to);
  if (from) setStop(byId("queries"), from);
  if (to && canRank) setStop(byId("keys"), to);
}

// By row i. With no row, by all rows together if they are one asker, such as a reply.
function shadeWords(i) {
  const { map } = state;
  const weights = i !== null ? map.row(i) : data.together && together(map);
  const top = i === null && weights ? data.vmax || weights[strongest(map, null)[0]] || 1 : map.top;
  askers.forEach((word, n) => word.classList.toggle("asking", n === i));
  answerers.forEach((word, j) => {
    const isMasked = i !== null && !map.visible[i * map.width + j];
    word.classList.toggle("masked", isMasked);
    tint(word, weights && !isMasked ? colourOf({ ...map, top }, j, weights[j]) : null);
    word.lastChild.firstChild.textContent = isMasked ? "masked" : weights ? weights[j].toFixed(3) : "";
  });
  const nudge = chosenColumn() === null ? "" : `Now choose a ${state.level} under From.`;
  byId("readout").replaceChildren(...(weights ? readout(i, weights) : [nudge]));
}

function readout(i, weights) {
  const { map } = state;
  const name = element("b", {}, isolated(i === null ? data.together.name : map.rows.names[i]));
  const link = (j, n) => [n ? " · " : "", isolated(map.columns.names[j]), `\u00a0${weights[j].toFixed(3)}`];
  const links = strongest(map, i).filter((j) => weights[j] >= 0.0005).slice(0, 5);
  if (links.length) return [name, " attends most to ", ...links.flatMap(link)];
  return [name, ` gives less than 0.001 to each ${state.level}${map.idle.includes(true) ? " that isn't grey" : ""}`];
}

function listenToWords() {
  const box = byId("queries");
  box.onpointerleave = () => preview(null);
  box.addEventListener("focusout", (event) => box.contains(event.relatedTarget) || preview(null));
  rove(box);
  if (canRank) rove(byId("keys"));
  byId("clear").onclick = () => chooseWords(null, null);
  addEventListener("keydown", (event) => event.key === "Escape" && chooseWords(null, null));
}
