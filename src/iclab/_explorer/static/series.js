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
const SIMULATED_LABELS = {
  icl: "ICL error, simulated",
  idg: "IDG error, simulated",
  training_loss: "training loss, simulated",
};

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

/** Return the simulated points of one error, which is a key of `SIMULATED_LABELS`. */
function simulatedSeries(simulated, error) {
  const points = simulated.map((point) => {
    const { value, stderr } = point[error];
    return { x: point.x, codes: point.codes, value, stderr };
  });
  return {
    key: `${error}_simulated`,
    label: SIMULATED_LABELS[error],
    style: SIMULATED_STYLES[error],
    points,
  };
}

/** Return the lines of a curve, followed by any points that were simulated on it. */
function seriesOfCurve(curve, simulation, page) {
  const keys = Object.keys(curve.lines);
  const allSeries = keys.map((key) => lineSeries(curve, key, page));
  const simulated = simulation.pointsOf(curve.id);
  if (simulated.length > 0) {
    allSeries.push(simulatedSeries(simulated, "icl"));
    if (keys.includes("idg") || keys.includes("idg_finite")) {
      allSeries.push(simulatedSeries(simulated, "idg"));
    }
    if (keys.includes("training_loss")) {
      allSeries.push(simulatedSeries(simulated, "training_loss"));
    }
  }
  return allSeries;
}

function asPinned(series, index) {
  return {
    ...series,
    curve: pinName(index),
    label: `${pinName(index)}: ${series.label}`,
    style: { ...series.style, color: PIN_STYLES[index].color, under: true },
  };
}

/** Return every series of an answer: those of the current curve, and then the pins. */
export function seriesOf(answer, simulation, page) {
  const allSeries = [];
  for (const series of seriesOfCurve(answer.curve, simulation, page)) {
    allSeries.push({ ...series, curve: CURRENT_CURVE });
  }
  for (const [index, curve] of answer.pins.entries()) {
    if (curve === null) {
      continue;
    }
    for (const series of seriesOfCurve(curve, simulation, page)) {
      allSeries.push(asPinned(series, index));
    }
  }
  return allSeries;
}
