// Only one page of cards is ever in the document, so the size of the folder doesn't matter.
// The URL holds the search, filter and page, so Back, a reload and a shared link show the same cards.

const PER_PAGE = 48;
const NONE = [];
const records = byId("data").textContent.split("\n").filter(Boolean).map((line) => JSON.parse(line));
const DEFAULTS = { text: "", summary: "", answer: "", error: "", correct: null, labelColumn: "", words: null };
for (const name of ["warnings", "kept", "set", "files", "edited", "outdated", "pieces", "reply"]) DEFAULTS[name] = NONE;
const entries = records.map((record) => ({ ...DEFAULTS, ...record }));
const names = new Set();
for (const entry of entries) for (const [name] of fieldsOf(entry)) names.add(name);
const fields = new Set([...names, "word"].map(fold));

const labelColumns = [...new Set(entries.map(({ labelColumn }) => labelColumn))].filter(Boolean);

const explained = new Set(entries.filter(({ pieces }) => pieces.length).map(({ toward }) => toward ?? "the score"));
const sharedAnswer = explained.size === 1 ? [...explained][0] : null;

const FILTERS = {
  all: { name: "all", test: () => true },
  wrong: { name: "wrong answers", hint: "The answer differs from the label", test: ({ correct }) => correct === false },
  uncompared: { name: "not compared", hint: "The label stands for none of the model's: see --label-map", test: ({ unknownLabel }) => unknownLabel },
  unsourced: { name: "with no source", hint: "A part of the reply has no source", test: ({ unsourced }) => unsourced },
  contradicted: { name: "contradicted", hint: "A passage contradicts a sentence of the reply", test: ({ verdicts }) => verdicts?.contradicted },
  unstated: { name: "not stated", hint: "No passage states a sentence of the reply", test: ({ verdicts }) => verdicts?.["not stated"] },
  errors: { name: "errors", hint: "Texts that failed", test: ({ error }) => error },
  warnings: { name: "warnings", hint: "Texts that ran, with a warning", test: ({ warnings }) => warnings.length },
  outdated: { name: "outdated", hint: "Texts with files from an earlier run", test: ({ outdated }) => outdated.length },
};
// If there are labels, "wrong answers" is offered even when its count is 0.
const offered = Object.keys(FILTERS).filter((filter) => filter === "all" || (filter === "wrong" && labelColumns.length) || entries.some(FILTERS[filter].test));
const chosen = { search: "", only: "all", page: 1 };

const number = (count) => count.toLocaleString("en");
const links = (files) => files.flatMap((file) => [" ", element("a", { href: file }, file.split(".").pop())]);

// A text whose words are shaded by their effects on the explained answer. Small effects stay pale.
function shaded(pieces, terms) {
  const top = Math.max(0.5, ...pieces.map(([, effect]) => Math.abs(effect)));
  return pieces.map(([text, effect]) => {
    if (effect === null) return text;
    const style = `background:color-mix(in srgb, var(--${effect < 0 ? "accent" : "primary"}) ${(55 * Math.abs(effect)) / top}%, transparent)`;
    const isSought = terms.some(({ words }) => words === fold(text));
    return element(isSought ? "u" : "span", { style, title: `effect ${effect}` }, text);
  });
}

function legend(answer) {
  const swatch = (name, ...text) => element("span", { className: "swatch", style: `--shade:var(--${name})` }, ...text);
  return [swatch("primary", "for ", element("bdi", {}, answer)), " ", swatch("accent", "against")];
}

// A browser won't follow a link to a picture that is inside the page.
function enlarge(event, image) {
  event.preventDefault();
  const dialog = element("dialog", { onclick: () => dialog.close(), onclose: () => dialog.remove() }, image.cloneNode());
  document.body.append(dialog);
  dialog.showModal();
}

