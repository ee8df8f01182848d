// The numbers: unpack them, average the chosen heads, and gather tokens into words.

const data = JSON.parse(byId("data").textContent);
const sum = (numbers) => numbers.reduce((a, b) => a + b, 0);
const everyMap = [...data.maps.keys()];
const nameOf = (n) => `${data.maps[n].layer ?? "all"}.${data.maps[n].head ?? "all"}`;
const anyLevel = Object.values(data.levels)[0]; // all have the same tokens
const tokenRows = sum(anyLevel.rows.sizes);
const tokenColumns = sum(anyLevel.columns.sizes);
const isSpecial = Uint8Array.from(
  anyLevel.columns.parts.flatMap((part, j) => Array(anyLevel.columns.sizes[j]).fill(part === "special")),
);

// Each row of each map has two units: what it gives to all words, and to all special tokens.
// A code is the square root of a share of its unit, on a scale from 1 up; 0 is a masked cell.
const STEPS = 2 ** data.bits - 2;
const shareOf = Float32Array.from({ length: STEPS + 2 }, (_, code) => (Math.max(code - 1, 0) / STEPS) ** 2);
let codes;
let units;

function inflate(base64) {
  const text = atob(base64);
  const bytes = new Uint8Array(text.length);
  for (let i = 0; i < text.length; i++) bytes[i] = text.charCodeAt(i);
  const reader = new DecompressionStream("deflate");
  const writer = reader.writable.getWriter();
  writer.write(bytes);
  writer.close();
  return new Response(reader.readable).arrayBuffer();
}

async function unpack() {
  const buffer = await inflate(data.weights);
  codes = data.bits === 16 ? new Uint16Array(buffer) : new Uint8Array(buffer);
  units = new Float64Array(await inflate(data.units));
  data.weights = data.units = null;
}

// One side of a map: its labels, and the place of each token among them (-1 if left out).
function side({ labels, names, parts, sizes, passages }, special) {
  const shown = { labels: [], names: [], parts: [], sizes: [], places: [], passages: [], own: [] };
  const kept = parts.filter((part) => special === "keep" || part !== "special").length;
  labels.forEach((label, i) => {
    let place = special === "column" ? kept : -1;
    if (special === "keep" || parts[i] !== "special") {
      place = shown.labels.push(label) - 1;
      shown.names.push(names[i]);
      shown.parts.push(parts[i]);
      shown.sizes.push(sizes[i]);
      shown.passages.push(passages?.[i]);
      shown.own.push(data.own.includes(i));
    }
    shown.places.push(...Array(sizes[i]).fill(place));
  });
  if (shown.places.includes(kept)) {
    shown.labels.push("[special]");
    shown.names.push("[special]");
    shown.parts.push("special");
  }
  const tokens = shown.labels.map(() => []);
  shown.places.forEach((place, token) => tokens[place]?.push(token));
  return { ...shown, tokens, headings: headingsOf(shown.parts) };
}

// Where each text begins, and what it is called. A lone text needs no heading.
function headingsOf(parts) {
  const texts = [...new Set(parts)].filter((part) => part !== "special");
  if (texts.length < 2) return new Map();
  return new Map(texts.map((part, n) => [n && parts.indexOf(part), data.headings[part]]));
}

function layoutOf(level, special) {
  const rows = side(data.levels[level].rows, special === "keep" ? "keep" : "drop");
  const columns = side(data.levels[level].columns, special);
  const idle = columns.parts.map((part, j) => part === "special" || (data.sink && j === 0) || columns.own[j]);
  return { rows, columns, idle, rescale: data.rescales || columns.places.includes(-1) };
}

// The colour scale reaches at least this, or the crumbs that an idle head leaves would look like links.
const LEAST_TOP = 0.01;

// The mean of these maps. A word's tokens are summed as keys and averaged as queries.
function meanOf(maps, layout) {
  const { rows, columns } = layout;
  const width = columns.labels.length;
  const weights = new Float64Array(rows.labels.length * width);
  const visible = new Uint16Array(weights.length);
  const kept = new Float64Array(rows.labels.length);
  const places = Int32Array.from(columns.places);
  for (const map of maps) {
    rows.places.forEach((row, token) => {
      if (row < 0) return;
      const from = (map * tokenRows + token) * tokenColumns;
      const to = row * width;
      const share = 1 / rows.sizes[row] / maps.length;
      const at = 2 * (map * tokenRows + token);
      const unit = [units[at] * share, units[at + 1] * share];
      kept[row] += unit[0];
      for (let j = 0; j < tokenColumns; j++) {
        if (places[j] < 0) continue;
        const code = codes[from + j];
        weights[to + places[j]] += shareOf[code] * unit[isSpecial[j]];
        visible[to + places[j]] |= code;
      }
    });
  }
  const row = (i) => weights.subarray(i * width, (i + 1) * width);
  let largest = layout.idle.includes(true) ? LEAST_TOP : 0;
  rows.labels.forEach((_, i) => {
    const own = row(i);
    const total = (layout.rescale && kept[i]) || 1;
    for (let j = 0; j < width; j++) {
      own[j] /= total;
      if (!layout.idle[j] && own[j] > largest) largest = own[j];
    }
  });
  return { ...layout, width, height: rows.labels.length, weights, visible, row, top: data.vmax || largest || 1 };
}

// All rows as one, in which each token has an equal say.
function together(map) {
  const weights = new Float64Array(map.width);
  data.together.shares.forEach((share, i) => map.row(i).forEach((weight, j) => (weights[j] += share * weight)));
  return weights;
}

// One cell of one map, as `meanOf` would give it. Null if it is masked.
function cellOf(map, layout, i, j) {
  const [queries, keys] = [layout.rows.tokens[i], layout.columns.tokens[j]];
  let [weight, kept, visible] = [0, 0, 0];
  for (const query of queries) {
    const row = map * tokenRows + query;
    kept += units[2 * row];
    for (const key of keys) {
      const code = codes[row * tokenColumns + key];
      weight += shareOf[code] * units[2 * row + isSpecial[key]];
      visible |= code;
    }
  }
  return visible ? weight / ((layout.rescale && kept) || queries.length) : null;
}

// The columns of a row, or of all rows together, the strongest first. Idle and masked ones are left out.
function strongest(map, i) {
  const weights = i === null ? together(map) : map.row(i);
  const counts = (j) => !map.idle[j] && (i === null || map.visible[i * map.width + j]);
  return [...weights.keys()].filter(counts).sort((a, b) => weights[b] - weights[a]);
}
