// This module lists what is drawn. The chart, the legend and the data file share it.
//
// A series is one line, or one set of simulated points. It has these properties:
//   curve   "current", or the name of a pin, such as "pin 1"
//   key     the key of its line, or a key such as "icl_simulated"
//   label   what the page calls it
//   style   how it looks, as styles.js describes
//   points  a list of {x, value, infinite, codes, stderr}, where `value` may be null

import { LINE_STYLES, PIN_STYLES, SIMULATED_STYLES } from "./styles.js";

export const CURRENT_CURVE = "current";
const ROUGH_CODES = ["rough-correction", "regression-rough-correction", "long-memory"];

export function pinName(index) {
  return `pin ${index + 1}`;
}

/** Return whether a series shows a number of examples, and not an error. */
export function isLength(series) {
  return series.key === "effective_length";
}

/** Return whether a point has a value, and a reason to doubt it. */
export function isDoubtful(point) {
  return point.value !== null && point.codes.length > 0;
}

/** Return whether a point's formula may be far from the truth at this dimension. */
export function isRough(point) {
  return isDoubtful(point) && point.codes.some((code) => ROUGH_CODES.includes(code));
}

export function hasDoubts(series) {
  return series.points.some(isDoubtful);
}

/** Return the values of a series, without its gaps. */
export function valuesOf(series) {
  const values = series.points.map((point) => point.value);
  return values.filter((value) => value !== null);
}

function lineSeries(curve, key, page) {
  const readings = curve.lines[key];
  const points = readings.map((reading, index) => ({ x: curve.x[index], ...reading }));
  return {
    key,
    label: page.lines[key].label,
    style: LINE_STYLES[key],
    points: points.filter((point) => !point.pending),
  };
}

/** Return the lines of a curve, followed by the points that were simulated for them. */
function seriesOfCurve(curve, pointSets, simulation, page) {
  const keys = Object.keys(curve.lines);
  const allSeries = keys.map((key) => lineSeries(curve, key, page));
  for (const { key, name, label } of pointSets) {
    const points = simulation.pointsOf(curve.id, name);
    if (points.length > 0) {
      const style = SIMULATED_STYLES[key];
      allSeries.push({ key: `${key}_simulated`, label, style, points });
    }
  }
  return allSeries;
}

function asPinned(series, index) {
  return {
    ...series,
    curve: pinName(index),
    label: `${pinName(index)}: ${series.label}`,
    style: { ...series.style, pinSymbol: PIN_STYLES[index].pinSymbol, under: true },
  };
}

/** Return every series of an answer: those of the current curve, and then the pins. */
export function seriesOf(answer, simulation, page) {
  const allSeries = [];
  const sets = answer.point_sets;
  for (const series of seriesOfCurve(answer.curve, sets, simulation, page)) {
    allSeries.push({ ...series, curve: CURRENT_CURVE });
  }
  for (const [index, curve] of answer.pins.entries()) {
    if (curve === null) {
      continue;
    }
    for (const series of seriesOfCurve(curve, sets, simulation, page)) {
      allSeries.push(asPinned(series, index));
    }
  }
  return allSeries;
}
