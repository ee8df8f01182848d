// The weights that interactive.py embeds: decode them, average heads, and pool tokens into words.

const data = JSON.parse(byId("data").textContent);
const sum = (numbers) => numbers.reduce((a, b) => a + b, 0);
const allMaps = [...data.maps.keys()];
const nameOf = (n) => `${data.maps[n].layer ?? "all"}.${data.maps[n].head ?? "all"}`;
const anyLevel = Object.values(data.levels)[0]; // every level has the same tokens
const tokenRows = sum(anyLevel.rows.sizes);
const tokenColumns = sum(anyLevel.columns.sizes);
const isSpecial = Uint8Array.from(
  anyLevel.columns.parts.flatMap((part, j) => Array(anyLevel.columns.sizes[j]).fill(part === "special")),
);

// Each row of each map has two totals: its weight on words, and on special tokens.
// A cell's code is 1 + STEPS × √(weight / total), or 0 if the cell is masked.
const STEPS = 2 ** data.bits - 2;
const shareOf = Float32Array.from({ length: STEPS + 2 }, (_, code) => (Math.max(code - 1, 0) / STEPS) ** 2);
let codes;
let totals;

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

async function decodeWeights() {
  const buffer = await inflate(data.weights);
  codes = data.bits === 16 ? new Uint16Array(buffer) : new Uint8Array(buffer);
  totals = new Float64Array(await inflate(data.totals));
  data.weights = data.totals = null;
}

// The rows or columns to show. `indices` gives each token's row or column, or -1 if it is dropped.
function buildAxis({ labels, names, parts, sizes, passages }, special) {
  const axis = { labels: [], names: [], parts: [], sizes: [], indices: [], passages: [], isQuery: [] };
  const kept = parts.filter((part) => special === "keep" || part !== "special").length;
  let hasSink = false; // a learned one, which is the last key
  labels.forEach((label, i) => {
    let index = special === "column" ? kept : -1;
    if (special === "column" && label === "[sink]" && parts[i] === "special") return (hasSink = true);
    if (special === "keep" || parts[i] !== "special") {
      index = axis.labels.push(label) - 1;
      axis.names.push(names[i]);
      axis.parts.push(parts[i]);
      axis.sizes.push(sizes[i]);
      axis.passages.push(passages?.[i]);
      axis.isQuery.push(data.queryPassages.includes(i));
    }
    axis.indices.push(...Array(sizes[i]).fill(index));
  });
  const append = (label) => {
    axis.names.push(label);
    axis.parts.push("special");
    return axis.labels.push(label) - 1;
  };
  if (axis.indices.includes(kept)) append("[special]");
  if (hasSink) axis.indices.push(append("[sink]"));
  const tokens = axis.labels.map(() => []);
  axis.indices.forEach((index, token) => tokens[index]?.push(token));
  return { ...axis, tokens, headings: headingsOf(axis.parts) };
}

// A heading for the index at which each text starts, unless there is only one text.
function headingsOf(parts) {
  const texts = [...new Set(parts)].filter((part) => part !== "special");
  if (texts.length < 2) return new Map();
  return new Map(texts.map((part, n) => [n && parts.indexOf(part), data.headings[part]]));
}

// The rows and columns at a level. Attention sinks and the query's own passages are `grey`.
function layoutOf(level, special) {
  const rows = buildAxis(data.levels[level].rows, special === "keep" ? "keep" : "drop");
  const columns = buildAxis(data.levels[level].columns, special);
  const grey = columns.parts.map((part, j) => part === "special" || (data.sink && j === 0) || columns.isQuery[j]);
  return { rows, columns, grey, renormalize: data.renormalize || columns.indices.includes(-1) };
}

// The least top of a colour scale. Otherwise a head that attends only to a sink would show noise as links.
const MIN_TOP = 0.01;

// The mean of these maps. A word's tokens are summed as keys and averaged as queries.
function meanOf(maps, layout) {
  const { rows, columns } = layout;
  const width = columns.labels.length;
  const weights = new Float64Array(rows.labels.length * width);
  const visible = new Uint16Array(weights.length);
  const wordTotals = new Float64Array(rows.labels.length);
  const indices = Int32Array.from(columns.indices);
  for (const map of maps) {
    rows.indices.forEach((row, token) => {
      if (row < 0) return;
      const from = (map * tokenRows + token) * tokenColumns;
      const to = row * width;
      const share = 1 / rows.sizes[row] / maps.length;
      const at = 2 * (map * tokenRows + token);
      const scale = [totals[at] * share, totals[at + 1] * share];
      wordTotals[row] += scale[0];
      for (let j = 0; j < tokenColumns; j++) {
        if (indices[j] < 0) continue;
        const code = codes[from + j];
        weights[to + indices[j]] += shareOf[code] * scale[isSpecial[j]];
        visible[to + indices[j]] |= code;
      }
    });
  }
  const row = (i) => weights.subarray(i * width, (i + 1) * width);
  let largest = Math.max(layout.grey.includes(true) ? MIN_TOP : 0, data.minTop);
  rows.labels.forEach((_, i) => {
    const values = row(i);
    const total = (layout.renormalize && wordTotals[i]) || 1;
    for (let j = 0; j < width; j++) {
      values[j] /= total;
      if (!layout.grey[j] && values[j] > largest) largest = values[j];
    }
  });
  return { ...layout, width, height: rows.labels.length, weights, visible, row, top: data.vmax || largest || 1 };
}

// The mean of all rows, weighted by their numbers of tokens.
function meanRow(map) {
  const weights = new Float64Array(map.width);
  data.meanRow.shares.forEach((share, i) => map.row(i).forEach((weight, j) => (weights[j] += share * weight)));
  return weights;
}

// One cell of one map, as `meanOf` would give it. Null if it is masked.
function cellOf(map, layout, i, j) {
  const [queries, keys] = [layout.rows.tokens[i], layout.columns.tokens[j]];
  let [weight, wordTotal, visible] = [0, 0, 0];
  for (const query of queries) {
    const row = map * tokenRows + query;
    wordTotal += totals[2 * row];
    for (const key of keys) {
      const code = codes[row * tokenColumns + key];
      weight += shareOf[code] * totals[2 * row + isSpecial[key]];
      visible |= code;
    }
  }
  return visible ? weight / ((layout.renormalize && wordTotal) || queries.length) : null;
}

// The columns of row i (or of the mean row, if i is null), the strongest first, without grey and masked ones.
function strongest(map, i) {
  const weights = i === null ? meanRow(map) : map.row(i);
  const isEligible = (j) => !map.grey[j] && (i === null || map.visible[i * map.width + j]);
  return [...weights.keys()].filter(isEligible).sort((a, b) => weights[b] - weights[a]);
}
