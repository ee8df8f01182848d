// Start the page, and redraw it when the selection changes: showLayout calls showMap, which calls showRow.

function showLayout() {
  document.documentElement.dataset.theme = state.theme;
  theme = state.theme !== "auto" ? state.theme : darkSystem.matches ? "dark" : "light";
  byId("colour-bar").style.background = `linear-gradient(90deg, ${data.colourMaps[theme].filter((_, n) => n % 17 === 0).map(hex)})`;
  Object.assign(state, { layout: layoutOf(state.level, state.special), hovered: null, cell: null });
  byId("key").textContent = greyColumnsNote(state.layout);
  buildWords(state.layout);
  markChosenWords();
  showRanking();
  showMap();
  scrollToChosenWords();
  drawThumbnails(state.layout);
}

function showMap() {
  const map = (state.map = meanOf(state.maps, state.layout));
  const names = state.maps.map(nameOf);
  const isAll = names.length === allMaps.length;
  const which = isAll ? `all ${names.length} maps` : names.length > 8 ? `${names.length} heads` : `heads ${names.join(", ")}`;
  byId("scope").textContent = names.length > 1 ? `mean of ${which}` : data.maps[state.maps[0]].name;
  byId("top").textContent = Number(map.top.toPrecision(3)) + (colourExponent(map) < 1 ? " (√ scale)" : "");
  byId("hatching").hidden = !map.visible.includes(0);
  markChosenMaps();
  fitHeatmap();
  showRow();
  writeUrl();
}

function showRow() {
  const i = state.hovered ?? chosenRow();
  shadeWords(i);
  drawHeatmap(i, chosenColumn());
  drawArcs(i, chosenColumn());
  showCell();
}

// Shows a row without choosing it. Null goes back to the chosen one.
function preview(i) {
  const before = state.hovered ?? chosenRow();
  state.hovered = i;
  if ((i ?? chosenRow()) !== before) showRow();
}

function chooseWords(i, j) {
  if (i !== chosenRow()) state.from = firstToken(state.layout.rows, i);
  if (j !== chosenColumn()) state.to = firstToken(state.layout.columns, j);
  state.hovered = state.cell = null;
  markChosenWords();
  showRanking();
  if (!byId("ranking").hidden) byId("heads").scrollTop = 0;
  showRow();
  writeUrl();
}

// The note that explains the grey columns.
function greyColumnsNote({ columns, grey }) {
  if (!grey.includes(true)) return "";
  const lines = [];
  const hasSink = columns.labels.at(-1) === "[sink]";
  if (hasSink) lines.push("[sink] is the weight that the model gives to no token.");
  if (columns.parts.slice(0, hasSink ? -1 : undefined).includes("special")) {
    const what = columns.labels.slice(-2).includes("[special]") ? "[special] sums" : "Special tokens are";
    lines.push(`${what} the tokens that the model adds around a text. They act as attention sinks.`);
  }
  if (data.sink) lines.push("With no start token, a decoder's first word acts as an attention sink. --bos adds a start token.");
  if (columns.isQuery.includes(true)) lines.push("The query's own passages are grey too.");
  return `${lines.join(" ")} Grey columns have their own scale, from 0 to 1, and are left out of “most” and of the lines.`;
}

// Drops each option that would change nothing, and hides a menu that has no choice left.
function trimMenu(name, layoutWith) {
  const menu = byId(name);
  const signature = (value) => {
    const { rows, columns } = layoutWith(value);
    return JSON.stringify([rows.indices, columns.indices, columns.labels.at(-1) === "[special]"]);
  };
  const seen = new Set([signature(data.initial[name])]);
  for (const option of [...menu.options].filter(({ value }) => value !== data.initial[name])) {
    if (seen.has(signature(option.value))) option.remove();
    seen.add(signature(option.value));
  }
  menu.parentElement.hidden = menu.options.length < 2;
}

function buildMenus() {
  byId("level").append(...Object.keys(data.levels).map((level) => element("option", { value: level }, `${level}s`)));
  trimMenu("level", (level) => layoutOf(level, "keep"));
  trimMenu("special", (special) => layoutOf(data.initial.level, special));
  for (const name of SETTINGS) {
    byId(name).onchange = () => {
      state[name] = byId(name).value;
      showLayout();
    };
  }
}

function applyUrl() {
  readUrl();
  showLayout();
  if (state.maps.length === 1 && byId("ranking").hidden) scrollWithin(byId("heads"), thumbnails[state.maps[0]]);
}

async function main() {
  byId("title").textContent = data.title;
  byId("subject").textContent = data.subject;
  if (data.reply) byId("subject").after(element("p", { id: "reply", dir: "auto" }, data.reply));
  byId("notes").append(...data.notes.map((note) => element("p", {}, note)));
  document.body.classList.toggle("single", data.maps.length === 1);
  buildThumbnails();
  await decodeWeights();

  buildMenus();
  applyUrl();
  addArrowKeys(byId("ranked"));
  listenToWords();
  listenToHeatmap();
  listenToArcs();
  darkSystem.onchange = showLayout;
  onhashchange = applyUrl;
  onresize = () => {
    fitHeatmap();
    showRow();
  };
}

main();
