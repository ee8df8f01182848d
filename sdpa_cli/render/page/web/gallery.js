// Only one page of cards is ever in the document, so the size of the folder doesn't matter.

const PER_PAGE = 48;
const entries = byId("data").textContent.split("\n").filter(Boolean).map((line) => JSON.parse(line));

function card([text, place, error, files]) {
  const picture = files.find((file) => /\.(png|svg)$/.test(file));
  const links = files.map((file) => element("a", { href: file }, file.split(".").pop()));
  const caption = element(
    "figcaption",
    {},
    element("p", { dir: "auto" }, text),
    element("p", { className: "error", hidden: !error }, error),
    element("small", { className: "muted" }, place, ...links),
  );
  if (!picture) return element("figure", {}, caption);
  const image = element("img", { loading: "lazy", src: picture, alt: `Attention in: ${text}` });
  return element("figure", {}, element("a", { href: picture }, image), caption);
}

function show(wanted) {
  const words = byId("search").value.toLowerCase();
  const matching = entries.filter(
    ([text, place, error]) =>
      (error || !byId("failed").checked) && `${text}\n${place}`.toLowerCase().includes(words),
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

byId("search").oninput = byId("failed").onchange = () => show(1);
byId("page").onchange = () => show(byId("page").valueAsNumber);
byId("previous").onclick = () => show(byId("page").valueAsNumber - 1);
byId("next").onclick = () => show(byId("page").valueAsNumber + 1);
show(Number(location.hash.slice(1)));
