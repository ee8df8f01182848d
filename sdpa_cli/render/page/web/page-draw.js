// The pictures: thumbnails, the heatmap and the arcs.

const darkSystem = matchMedia("(prefers-color-scheme: dark)");
let theme = "light";

function shape(tag, attributes, ...children) {
  const made = document.createElementNS(byId("arcs").namespaceURI, tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.append(...children);
  return made;
}

const hex = (colour) => `#${colour.toString(16).padStart(6, "0")}`;
const short = (weight, decimals) => (weight.toFixed(decimals) >= 1 ? weight.toFixed(weight < 10 ? 1 : 0) : weight.toFixed(decimals).slice(1));
const clip = (label, most) => ([...label].length > most ? `${[...label].slice(0, most - 1).join("")}…` : label);
const inkOn = (c) => (0.21 * (c >> 16) + 0.72 * ((c >> 8) & 255) + 0.07 * (c & 255) > 132 ? "#000" : "#fff");
const onRamp = (share, idle) => data.ramps[idle ? `${theme} idle` : theme][Math.round(Math.min(share, 1) * 255)];

// Spread over many words, most weights are tiny, so there colour follows the square root.
const power = (map) => (map.width > 64 ? 0.5 : 1);
// Idle columns are grey, on a scale from 0 to 1.
const colourOf = (map, j, weight) => onRamp(map.idle[j] ? weight : (weight / map.top) ** power(map), map.idle[j]);

// A pixel for each block of cells, showing the strongest. Masked cells stay transparent.
function paint(canvas, map, block, colour) {
  const width = (canvas.width = Math.ceil(map.width / block));
  const height = (canvas.height = Math.ceil(map.height / block));
  const strongest = new Int32Array(width * height).fill(-1);
  const ranks = new Float32Array(width * height).fill(-1);
  for (let i = 0, cell = 0; i < map.height; i++) {
    for (let j = 0; j < map.width; j++, cell++) {
      const pixel = ((i / block) | 0) * width + ((j / block) | 0);
      const rank = map.idle[j] ? 0 : map.weights[cell];
      if (map.visible[cell] && rank > ranks[pixel]) {
        ranks[pixel] = rank;
        strongest[pixel] = cell;
      }
    }
  }
  const image = new ImageData(width, height);
  const pixels = new DataView(image.data.buffer);
  strongest.forEach((cell, pixel) => {
    if (cell >= 0) pixels.setInt32(4 * pixel, (colour(map, cell % map.width, map.weights[cell]) << 8) | 255);
  });
  canvas.getContext("2d").putImageData(image, 0, 0);
  return canvas;
}

function drawThumbnail(canvas, map) {
  const colour = (_, j, weight) => onRamp(map.idle[j] ? weight : Math.sqrt(weight / data.largest), map.idle[j]);
  paint(canvas, map, Math.ceil(Math.max(map.width, map.height) / 40), colour);
}

// Returns the function that finds the cell under a pointer.
function drawHeatmap(map, asking) {
  const canvas = byId("heatmap");
  const pen = canvas.getContext("2d");
  const room = canvas.parentElement.clientWidth;
  const count = Math.max(map.width, map.height);
  const size = count <= 24 ? 12 : 10;
  const font = `${size}px system-ui, sans-serif`;
  pen.font = font;
  const [rows, columns] = [map.rows, map.columns].map(({ labels }) => labels.map((label) => clip(label, 14)));
  const [left, top] = [rows, columns].map((labels) => Math.ceil(Math.max(...labels.map((l) => pen.measureText(l).width))) + 10);
  let cell = Math.min((room - left - 2) / map.width, 700 / map.height, 54);
  if (cell > 8) cell = Math.floor(cell);
  const [width, height] = [map.width * cell, map.height * cell];
  Object.assign(canvas, { width: (left + width + 2) * devicePixelRatio, height: (top + height + 2) * devicePixelRatio });
  canvas.style.width = `${left + width + 2}px`;
  pen.scale(devicePixelRatio, devicePixelRatio);
  pen.translate(left, top);

  const ink = getComputedStyle(document.body).color;
  const accent = theme === "dark" ? "#ff9147" : "#c24e06";
  pen.save();
  pen.rect(0, 0, width, height);
  pen.clip();
  pen.beginPath();
  for (let x = 0; x < width + height; x += 6) {
    pen.moveTo(x, 0);
    pen.lineTo(x - height, height);
  }
  pen.strokeStyle = "#8886";
  pen.stroke(); // this hatching shows through the masked cells
  pen.restore();
  pen.imageSmoothingEnabled = false;
  const block = Math.ceil(1 / (cell * devicePixelRatio));
  pen.drawImage(paint(element("canvas"), map, block, colourOf), 0, 0, width, height);

  Object.assign(pen, { font, textBaseline: "middle", textAlign: "right" });
  const every = Math.ceil((size + 1) / cell);
  for (let i = 0; i < map.height; i += every) {
    pen.fillStyle = i === asking ? accent : ink;
    pen.fillText(rows[i], -5, (i + 0.5) * cell);
  }
  pen.save();
  pen.rotate(-Math.PI / 2);
  Object.assign(pen, { fillStyle: ink, textAlign: "left" });
  for (let j = 0; j < map.width; j += every) pen.fillText(columns[j], 5, (j + 0.5) * cell);
  pen.restore();
  if (cell >= 22) {
    Object.assign(pen, { font: `${cell > 30 ? 12 : 10}px system-ui, sans-serif`, textAlign: "center" });
    map.weights.forEach((weight, at) => {
      const [i, j] = [Math.floor(at / map.width), at % map.width];
      pen.fillStyle = inkOn(colourOf(map, j, weight));
      if (map.visible[at]) pen.fillText(short(weight, map.top < 0.03 ? 3 : 2), (j + 0.5) * cell, (i + 0.5) * cell + 1);
    });
  }
  Object.assign(pen, { strokeStyle: accent, lineWidth: cell > 8 ? 2 : 1 });
  if (asking !== null) pen.strokeRect(0, asking * cell, width, cell);

  return ({ offsetX, offsetY }) => {
    const [i, j] = [Math.floor((offsetY - top) / cell), Math.floor((offsetX - left) / cell)];
    return i >= 0 && j >= 0 && i < map.height && j < map.width ? [i, j] : null;
  };
}

// All words while they fit; in a long text, the asking word and those that it attends to most.
function drawArcs(map, asking, ask) {
  const few = Math.max(map.width, map.height) <= 40;
  const rows = few ? [...map.rows.labels.keys()] : [asking ?? 0];
  const columns = few ? [...map.columns.labels.keys()] : ranked(map, rows[0]).slice(0, 20).sort((a, b) => a - b);
  const count = Math.max(rows.length, columns.length);
  const step = count <= 16 ? 26 : 17;
  const leftY = (n) => (n + 0.5 + (few ? 0 : (count - 1) / 2)) * step;
  const parts = [];
  rows.forEach((i, n) => {
    const mark = i === asking ? "asking" : "";
    columns.forEach((j, m) => {
      const share = Math.min(map.row(i)[j] / (map.idle[j] ? 1 : map.top), 1);
      if (share < 0.03) return;
      const d = `M88 ${leftY(n)} C140 ${leftY(n)} 140 ${(m + 0.5) * step} 192 ${(m + 0.5) * step}`;
      const opacity = asking === null ? share ** 1.5 : mark ? 0.25 + 0.7 * share : 0.2 * share;
      parts.push(shape("path", { d, opacity, class: map.idle[j] ? "idle" : mark, "stroke-width": 0.4 + (share * step) / 6 }));
    });
    const label = shape("text", { x: 83, y: leftY(n) + 4, "text-anchor": "end", class: mark }, clip(map.rows.labels[i], 12));
    label.onpointerenter = () => i !== asking && ask(i);
    parts.push(label);
  });
  columns.forEach((j, m) => {
    const place = { x: 197, y: (m + 0.5) * step + 4, opacity: map.idle[j] ? 0.55 : 1 };
    parts.push(shape("text", place, clip(map.columns.labels[j], 12)));
  });
  byId("arcs").replaceChildren(...parts);
  Object.assign(byId("arcs").style, { width: "280px", height: `${count * step}px` });
}
