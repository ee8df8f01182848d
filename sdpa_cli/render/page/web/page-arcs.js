// Lines from words to words. Idle columns get none.

const ALL_ARCS = 40; // in a longer text, only the asking word has lines
const STRONGEST_ARCS = 20;

function shape(tag, attributes, ...children) {
  const made = document.createElementNS(byId("arcs").namespaceURI, tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.append(...children);
  return made;
}

// The height of each word, in lines, with a gap before each new text.
function heightsOf(places, { headings }) {
  const starts = [...headings.keys()];
  const gaps = (place) => starts.filter((start) => start > places[0] && start <= place).length;
  return places.map((place, n) => n + 0.5 + 0.6 * gaps(place));
}

function drawArcs(asking, target) {
  const { map } = state;
  const isShort = Math.max(map.width, map.height) <= ALL_ARCS;
  const rows = isShort ? [...map.rows.labels.keys()] : asking === null ? [] : [asking];
  const best = () => rows.flatMap((i) => strongest(map, i).slice(0, STRONGEST_ARCS)).sort((a, b) => a - b);
  const columns = isShort ? [...map.columns.labels.keys()] : best();
  const right = heightsOf(columns, map.columns);
  const left = isShort ? heightsOf(rows, map.rows) : [columns.length / 2 || 0.5];
  const lines = isShort ? Math.max(...left, ...right) + 0.5 : STRONGEST_ARCS + 0.6 * map.columns.headings.size;
  const step = lines <= 17 ? 26 : 17;

  const parts = [];
  rows.forEach((i, n) => {
    const mark = i === asking ? "asking" : "";
    columns.forEach((j, m) => {
      const share = Math.min(map.row(i)[j] / map.top, 1);
      if (map.idle[j] || share < (isShort ? 0.03 : 0)) return;
      const [from, to] = [left[n] * step, right[m] * step];
      const opacity = asking === null ? share ** 1.5 : mark ? 0.25 + 0.7 * share : 0.2 * share;
      const d = `M88 ${from} C140 ${from} 140 ${to} 192 ${to}`;
      parts.push(shape("path", { d, opacity, class: mark, "stroke-width": 0.4 + (share * step) / 6 }));
    });
    const place = { x: 83, y: left[n] * step + 4, "text-anchor": "end", class: mark, "data-row": i };
    parts.push(shape("text", place, clip(map.rows[isShort ? "labels" : "names"][i], 12)));
  });
  columns.forEach((j, m) => {
    const place = { x: 197, y: right[m] * step + 4, opacity: map.idle[j] ? 0.55 : 1, class: j === target ? "asking" : "" };
    if (canRank) place["data-column"] = j;
    parts.push(shape("text", place, clip(map.columns[isShort ? "labels" : "names"][j], 12)));
  });
  byId("arcs").replaceChildren(...parts);
  byId("arcs").style.height = `${lines * step}px`;
}

function listenToArcs() {
  const arcs = byId("arcs");
  const placeIn = ({ target }, side) => (side in target.dataset ? Number(target.dataset[side]) : null);
  arcs.onpointermove = (event) => event.pointerType !== "touch" && preview(placeIn(event, "row"));
  arcs.onpointerleave = () => preview(null);
  arcs.onclick = (event) => {
    chooseWords(placeIn(event, "row") ?? chosenRow(), placeIn(event, "column") ?? chosenColumn());
    revealWords();
  };
}