function card(entry, terms) {
  const { text, summary, error, correct, labelColumn, warnings, kept, set, files, edited, outdated } = entry;
  const line = (className, ...content) => element("p", { className }, ...content);
  const marked = (words) => element("bdi", {}, ...excerpt(words, terms));
  const isMissedLabel = ([name]) => correct === false && name === labelColumn;
  const cells = kept.filter((cell) => !isMissedLabel(cell)).flatMap(([name, cell]) => [" · ", `${name}: `, marked(cell)]);
  const lines = [
    element("p", { className: "text", dir: "auto" }, ...(entry.pieces.length ? shaded(entry.pieces, terms) : excerpt(text, terms))),
    ...entry.reply.flatMap(([piece, sources, verdict, isWeak]) => [
      line((verdict ? /contradicted|not stated/.test(verdict) : !sources.length) ? "error" : "", marked(piece), sources.length ? "" : " [no source]", isWeak ? " (weak)" : "", verdict ? element("b", {}, ` ${verdict}`) : ""),
      ...sources.map((source) => line("cell muted source", marked(source))),
    ]),
    // Each quoted word is set apart, or one in Persian would turn the numbers beside it around.
    summary && line("summary", ...summary.split(/("[^"]*")/).map(marked)),
    entry.toward && !sharedAnswer && entry.pieces.length && line("cell muted", ...legend(entry.toward)),
    ...kept.filter(isMissedLabel).map(([name, cell]) => line("true-label", `✗ wrong: ${name} is `, marked(cell), fold(entry.trueLabel ?? cell) === fold(cell) ? "" : ` (${entry.trueLabel})`)),
    ...set.map(([option, cell]) => line("cell muted", `--${option} `, marked(cell))),
    cells.length && line("cell muted", ...cells.slice(1)),
    error && line("error", element("b", {}, "Error: "), ...excerpt(error, terms, 900)),
    ...warnings.map((warning) => line("warning", element("b", {}, "Warning: "), ...excerpt(warning, terms, 900))),
    line("cell muted", `${entry.file}:${entry.line}`, ...links(files)),
    edited.length && line("cell muted", "Edited by you:", ...links(edited)),
    outdated.length && line("cell muted outdated", "Outdated, from an earlier run:", ...links(outdated)),
  ];
  const figure = element("figure", { className: correct === false ? "miss" : "" }, element("figcaption", {}, ...lines.filter(Boolean)));
  const picture = entry.picture ?? [...files, ...edited].find((file) => /\.(png|svg)$/.test(file));
  if (picture) {
    const alt = summary || `Attention in: ${excerpt(text, []).join("")}`;
    const image = element("img", { loading: "lazy", src: picture, alt });
    figure.prepend(element("a", entry.picture ? { href: "#", onclick: (event) => enlarge(event, image) } : { href: picture }, image));
  }
  return figure;
}

function emptyMessage(found) {
  const search = chosen.search.trim();
  if (!entries.length) return "This folder has no texts.";
  if (!search) return `There are no ${FILTERS[chosen.only].name}.`;
  if (found.length) return `No match for “${search}” under “${FILTERS[chosen.only].name}”. “All” has ${number(found.length)}.`;
  return `No text matches “${search}”. To search the names of files, write file: before the word.`;
}

function draw() {
  const terms = parseQuery(chosen.search, fields);
  const found = entries.filter((entry) => terms.every((term) => matches(entry, term)));
  const matching = found.filter(FILTERS[chosen.only].test);
  const pages = Math.max(Math.ceil(matching.length / PER_PAGE), 1);
  const page = (chosen.page = Math.min(Math.max(Math.floor(chosen.page) || 1, 1), pages));

  byId("cards").replaceChildren(...matching.slice((page - 1) * PER_PAGE, page * PER_PAGE).map((entry) => card(entry, terms)));
  Object.assign(byId("empty"), { hidden: matching.length > 0, textContent: matching.length ? "" : emptyMessage(found) });
  for (const filter of offered) {
    byId(filter).checked = filter === chosen.only;
    byId(`${filter}-count`).textContent = number(found.filter(FILTERS[filter].test).length);
  }
  if (labelColumns.length) {
    const labelled = found.filter(({ correct }) => correct !== null).length;
    // A page of --only wrong doesn't know how many texts there were.
    const total = entries.some(({ correct }) => correct) ? `of ${number(labelled)}, ` : "";
    byId("wrong-detail").textContent = `${total}by ${labelColumns.map((name) => `“${name}”`).join(" or ")}`;
  }
  byId("count").textContent = `${number(matching.length)} of ${number(entries.length)} text${entries.length === 1 ? "" : "s"}`;
  byId("pager").hidden = pages === 1;
  byId("pages").textContent = `of ${number(pages)}`;
  Object.assign(byId("page"), { value: page, max: pages });
  byId("previous").disabled = page === 1;
  byId("next").disabled = byId("more").hidden = page === pages;
}

function choose(change) {
  Object.assign(chosen, { page: 1 }, change);
  draw();
  scrollTo(0, byId("overview")?.offsetHeight ?? 0);
  const defaults = { search: "", only: "all", page: 1 };
  const changed = Object.entries(chosen).filter(([name, value]) => value !== defaults[name]);
  history.replaceState(null, "", `#${new URLSearchParams(changed)}`);
}

function applyUrl() {
  const fragment = location.hash.slice(1);
  const parameters = new URLSearchParams(fragment);
  chosen.search = byId("search").value = parameters.get("search") ?? "";
  chosen.only = offered.find((filter) => filter === parameters.get("only")) ?? "all";
  chosen.page = Number(parameters.get("page") ?? fragment); // a bare number is a page too
  draw();
}

function filterButton(filter) {
  const { name, hint = "" } = FILTERS[filter];
  const button = element("input", { type: "radio", name: "only", id: filter, autocomplete: "off", onchange: () => choose({ only: filter }) });
  return element("label", { title: hint }, button, `${name} `, element("b", { id: `${filter}-count` }), " ", element("span", { id: `${filter}-detail` }));
}

byId("filters").append(...offered.map(filterButton));
byId("filters").hidden = offered.length === 1;
const distinct = (key) => [...new Set(records.map((record) => record[key]))].filter(Boolean).join(" · ");
byId("heading").textContent = distinct("question") || "Results";
byId("models").textContent = distinct("model");
byId("search").oninput = () => choose({ search: byId("search").value });
byId("page").onchange = () => choose({ page: byId("page").valueAsNumber });
byId("previous").onclick = () => choose({ page: chosen.page - 1 });
byId("next").onclick = byId("more").onclick = () => choose({ page: chosen.page + 1 });
// In a report, each ranked word leads to its texts.
for (const table of document.querySelectorAll("#overview table")) {
  if (table.querySelector("th").textContent !== "word") continue;
  for (const cell of table.querySelectorAll("td:first-child")) {
    const search = `word:"${cell.textContent}"`;
    const onclick = (event) => {
      event.preventDefault();
      history.pushState(null, "", location.href); // so that Back returns to the ranking
      choose({ search: (byId("search").value = search), only: "all" });
    };
    cell.replaceChildren(element("a", { href: `#${new URLSearchParams({ search })}`, onclick }, ...cell.childNodes));
  }
}
if (sharedAnswer) byId("holds").append(" The words are shaded: ", ...legend(sharedAnswer));
onhashchange = applyUrl;
applyUrl();
foldInBackground(entries);
