// What is chosen, how the address keeps it, and what happens when it changes.

const everyMap = [...data.maps.keys()];
const nameOf = ({ layer, head }) => `${layer ?? "all"}.${head ?? "all"}`;
const opening = data.averages ? everyMap : everyMap.slice(-1);
const state = {};
const tiles = [];
let map;
let cellAt;
let thumbnailRun = 0;

function readAddress() {
  const given = new URLSearchParams(location.hash.slice(1));
  const names = (given.get("heads") ?? "").split(",");
  const chosen = everyMap.filter((n) => names.includes(nameOf(data.maps[n])));
  state.maps = chosen.length ? chosen.slice(0, data.averages ? undefined : 1) : opening;
  for (const name of ["level", "special", "theme"]) {
    const known = [...byId(name).options].some((option) => option.value === given.get(name) && !option.disabled);
    state[name] = byId(name).value = known ? given.get(name) : data.opening[name];
  }
  state.word = /^\d+$/.test(given.get("word")) ? Number(given.get("word")) : data.opening.word;
}

function writeAddress() {
  const parts = ["level", "special", "theme", "word"]
    .filter((name) => state[name] !== data.opening[name] && state[name] !== null)
    .map((name) => `${name}=${state[name]}`);
  if (String(state.maps) !== String(opening)) parts.unshift(`heads=${state.maps.map((n) => nameOf(data.maps[n]))}`);
  // A notebook's frame has no address of its own.
  if (location.protocol !== "about:") history.replaceState(null, "", `#${parts.join("&")}`);
}

function choose(maps, event) {
  if (data.averages && (event.shiftKey || event.ctrlKey || event.metaKey || byId("several").checked)) {
    const before = state.maps.length === everyMap.length ? [] : state.maps;
    const adding = !maps.every((n) => before.includes(n));
    maps = everyMap.filter((n) => (maps.includes(n) ? adding : before.includes(n)));
  }
  state.maps = maps.length ? maps : opening;
  showMap();
}

// The thumbnails are one stop for the Tab key, and the arrow keys move among them.
function buildTiles() {
  const [layers, heads] = ["layer", "head"].map((side) => [...new Set(data.maps.map((m) => m[side]))]);
  const group = (side, value) => {
    const button = element("button", { disabled: !data.averages, title: `${side} ${value ?? "all"}` }, String(value ?? "all"));
    button.onclick = (event) => choose(everyMap.filter((n) => data.maps[n][side] === value), event);
    return button;
  };
  const tile = (layer, head) => {
    const n = data.maps.findIndex((m) => m.layer === layer && m.head === head);
    if (n < 0) return element("span");
    const { name } = data.maps[n];
    tiles[n] = element("button", { title: name, ariaLabel: name, onclick: (event) => choose([n], event) }, element("canvas"));
    tiles[n].dataset.map = nameOf(data.maps[n]);
    return tiles[n];
  };
  const cells = [element("span"), ...heads.map((head) => group("head", head))];
  for (const layer of layers) cells.push(group("layer", layer), ...heads.map((head) => tile(layer, head)));
  byId("tiles").style.gridTemplateColumns = `18px repeat(${heads.length}, minmax(0, 84px))`;
  byId("tiles").append(...cells);
  for (const cell of cells) cell.tabIndex = cell === tiles[0] ? 0 : -1;
  byId("tiles").onkeydown = (event) => {
    const step = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -heads.length - 1, ArrowDown: heads.length + 1 }[event.key];
    if (!step) return;
    event.preventDefault();
    let place = cells.indexOf(event.target) + step;
    while (cells[place] && !cells[place].matches("button:enabled")) place += step;
    if (!cells[place]) return;
    [event.target.tabIndex, cells[place].tabIndex] = [-1, 0];
    cells[place].focus();
  };
}

async function drawThumbnails(layout) {
  const run = ++thumbnailRun;
  let paused = performance.now();
  for (const n of everyMap) {
    if (performance.now() > paused + 25) {
      await new Promise((resume) => setTimeout(resume)); // let clicks through
      paused = performance.now();
    }
    if (run !== thumbnailRun) return;
    drawThumbnail(tiles[n].firstChild, meanOf([n], layout));
  }
  document.body.ariaBusy = "false";
}

// In self-attention one sentence serves for both the words that attend and those attended to.
function buildSentences({ rows, columns }) {
  const shared = data.firstOwn === 0 && rows.labels.length > 1;
  const word = (label, row, ...more) => {
    const ask = row === null ? null : () => showWord(row);
    return element("button", { onpointerenter: ask, onfocus: ask, onclick: ask, tabIndex: ask ? 0 : -1 }, label, ...more);
  };
  byId("queries").hidden = shared;
  byId("queries").replaceChildren(...(shared ? [] : rows.labels.map((label, i) => word(label, i))));
  byId("queries").onpointerleave = () => data.together && rows.labels.length > 1 && showWord(null);
  // A button can't run on from one line to the next.
  const passage = ({ text, speaker, words, breaks }, row) => {
    const ask = row === null ? null : () => showWord(row);
    const made = element("span", { onpointerenter: ask, onfocus: ask, tabIndex: ask ? 0 : -1 }, text, element("small"));
    if (speaker) made.prepend(element("b", {}, `${speaker}: `));
    made.dataset.words = words;
    made.classList.toggle("alone", state.level !== "sentence");
    made.classList.toggle("opens", breaks > 0);
    return made;
  };
  const keys = columns.labels.map((label, j) => {
    const row = shared && j < rows.labels.length ? j : null;
    return columns.passages[j] ? passage(columns.passages[j], row) : word(label, row, element("small"));
  });
  byId("keys").classList.toggle("passages", columns.passages.some(Boolean));
  const gap = (key, j) => (j && key.matches(".opens:not(.alone)") ? [element("span", { className: "gap" })] : []);
  byId("keys").replaceChildren(...keys.flatMap((key, j) => [...gap(key, j), key]));
}

