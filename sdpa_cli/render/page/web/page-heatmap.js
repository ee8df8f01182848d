// The heatmap. Pointing at a cell previews its row, and a click chooses its two words.

let grid; // where the cells lie on the canvas

function measureGrid(pen, map, room) {
  const size = Math.max(map.width, map.height) <= 24 ? 12 : 10;
  pen.font = `${size}px system-ui, sans-serif`;
  const [rows, columns] = [map.rows, map.columns].map(({ labels }) => labels.map((label) => clip(label, 14)));
  const [left, top] = [rows, columns].map((labels) => Math.ceil(Math.max(...labels.map((l) => pen.measureText(l).width))) + 10);
  const tallest = Math.min(Math.max(innerHeight - 440, 26 * map.height), 700);
  const fitting = Math.min((room - left - 2) / map.width, tallest / map.height, 54);
  const cell = fitting > 8 ? Math.floor(fitting) : fitting;
  const pixels = paint(element("canvas"), map, Math.ceil(1 / (cell * devicePixelRatio)), colourOf);
  return { size, rows, columns, left, top, cell, pixels, width: map.width * cell, height: map.height * cell };
}

// For a new map or a new size. It does the slow part once, so that pointing is quick.
function fitHeatmap() {
  const canvas = byId("heatmap");
  grid = measureGrid(canvas.getContext("2d"), state.map, canvas.parentElement.clientWidth);
  const [width, height] = [grid.left + grid.width + 2, grid.top + grid.height + 2];
  Object.assign(canvas, { width: width * devicePixelRatio, height: height * devicePixelRatio });
  canvas.style.width = `${width}px`;
}

// The hatching shows through the masked cells.
function drawCells(pen) {
  const { width, height } = grid;
  pen.save();
  pen.rect(0, 0, width, height);
  pen.clip();
  pen.beginPath();
  for (let x = 0; x < width + height; x += 6) {
    pen.moveTo(x, 0);
    pen.lineTo(x - height, height);
  }
  pen.strokeStyle = "#8886";
  pen.stroke();
  pen.restore();
  pen.imageSmoothingEnabled = false;
  pen.drawImage(grid.pixels, 0, 0, width, height);
}

function drawLabels(pen, labels, chosen, inks, x) {
  const every = Math.ceil((grid.size + 1) / grid.cell);
  labels.forEach((label, n) => {
    const isCrowded = chosen !== null && Math.abs(n - chosen) < every;
    if (n !== chosen && (n % every || isCrowded)) return;
    pen.fillStyle = n === chosen ? inks.accent : inks.plain;
    pen.fillText(label, x, (n + 0.5) * grid.cell);
  });
}

function drawNumbers(pen, map) {
  const { cell } = grid;
  Object.assign(pen, { font: `${cell > 30 ? 12 : 10}px system-ui, sans-serif`, textAlign: "center" });
  map.weights.forEach((weight, at) => {
    const [i, j] = [Math.floor(at / map.width), at % map.width];
    pen.fillStyle = inkOn(colourOf(map, j, weight));
    if (map.visible[at]) pen.fillText(short(weight, map.top < 0.03 ? 3 : 2), (j + 0.5) * cell, (i + 0.5) * cell + 1);
  });
}

function drawHeatmap(asking, target) {
  const { map } = state;
  const { cell, width, height } = grid;
  const pen = byId("heatmap").getContext("2d");
  const inks = { plain: getComputedStyle(document.body).color, accent: getComputedStyle(byId("heatmap")).color };
  pen.reset();
  pen.scale(devicePixelRatio, devicePixelRatio);
  pen.translate(grid.left, grid.top);
  drawCells(pen);

  Object.assign(pen, { font: `${grid.size}px system-ui, sans-serif`, textBaseline: "middle", textAlign: "right" });
  drawLabels(pen, grid.rows, asking, inks, -5);
  pen.save();
  pen.rotate(-Math.PI / 2);
  pen.textAlign = "left";
  drawLabels(pen, grid.columns, target, inks, 5);
  pen.restore();
  if (cell >= 22) drawNumbers(pen, map);

  pen.fillStyle = inks.plain; // a rule between two texts
  for (const i of map.rows.headings.keys()) if (i) pen.fillRect(0, i * cell - 0.5, width, 1);
  for (const j of map.columns.headings.keys()) if (j) pen.fillRect(j * cell - 0.5, 0, 1, height);
  Object.assign(pen, { strokeStyle: inks.accent, lineWidth: cell > 8 ? 2 : 1 });
  if (asking !== null) pen.strokeRect(0, asking * cell, width, cell);
  if (target !== null) pen.strokeRect(target * cell, 0, cell, height);
}

function showCell() {
  const { rows, columns, visible, width, row } = state.map;
  const [i, j] = state.cell ?? [chosenRow(), chosenColumn()];
  if (i === null || j === null) return byId("cell").replaceChildren();
  const weight = visible[i * width + j] ? row(i)[j].toFixed(3) : "masked";
  byId("cell").replaceChildren(isolated(rows.names[i]), " → ", isolated(columns.names[j]), `: ${weight}`);
}

function cellAt({ offsetX, offsetY }) {
  const [i, j] = [Math.floor((offsetY - grid.top) / grid.cell), Math.floor((offsetX - grid.left) / grid.cell)];
  return i >= 0 && j >= 0 && i < state.map.height && j < state.map.width ? [i, j] : null;
}

function listenToHeatmap() {
  const canvas = byId("heatmap");
  canvas.onpointermove = (event) => {
    const cell = cellAt(event);
    state.cell = cell ?? state.cell;
    preview(cell && cell[0]);
    showCell();
  };
  canvas.onpointerleave = () => {
    if (chosenColumn() !== null) state.cell = null;
    preview(null);
    showCell();
  };
  canvas.onclick = (event) => {
    const cell = cellAt(event);
    if (!cell) return;
    chooseWords(cell[0], canRank ? cell[1] : null);
    revealWords();
    state.cell = cell;
    showCell();
  };
}
