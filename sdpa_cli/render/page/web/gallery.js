// Only one page of cards is ever in the document, so the size of the folder doesn't matter.
// The address holds all that is chosen, so Back, a reload and a shared link show the same cards.

const PER_PAGE = 48;
const NONE = [];
const [{ labels }, ...records] = byId("data").textContent.split("\n").filter(Boolean).map((line) => JSON.parse(line));
const entries = records.map(
  ({ file, line, text = "", summary = "", answer = "", error = "", miss = false, warnings = NONE, kept = NONE, set = NONE, files = NONE, edited = NONE, outdated = NONE }) =>
    ({ file, line, text, summary, answer, error, miss, warnings, kept, set, files, edited, outdated, words: null }),
);
const names = new Set();
for (const entry of entries) for (const [name] of fieldsOf(entry)) names.add(name);
const fields = new Set([...names].map(folded));

const KINDS = {
  all: { name: "all", holds: () => true },
  wrong: { name: "wrong answers", hint: `The answer differs from the column “${labels}”`, holds: ({ miss }) => miss },
  errors: { name: "errors", hint: "Texts that couldn't be done", holds: ({ error }) => error },
  warnings: { name: "warnings", hint: "Texts that were done, with a warning", holds: ({ warnings }) => warnings.length },
  outdated: { name: "outdated", hint: "Texts with files from an earlier run", holds: ({ outdated }) => outdated.length },
};
// No wrong answers is worth saying, where there are labels to tell.
const offered = Object.keys(KINDS).filter((kind) => kind === "all" || (kind === "wrong" && labels) || entries.some(KINDS[kind].holds));
const chosen = { search: "", only: "all", page: 1 };

const number = (count) => count.toLocaleString("en");
const links = (files) => files.flatMap((file) => [" ", element("a", { href: file }, file.split(".").pop())]);

function card(entry, terms) {
  const { text, summary, error, miss, warnings, kept, set, files, edited, outdated } = entry;
  const line = (className, ...content) => element("p", { className }, ...content);
  const marked = (words) => element("bdi", {}, ...excerpt(words, terms));
  const isMissed = ([name]) => miss && name === labels;
  const cells = kept.filter((cell) => !isMissed(cell)).flatMap(([name, cell]) => [" · ", `${name}: `, marked(cell)]);
  const lines = [
    element("p", { className: "text", dir: "auto" }, ...excerpt(text, terms)),
    summary && line("summary", marked(summary)),
    ...kept.filter(isMissed).map(([name, cell]) => line("verdict", `✗ wrong: ${name} is `, marked(cell))),
    ...set.map(([option, cell]) => line("cell muted", `--${option} `, marked(cell))),
    cells.length && line("cell muted", ...cells.slice(1)),
    error && line("error", element("b", {}, "Error: "), ...excerpt(error, terms, 900)),
    ...warnings.map((warning) => line("warning", element("b", {}, "Warning: "), ...excerpt(warning, terms, 900))),
    line("cell muted", `${entry.file}:${entry.line}`, ...links(files)),
    edited.length && line("cell muted", "Edited by you:", ...links(edited)),
    outdated.length && line("cell muted outdated", "Outdated, from an earlier run:", ...links(outdated)),
  ];
  const figure = element("figure", { className: miss ? "miss" : "" }, element("figcaption", {}, ...lines.filter(Boolean)));
  const picture = [...files, ...edited].find((file) => /\.(png|svg)$/.test(file));
  if (picture) {
    const alt = summary || `Attention in: ${excerpt(text, []).join("")}`;
    figure.prepend(element("a", { href: picture }, element("img", { loading: "lazy", src: picture, alt })));
  }
  return figure;
}

function whyEmpty(found) {
  const search = chosen.search.trim();
  if (!entries.length) return "This folder has no texts.";
  if (!search) return `There are no ${KINDS[chosen.only].name}.`;
  if (found.length) return `No match for “${search}” under “${KINDS[chosen.only].name}”. “All” has ${number(found.length)}.`;
  return `No text matches “${search}”. To search the names of files, write file: before the word.`;
}

function draw() {
  const terms = termsOf(chosen.search, fields);
  const found = entries.filter((entry) => terms.every((term) => matches(entry, term)));
  const matching = found.filter(KINDS[chosen.only].holds);
  const pages = Math.max(Math.ceil(matching.length / PER_PAGE), 1);
  const page = (chosen.page = Math.min(Math.max(Math.floor(chosen.page) || 1, 1), pages));

  byId("cards").replaceChildren(...matching.slice((page - 1) * PER_PAGE, page * PER_PAGE).map((entry) => card(entry, terms)));
  Object.assign(byId("empty"), { hidden: matching.length > 0, textContent: matching.length ? "" : whyEmpty(found) });
  for (const kind of offered) {
    byId(kind).checked = kind === chosen.only;
    byId(`${kind}-count`).textContent = number(found.filter(KINDS[kind].holds).length);
  }
  byId("count").textContent = `${number(matching.length)} of ${number(entries.length)} text${entries.length === 1 ? "" : "s"}`;
  byId("pager").hidden = pages === 1;
  byId("pages").textContent = `of ${number(pages)}`;
  Object.assign(byId("page"), { value: page, max: pages });
  byId("previous").disabled = page === 1;
  byId("next").disabled = page === pages;
}

function choose(change) {
  Object.assign(chosen, { page: 1 }, change);
  draw();
  scrollTo(0, 0);
  const usual = { search: "", only: "all", page: 1 };
  const unusual = Object.entries(chosen).filter(([name, value]) => value !== usual[name]);
  history.replaceState(null, "", `#${new URLSearchParams(unusual)}`);
}

function followAddress() {
  const address = location.hash.slice(1);
  const asked = new URLSearchParams(address);
  chosen.search = byId("search").value = asked.get("search") ?? "";
  chosen.only = offered.find((kind) => kind === asked.get("only")) ?? "all";
  chosen.page = Number(asked.get("page") ?? address); // a bare number is a page too
  draw();
}

function offer(kind) {
  const { name, hint = "" } = KINDS[kind];
  const button = element("input", { type: "radio", name: "only", id: kind, autocomplete: "off", onchange: () => choose({ only: kind }) });
  return element("label", { title: hint }, button, `${name} `, element("b", { id: `${kind}-count` }));
}

byId("kinds").append(...offered.map(offer));
byId("kinds").hidden = offered.length === 1;
if (entries.some(({ summary }) => summary)) byId("heading").textContent = "Answers";
byId("search").oninput = () => choose({ search: byId("search").value });
byId("page").onchange = () => choose({ page: byId("page").valueAsNumber });
byId("previous").onclick = () => choose({ page: chosen.page - 1 });
byId("next").onclick = () => choose({ page: chosen.page + 1 });
onhashchange = followAddress;
followAddress();
foldAhead(entries);
