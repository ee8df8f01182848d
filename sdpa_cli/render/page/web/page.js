// What happens when a choice changes. Each `show` redraws its own part, and then the smaller ones.

function showLayout() {
  document.documentElement.dataset.theme = state.theme;
  theme = state.theme !== "auto" ? state.theme : darkSystem.matches ? "dark" : "light";
  byId("ramp").style.background = `linear-gradient(90deg, ${data.ramps[theme].filter((_, n) => n % 17 === 0).map(hex)})`;
  Object.assign(state, { layout: layoutOf(state.level, state.special), pointed: null, cell: null });
  byId("key").textContent = keyOf(state.layout);
  buildWords(state.layout);
  markChosenWords();
  showRanking();
  showMap();
  revealWords();
  drawThumbnails(state.layout);
}

function showMap() {
  const map = (state.map = meanOf(state.maps, state.layout));
  const names = state.maps.map(nameOf);
  const isAll = names.length === everyMap.length;
  const which = isAll ? `all ${names.length} maps` : names.length > 8 ? `${names.length} heads` : `heads ${names.join(", ")}`;
  byId("scope").textContent = names.length > 1 ? `mean of ${which}` : data.maps[state.maps[0]].name;
  byId("top").textContent = Number(map.top.toPrecision(3)) + (power(map) < 1 ? " (√ scale)" : "");
  byId("hatching").hidden = !map.visible.includes(0);
  markChosenMaps();
  fitHeatmap();
  showRow();
  writeAddress();
}

function showRow() {
  const i = state.pointed ?? chosenRow();
  shadeWords(i);
  drawHeatmap(i, chosenColumn());
  drawArcs(i, chosenColumn());
  showCell();
}

// Shows a row without choosing it. Null goes back to the chosen one.
function preview(i) {
  const before = state.pointed ?? chosenRow();
  state.pointed = i;
  if ((i ?? chosenRow()) !== before) showRow();
}

function chooseWords(i, j) {
  if (i !== chosenRow()) state.from = tokenOf(state.layout.rows, i);
  if (j !== chosenColumn()) state.to = tokenOf(state.layout.columns, j);
  state.pointed = state.cell = null;
  markChosenWords();
  showRanking();
  if (!byId("ranking").hidden) byId("heads").scrollTop = 0;
  showRow();
  writeAddress();
}

// What the grey columns are.
function keyOf({ columns, idle }) {
  if (!idle.includes(true)) return "";
  const lines = [];
  if (columns.parts.includes("special")) {
    const what = columns.labels.at(-1) === "[special]" ? "[special] sums" : "Special tokens are";
    lines.push(`${what} the tokens that the model adds around a text. Idle attention rests there.`);
  }
  if (data.sink) lines.push("With no start token, a decoder rests its idle attention on the first word. --bos adds a start token.");
  if (columns.own.includes(true)) lines.push("The passages that ask are grey too.");
  return `${lines.join(" ")} Grey columns have their own scale, from 0 to 1, and are left out of “most” and of the lines.`;
}

// Drops each option that would change nothing, and hides a menu that has no choice left.
function trimMenu(name, layoutWith) {
  const menu = byId(name);
  const look = (value) => {
    const { rows, columns } = layoutWith(value);
    return JSON.stringify([rows.places, columns.places, columns.labels.at(-1) === "[special]"]);
  };
  const seen = new Set([look(data.opening[name])]);
  for (const option of [...menu.options].filter(({ value }) => value !== data.opening[name])) {
    if (seen.has(look(option.value))) option.remove();
    seen.add(look(option.value));
  }
  menu.parentElement.hidden = menu.options.length < 2;
}

function buildMenus() {
  byId("level").append(...Object.keys(data.levels).map((level) => element("option", { value: level }, `${level}s`)));
  trimMenu("level", (level) => layoutOf(level, "keep"));
  trimMenu("special", (special) => layoutOf(data.opening.level, special));
  for (const name of SETTINGS) {
    byId(name).onchange = () => {
      state[name] = byId(name).value;
      showLayout();
    };
  }
}

function openAddress() {
  readAddress();
  showLayout();
  if (state.maps.length === 1 && byId("ranking").hidden) reveal(byId("heads"), tiles[state.maps[0]]);
}

async function begin() {
  byId("title").textContent = data.title;
  byId("subject").textContent = data.subject;
  if (data.reply) byId("subject").after(element("p", { id: "reply", dir: "auto" }, data.reply));
  byId("notes").append(...data.notes.map((note) => element("p", {}, note)));
  document.body.classList.toggle("single", data.maps.length === 1);
  buildTiles();
  await unpack();

  buildMenus();
  openAddress();
  rove(byId("ranked"));
  listenToWords();
  listenToHeatmap();
  listenToArcs();
  darkSystem.onchange = showLayout;
  onhashchange = openAddress;
  onresize = () => {
    fitHeatmap();
    showRow();
  };
}

begin();
