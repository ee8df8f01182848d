// Arcs from queries to keys. Grey columns get none.

const MAX_WORDS_WITH_ARCS = 40; // in a longer text, only the current query has arcs
const STRONGEST_ARCS = 20;

function svgElement(tag, attributes, ...children) {
  const node = document.createElementNS(byId("arcs").namespaceURI, tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

// The height of each word, in lines, with a gap before each new text.
function heightsOf(indices, { headings }) {
  const starts = [...headings.keys()];
  const gaps = (index) => starts.filter((start) => start > indices[0] && start <= index).length;
  return indices.map((index, n) => n + 0.5 + 0.6 * gaps(index));
}

function drawArcs(query, key) {
  const { map } = state;
  const isShort = Math.max(map.width, map.height) <= MAX_WORDS_WITH_ARCS;
  const rows = isShort ? [...map.rows.labels.keys()] : query === null ? [] : [query];
  const best = () => rows.flatMap((i) => strongest(map, i).slice(0, STRONGEST_ARCS)).sort((a, b) => a - b);
  const columns = isShort ? [...map.columns.labels.keys()] : best();
  const right = heightsOf(columns, map.columns);
  const left = isShort ? heightsOf(rows, map.rows) : [columns.length / 2 || 0.5];
  const lines = isShort ? Math.max(...left, ...right) + 0.5 : STRONGEST_ARCS + 0.6 * map.columns.headings.size;
  const step = lines <= 17 ? 26 : 17;

  const parts = [];
  rows.forEach((i, n) => {
    const mark = i === query ? "current" : "";
    columns.forEach((j, m) => {
      const share = Math.min(map.row(i)[j] / map.top, 1);
      if (map.grey[j] || share < (isShort ? 0.03 : 0)) return;
      const [from, to] = [left[n] * step, right[m] * step];
      const opacity = query === null ? share ** 1.5 : mark ? 0.25 + 0.7 * share : 0.2 * share;
      const d = `M88 ${from} C140 ${from} 140 ${to} 192 ${to}`;
      parts.push(svgElement("path", { d, opacity, class: mark, "stroke-width": 0.4 + (share * step) / 6 }));
    });
    const attributes = { x: 83, y: left[n] * step + 4, "text-anchor": "end", class: mark, "data-row": i };
    parts.push(svgElement("text", attributes, truncate(map.rows[isShort ? "labels" : "names"][i], 12)));
  });
  columns.forEach((j, m) => {
    const attributes = { x: 197, y: right[m] * step + 4, opacity: map.grey[j] ? 0.55 : 1, class: j === key ? "current" : "" };
    if (canRank) attributes["data-column"] = j;
    parts.push(svgElement("text", attributes, truncate(map.columns[isShort ? "labels" : "names"][j], 12)));
  });
  byId("arcs").replaceChildren(...parts);
  byId("arcs").style.height = `${lines * step}px`;
}

function listenToArcs() {
  const arcs = byId("arcs");
  const indexIn = ({ target }, side) => (side in target.dataset ? Number(target.dataset[side]) : null);
  arcs.onpointermove = (event) => event.pointerType !== "touch" && preview(indexIn(event, "row"));
  arcs.onpointerleave = () => preview(null);
  arcs.onclick = (event) => {
    chooseWords(indexIn(event, "row") ?? chosenRow(), indexIn(event, "column") ?? chosenColumn());
    scrollToChosenWords();
  };
}
