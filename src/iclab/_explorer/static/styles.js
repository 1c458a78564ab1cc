// This module says how each line and marker looks, on the chart and beside its label.
//
// A style has a `color`. A line has a `width` and perhaps a `dash`, and a marker has a
// `symbol` and a `size`. A style with `under` is drawn beneath the others. A pinned line
// keeps its colour, but is paler and carries its pin's `pinSymbol`.

import { svgElement } from "./dom.js";

export const INK = "#1c1c1c";
export const GREY = "#8c8c8c";
const BLUE = "#0072b2";
const ORANGE = "#d55e00";
const PALE_ORANGE = "#f0a875";
const OLIVE = "#6b8e23";
const DARK_RED = "#a3261b";

// An IDG line is wide and pale, and lies under its ICL line. So both can be seen where
// they coincide.
export const LINE_STYLES = {
  icl: { color: BLUE, width: 2, dash: "7,4" },
  icl_finite: { color: BLUE, width: 2.5 },
  idg: { color: PALE_ORANGE, width: 5, dash: "7,4", under: true },
  idg_finite: { color: PALE_ORANGE, width: 7, under: true },
  training_loss: { color: OLIVE, width: 2.5 },
  bayes: { color: INK, width: 1.5 },
  least_squares: { color: "#009e73", width: 3.5, dash: "10,3,3,3", under: true },
  softmax: { color: DARK_RED, width: 2 },
  softmax_noself: { color: DARK_RED, width: 2, dash: "4,3" },
  descent: { color: "#56b4e9", width: 2.5 },
  scalar: { color: "#8a6d00", width: 2, dash: "2,3" },
  alignment: { color: "#b8508a", width: 2, dash: "10,3,2,3" },
  query_gain: { color: ORANGE, width: 2, dash: "2,3" },
  effective_length: { color: "#666666", width: 2 },
};

// The markers are hollow, so that a short error bar can be seen inside its marker.
export const SIMULATED_STYLES = {
  icl: { color: "#08233f", symbol: "circle-open", size: 9 },
  idg: { color: "#9c3d00", symbol: "diamond-open", size: 13 },
  training_loss: { color: "#3d5210", symbol: "square-open", size: 9 },
  bayes: { color: INK, symbol: "square-open", size: 9 },
  least_squares: { color: "#00694c", symbol: "diamond-open", size: 13 },
  softmax: { color: DARK_RED, symbol: "circle-open", size: 9 },
  softmax_noself: { color: DARK_RED, symbol: "square-open", size: 9 },
  descent: { color: "#1f77a8", symbol: "diamond-open", size: 13 },
  query_gain: { color: ORANGE, symbol: "circle-open", size: 9 },
};

export const DOUBT_STYLE = { color: "#ffe9a0", width: 13 };

// A rough stretch of a line is broken up by dashes in the colour of the band around it.
export const ROUGH_STYLE = { color: DOUBT_STYLE.color, width: 8, dash: "3,2" };

export const PIN_OPACITY = 0.5;
export const PIN_STYLES = [
  { color: GREY, pinSymbol: "circle" },
  { color: GREY, pinSymbol: "square" },
  { color: GREY, pinSymbol: "diamond" },
];

// These SVG paths draw a line and the markers within a swatch's box.
const SWATCH_BOX = "0 0 26 12";
const LINE_PATH = "M0 6H26";
const MARKER_PATHS = {
  circle: "M9 6a4 4 0 1 0 8 0a4 4 0 1 0-8 0",
  diamond: "M13 1l5 5l-5 5l-5-5z",
  square: "M9 2h8v8h-8z",
};

/** Return a small picture of a style, to stand beside a label. */
export function swatch({ color, width = 1.5, dash = "none", symbol, pinSymbol }) {
  const paths = [
    svgElement("path", {
      d: symbol ? MARKER_PATHS[symbol.replace("-open", "")] : LINE_PATH,
      stroke: color,
      "stroke-width": width,
      "stroke-dasharray": dash,
      fill: "none",
    }),
  ];
  if (pinSymbol) {
    paths.push(svgElement("path", { d: MARKER_PATHS[pinSymbol], fill: color }));
  }
  const attributes = { class: "swatch", viewBox: SWATCH_BOX, "aria-hidden": true };
  return svgElement("svg", attributes, ...paths);
}
