// The thumbnails, one for each map.

const tiles = [];
let thumbnailRun = 0;

function chooseMaps(maps, event) {
  if (data.averages && (event.shiftKey || event.ctrlKey || event.metaKey || byId("several").checked)) {
    const before = state.maps.length === everyMap.length ? [] : state.maps;
    const adding = !maps.every((n) => before.includes(n));
    maps = everyMap.filter((n) => (maps.includes(n) ? adding : before.includes(n)));
  }
  state.maps = maps.length ? maps : openingMaps;
  showMap();
}

// A layer's or a head's number, which chooses all its maps if they can be averaged.
function numberOf(side, value) {
  const name = String(value ?? "all");
  if (!data.averages) return element("span", {}, name);
  const onclick = (event) => chooseMaps(everyMap.filter((n) => data.maps[n][side] === value), event);
  return element("button", { title: `${side} ${name}`, tabIndex: -1, onclick }, name);
}

function tileOf(layer, head) {
  const n = data.maps.findIndex((map) => map.layer === layer && map.head === head);
  if (n < 0) return element("span");
  const onclick = (event) => chooseMaps([n], event);
  tiles[n] = element("button", { tabIndex: -1, onclick }, element("canvas"), element("span", { className: "score" }));
  tiles[n].dataset.map = nameOf(n);
  return tiles[n];
}

function buildTiles() {
  const box = byId("tiles");
  const [layers, heads] = ["layer", "head"].map((side) => [...new Set(data.maps.map((map) => map[side]))]);
  heads.sort((a, b) => (a ?? Infinity) - (b ?? Infinity));
  box.style.gridTemplateColumns = `18px repeat(${heads.length}, minmax(22px, 84px))`;
  box.append(element("span"), ...heads.map((head) => numberOf("head", head)));
  for (const layer of layers) box.append(numberOf("layer", layer), ...heads.map((head) => tileOf(layer, head)));
  setStop(box, tiles[0]);
  rove(box);
  byId("choosing").hidden = !data.averages;
  byId("all").onclick = () => {
    state.maps = openingMaps;
    showMap();
  };
}

function markChosenMaps() {
  const isAll = state.maps.length === everyMap.length;
  const chosen = new Set(isAll ? [] : state.maps.map(nameOf));
  for (const button of document.querySelectorAll("[data-map], [data-ranked]")) {
    button.ariaPressed = chosen.has(button.dataset.map ?? button.dataset.ranked);
  }
  byId("all").disabled = isAll;
}

async function drawThumbnails(layout) {
  const run = ++thumbnailRun;
  const colour = (map, j, weight) => onRamp(map.idle[j] ? weight : Math.sqrt(weight / data.largest), map.idle[j]);
  document.body.ariaBusy = "true";
  byId("tiles").style.setProperty("--shape", layout.columns.labels.length / layout.rows.labels.length);
  let paused = performance.now();
  for (const n of everyMap) {
    if (performance.now() > paused + 25) {
      await new Promise((resume) => setTimeout(resume)); // let clicks through
      paused = performance.now();
    }
    if (run !== thumbnailRun) return;
    const map = meanOf([n], layout);
    paint(tiles[n].firstChild, map, Math.ceil(Math.max(map.width, map.height) / 40), colour);
  }
  document.body.ariaBusy = "false";
}