function showLayout() {
  document.documentElement.dataset.theme = state.theme;
  theme = state.theme !== "auto" ? state.theme : darkSystem.matches ? "dark" : "light";
  byId("ramp").style.background = `linear-gradient(90deg, ${data.ramps[theme].filter((_, n) => n % 17 === 0).map(hex)})`;
  state.layout = layoutOf(state.level, state.special);
  buildSentences(state.layout);
  showMap();
  document.body.ariaBusy = "true";
  drawThumbnails(state.layout);
}

function showMap() {
  map = meanOf(state.maps, state.layout);
  const names = state.maps.map((n) => nameOf(data.maps[n]));
  const all = state.maps.length === everyMap.length;
  const which = all ? `all ${names.length} maps` : names.length > 8 ? `${names.length} heads` : `heads ${names.join(", ")}`;
  byId("scope").textContent = names.length > 1 ? `mean of ${which}` : data.maps[state.maps[0]].name;
  byId("top").textContent = Number(map.top.toPrecision(3)) + (power(map) < 1 ? " (√ scale)" : "");
  byId("tiles").classList.toggle("some", !all);
  tiles.forEach((tile, n) => (tile.ariaPressed = state.maps.includes(n)));
  showWord(state.word < map.height ? state.word : null);
}

function showWord(i) {
  state.word = i;
  const keys = byId("keys").querySelectorAll(":scope > :not(.gap)");
  const askers = byId("queries").hidden ? keys : byId("queries").children;
  [...askers].forEach((button, n) => button.classList.toggle("asking", n === i));
  const whole = i === null && data.together ? together(map) : null;
  const top = whole && (data.vmax || whole.reduce((most, weight, j) => (map.idle[j] ? most : Math.max(most, weight)), 0));
  keys.forEach((button, j) => {
    const seen = whole || (i !== null && map.visible[i * map.width + j]);
    const weight = seen ? (whole ?? map.row(i))[j] : 0;
    const colour = colourOf(top ? { ...map, top } : map, j, weight);
    button.classList.toggle("masked", i !== null && !seen);
    Object.assign(button.style, { background: seen ? hex(colour) : "", color: seen ? inkOn(colour) : "" });
    button.lastChild.textContent = seen ? weight.toFixed(3) : i === null ? " " : "masked";
    if (button.dataset.words) button.lastChild.append(` · ${button.dataset.words} word${button.dataset.words === "1" ? "" : "s"}`);
  });
  if (whole) {
    const order = [...whole.keys()].sort((a, b) => whole[b] - whole[a]);
    byId("readout").replaceChildren(...readout(data.together.name, whole, order));
  } else if (i === null) {
    byId("readout").textContent = `Point at a ${state.level === "token" ? "word" : state.level}, or Tab to it, to see what it attends to.`;
  } else {
    byId("readout").replaceChildren(...readout(map.rows.labels[i], map.row(i), ranked(map, i)));
  }
  cellAt = drawHeatmap(map, i);
  drawArcs(map, i, showWord);
  clearTimeout(state.timer); // browsers limit how often the address may change
  state.timer = setTimeout(writeAddress, 80);
}

function readout(name, weights, order) {
  const strongest = order.slice(0, 6);
  const link = (j, n) => [n ? " · " : "", element("bdi", {}, map.columns.labels[j]), ` ${weights[j].toFixed(3)}`];
  return [element("b", {}, element("bdi", {}, name)), " attends to ", ...strongest.flatMap(link)];
}

byId("heatmap").onpointermove = (event) => {
  const [i, j] = cellAt(event) ?? [];
  if (i === undefined) return;
  const weight = map.visible[i * map.width + j] ? map.row(i)[j].toFixed(3) : "masked";
  byId("cell").textContent = `${map.rows.labels[i]} → ${map.columns.labels[j]}: ${weight}`;
  if (i !== state.word) showWord(i);
};

async function begin() {
  byId("title").textContent = data.title;
  byId("subject").textContent = data.subject;
  const key = "Grey columns and lines hold idle attention, on a scale of their own from 0 to 1. Hatched cells are masked.";
  byId("notes").append(...[key, ...data.notes].map((note) => element("p", {}, note)));
  byId("choosing").hidden = !data.averages;
  document.querySelector("main").classList.toggle("single", data.maps.length === 1);
  if (data.reply) byId("subject").after(element("p", { id: "reply", dir: "auto" }, data.reply));
  for (const level of Object.keys(data.levels).filter((name) => !["word", "token"].includes(name))) {
    byId("level").append(element("option", { value: level }, `${level}s`));
  }
  for (const option of byId("level").options) option.disabled = !(option.value in data.levels);
  buildTiles();
  await unpack();

  for (const name of ["level", "special", "theme"]) {
    byId(name).onchange = () => {
      state[name] = byId(name).value;
      if (name !== "theme") state.word = null; // its index means another word now
      showLayout();
    };
  }
  byId("all").onclick = () => choose([], {});
  darkSystem.onchange = showLayout;
  onresize = () => showWord(state.word);
  onhashchange = () => {
    readAddress();
    showLayout();
  };
  onhashchange();
}

begin();
