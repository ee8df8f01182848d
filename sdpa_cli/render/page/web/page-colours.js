// Colours and number formats for weights, and a map as pixels.

const darkSystem = matchMedia("(prefers-color-scheme: dark)");
let theme = "light";

const short = (weight, decimals) => (weight.toFixed(decimals) >= 1 ? weight.toFixed(weight < 10 ? 1 : 0) : weight.toFixed(decimals).slice(1));
const truncate = (label, maxLength) => ([...label].length > maxLength ? `${[...label].slice(0, maxLength - 1).join("")}…` : label);
const bidiIsolate = (label) => element("bdi", {}, label); // so that right-to-left words keep their order
// With 8 bits, only a small weight holds a third decimal.
const fixed = (weight) => weight.toFixed(data.bits === 8 && weight >= 0.06 ? 2 : 3);

const colourAt = (share, grey) => data.colourMaps[grey ? `${theme} grey` : theme][Math.round(Math.min(share, 1) * 255)];

// Spread over many words, most weights are tiny, so there colour follows the square root.
const colourExponent = (map) => (map.width > 64 ? 0.5 : 1);
// Grey columns have their own scale, from 0 to 1.
const colourOf = (map, j, weight) => colourAt(map.grey[j] ? weight : (weight / map.top) ** colourExponent(map), map.grey[j]);

// Draws a pixel for each block of cells, in the colour of its strongest cell. Masked cells stay transparent.
function paint(canvas, map, block, colour) {
  const width = (canvas.width = Math.ceil(map.width / block));
  const height = (canvas.height = Math.ceil(map.height / block));
  const winners = new Int32Array(width * height).fill(-1);
  const ranks = new Float32Array(width * height).fill(-1);
  for (let i = 0, cell = 0; i < map.height; i++) {
    for (let j = 0; j < map.width; j++, cell++) {
      const pixel = ((i / block) | 0) * width + ((j / block) | 0);
      const rank = map.grey[j] ? 0 : map.weights[cell];
      if (map.visible[cell] && rank > ranks[pixel]) {
        ranks[pixel] = rank;
        winners[pixel] = cell;
      }
    }
  }
  const image = new ImageData(width, height);
  const pixels = new DataView(image.data.buffer);
  winners.forEach((cell, pixel) => {
    if (cell >= 0) pixels.setInt32(4 * pixel, (colour(map, cell % map.width, map.weights[cell]) << 8) | 255);
  });
  canvas.getContext("2d").putImageData(image, 0, 0);
  return canvas;
}
