// The thumbnails, one for each map.

const thumbnails = [];
let thumbnailRun = 0;

function chooseMaps(maps, event) {
  if (data.canAverage && (event.shiftKey || event.ctrlKey || event.metaKey || byId("several").checked)) {
    const before = state.maps === initialMaps ? [] : state.maps; // at first, none is marked as chosen
    const adding = !maps.every((n) => before.includes(n));
    maps = allMaps.filter((n) => (maps.includes(n) ? adding : before.includes(n)));
  }
  state.maps = maps.length ? maps : initialMaps;
  showMap();
}

// A layer's or a head's number, which chooses all its maps if they can be averaged.
function axisButton(axis, value) {
  const name = String(value ?? "all");
  if (!data.canAverage) return element("span", {}, name);
  const onclick = (event) => chooseMaps(allMaps.filter((n) => data.maps[n][axis] === value), event);
  return element("button", { title: `${axis} ${name}`, tabIndex: -1, onclick }, name);
}

function thumbnailButton(layer, head) {
  const n = data.maps.findIndex((map) => map.layer === layer && map.head === head);
  if (n < 0) return element("span");
  const onclick = (event) => chooseMaps([n], event);
  thumbnails[n] = element("button", { tabIndex: -1, onclick }, element("canvas"), element("span", { className: "score" }));
  thumbnails[n].dataset.map = nameOf(n);
  return thumbnails[n];
}

function buildThumbnails() {
  const box = byId("thumbnails");
  const [layers, heads] = ["layer", "head"].map((axis) => [...new Set(data.maps.map((map) => map[axis]))]);
  heads.sort((a, b) => (a ?? Infinity) - (b ?? Infinity));
  box.style.gridTemplateColumns = `18px repeat(${heads.length}, minmax(${heads.length > 12 ? 22 : 0}px, 84px))`;
  box.append(element("span"), ...heads.map((head) => axisButton("head", head)));
  for (const layer of layers) box.append(axisButton("layer", layer), ...heads.map((head) => thumbnailButton(layer, head)));
  setTabStop(box, thumbnails[0]);
  addArrowKeys(box);
  byId("choosing").hidden = !data.canAverage;
  byId("all").onclick = () => {
    state.maps = initialMaps;
    showMap();
  };
}

function markChosenMaps() {
  const isAll = state.maps === allMaps;
  const chosen = new Set(isAll ? [] : state.maps.map(nameOf));
  for (const button of document.querySelectorAll("[data-map], [data-ranked]")) {
    button.ariaPressed = chosen.has(button.dataset.map ?? button.dataset.ranked);
  }
  byId("all").disabled = isAll;
}

async function drawThumbnails(layout) {
  const run = ++thumbnailRun;
  const colour = (map, j, weight) => colourAt(map.grey[j] ? weight : Math.sqrt(weight / data.largest), map.grey[j]);
  document.body.ariaBusy = "true";
  byId("thumbnails").style.setProperty("--shape", layout.columns.labels.length / layout.rows.labels.length);
  let lastPause = performance.now();
  for (const n of allMaps) {
    if (performance.now() > lastPause + 25) {
      await new Promise((resume) => setTimeout(resume)); // let the browser handle clicks
      lastPause = performance.now();
    }
    if (run !== thumbnailRun) return;
    const map = meanOf([n], layout);
    paint(thumbnails[n].firstChild, map, Math.ceil(Math.max(map.width, map.height) / 40), colour);
  }
  document.body.ariaBusy = "false";
}
