"use strict";
// DOM helpers for every page that has a script.

const byId = (id) => document.getElementById(id);

function element(tag, properties = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

const hex = (colour) => `#${colour.toString(16).padStart(6, "0")}`;

// Black or white, whichever has more contrast by WCAG's relative luminance.
const linear = (channel) => ((channel / 255 + 0.055) / 1.055) ** 2.4;
const textColour = (c) => (0.2126 * linear(c >> 16) + 0.7152 * linear((c >> 8) & 255) + 0.0722 * linear(c & 255) > 0.179 ? "#000" : "#fff");

// Gives an element this background, and a text colour that is readable on it. Null clears both.
function setFill(target, colour) {
  target.style.background = colour === null ? "" : hex(colour);
  target.style.color = colour === null ? "" : textColour(colour);
  return target;
}
