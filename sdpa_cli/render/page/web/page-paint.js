// How a weight looks: its colour, its digits, and a map as pixels.

const darkSystem = matchMedia("(prefers-color-scheme: dark)");
let theme = "light";

const hex = (colour) => `#${colour.toString(16).padStart(6, "0")}`;
const short = (weight, decimals) => (weight.toFixed(decimals) >= 1 ? weight.toFixed(weight < 10 ? 1 : 0) : weight.toFixed(decimals).slice(1));
const clip = (label, most) => ([...label].length > most ? `${[...label].slice(0, most - 1).join("")}…` : label);
const isolated = (label) => element("bdi", {}, label); // so that right-to-left words keep their order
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
  const winners = new Int32Array(width * height).fill(-1);
  const ranks = new Float32Array(width * height).fill(-1);
  for (let i = 0, cell = 0; i < map.height; i++) {
    for (let j = 0; j < map.width; j++, cell++) {
      const pixel = ((i / block) | 0) * width + ((j / block) | 0);
      const rank = map.idle[j] ? 0 : map.weights[cell];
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

// Gives an element this background and ink to match. Null clears both.
function tint(target, colour) {
  target.style.background = colour === null ? "" : hex(colour);
  target.style.color = colour === null ? "" : inkOn(colour);
}
