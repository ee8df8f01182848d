// Only one page of cards is ever in the document, so the size of the folder doesn't matter.

const PER_PAGE = 48;
const entries = byId("data").textContent.split("\n").filter(Boolean).map((line) => {
  const [text, place, error, files, summary = "", answer = "", kept = [], set = []] = JSON.parse(line);
  return { text, place, error, files, summary, answer, kept, set };
});

const folded = (text) => text.trim().toLowerCase();
const cellsOf = ({ kept, set }) =>
  [
    ...set.map(([option, cell]) => `--${option} ${cell}`),
    kept.map(([column, cell]) => `${column}: ${cell}`).join(" · "),
  ].filter(Boolean);

function differs({ answer, kept }, column) {
  const label = folded(kept.find(([name]) => name === column)?.[1] ?? "");
  return Boolean(answer && label) && label !== folded(answer);
}

function offerColumns() {
  const answered = entries.filter(({ answer }) => answer);
  const columns = new Set(answered.flatMap(({ kept }) => kept.map(([name]) => name)));
  for (const name of columns) byId("differs").append(element("option", { value: name }, `answer ≠ ${name}`));
  byId("comparing").hidden = !columns.size;
  if (entries.some(({ summary }) => summary)) byId("heading").textContent = "Answers";
}

function card(entry) {
  const { text, place, error, files, summary } = entry;
  const picture = files.find((file) => /\.(png|svg)$/.test(file));
  const links = files.map((file) => element("a", { href: file }, file.split(".").pop()));
  const caption = element(
    "figcaption",
    {},
    element("p", { dir: "auto" }, text),
    element("p", { className: "summary", hidden: !summary }, summary),
    ...cellsOf(entry).map((cell) => element("p", { className: "cell muted" }, cell)),
    element("p", { className: "error", hidden: !error }, error),
    element("small", { className: "muted" }, place, ...links),
  );
  if (!picture) return element("figure", {}, caption);
  const image = element("img", { loading: "lazy", src: picture, alt: summary || `Attention in: ${text}` });
  return element("figure", {}, element("a", { href: picture }, image), caption);
}

function show(wanted) {
  const words = byId("search").value.toLowerCase();
  const column = byId("differs").value;
  const matching = entries.filter(
    (entry) =>
      (entry.error || !byId("failed").checked) &&
      (!column || differs(entry, column)) &&
      [entry.text, entry.place, entry.summary, ...cellsOf(entry)].join("\n").toLowerCase().includes(words),
  );
  const pages = Math.max(Math.ceil(matching.length / PER_PAGE), 1);
  const page = Math.min(Math.max(Math.floor(wanted) || 1, 1), pages);
  byId("cards").replaceChildren(...matching.slice((page - 1) * PER_PAGE, page * PER_PAGE).map(card));
  byId("count").textContent = `${matching.length.toLocaleString("en")} of ${entries.length.toLocaleString("en")} texts, page ${page} of ${pages}`;
  Object.assign(byId("page"), { value: page, max: pages });
  byId("previous").disabled = page === 1;
  byId("next").disabled = page === pages;
  history.replaceState(null, "", `#${page}`);
  scrollTo(0, 0);
}

byId("search").oninput = byId("failed").onchange = byId("differs").onchange = () => show(1);
byId("page").onchange = () => show(byId("page").valueAsNumber);
byId("previous").onclick = () => show(byId("page").valueAsNumber - 1);
byId("next").onclick = () => show(byId("page").valueAsNumber + 1);
offerColumns();
show(Number(location.hash.slice(1)));
