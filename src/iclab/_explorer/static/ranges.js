// This module chooses the range of each axis, and tells what lies within the ranges.
//
// A range is a pair of ends. On a logarithmic axis the ends are exponents of ten.

import { valuesOf } from "./series.js";

// The chart leaves this share of a range free beyond the data, and more at the top.
const MARGIN = 0.02;
const TOP_MARGIN = 0.06;

// A linear axis cuts off a peak at this many times the median of its line, because the
// peak would flatten the rest. It cuts off no error below the lowest ceiling.
const PEAK_FACTOR = 4;
const LOWEST_CEILING = 2;

// A logarithmic axis ends no lower than these exponents, since an error may be nearly
// zero. Its margin is in decades.
const LOWEST_BOTTOM = -4;
const LOWEST_TOP = -3;
const LOGARITHMIC_MARGIN = 0.1;
const EMPTY_LOGARITHMIC_RANGE = [-2, 0];

function median(values) {
  const sorted = values.toSorted((a, b) => a - b);
  return sorted[Math.floor(sorted.length / 2)];
}

/** Return the values of a series, followed by the tops of its error bars. */
function heightsOf(series) {
  const withBars = series.points.filter((point) => point.stderr);
  const tops = withBars.map((point) => point.value + point.stderr);
  return [...valuesOf(series), ...tops];
}

function logarithmicRange(lines) {
  const positive = lines.flat().filter((height) => height > 0);
  if (positive.length === 0) {
    return EMPTY_LOGARITHMIC_RANGE;
  }
  const exponents = positive.map(Math.log10);
  const bottom = Math.max(Math.min(...exponents), LOWEST_BOTTOM);
  const top = Math.max(...exponents, LOWEST_TOP);
  return [bottom - LOGARITHMIC_MARGIN, top + LOGARITHMIC_MARGIN];
}

function linearRange(lines) {
  // Only a peak between the ends of a line is cut off.
  let ceiling = LOWEST_CEILING;
  for (const heights of lines) {
    const usual = PEAK_FACTOR * median(heights);
    ceiling = Math.max(ceiling, usual, heights[0], heights.at(-1));
  }
  const highest = Math.max(0, ...lines.flat());
  const top = highest > 0 ? Math.min(ceiling, highest) : 1;
  const bottom = Math.min(0, ...lines.flat());
  return [bottom - MARGIN * top, (1 + TOP_MARGIN) * top];
}

/** Return the range of the vertical axis for these series of errors. */
export function errorRange(allSeries, isLogarithmic) {
  const lines = allSeries.map(heightsOf).filter((heights) => heights.length > 0);
  return isLogarithmic ? logarithmicRange(lines) : linearRange(lines);
}

/** Return the range of the horizontal axis, which holds every point. */
export function horizontalRange(allSeries, axis) {
  const points = allSeries.flatMap((series) => series.points);
  let places = [...axis.numbers, ...points.map((point) => point.x)];
  if (axis.logarithmic) {
    places = places.map(Math.log10);
  }
  const low = Math.min(...places);
  const high = Math.max(...places);
  const margin = MARGIN * (high - low);
  return [low - margin, high + margin];
}

/** Return where a value lies on one of Plotly's axes, or NaN for a gap. */
function placeOn(axis, value) {
  if (value === null) {
    return NaN;
  }
  return axis.type === "log" ? Math.log10(value) : value;
}

/** Return the height at `x` of the straight segment from `start` to `end`. */
function heightAt(x, start, end) {
  const run = end.x - start.x;
  const share = run === 0 ? 0 : (x - start.x) / run;
  return start.y + share * (end.y - start.y);
}

/** Return whether a part of a straight segment lies within the layout's ranges. */
function crossesRanges(start, end, layout) {
  const [leftEdge, rightEdge] = layout.xaxis.range;
  const [bottomEdge, topEdge] = layout.yaxis.range;
  const left = Math.max(start.x, leftEdge);
  const right = Math.min(end.x, rightEdge);
  if (left > right) {
    return false;
  }
  const heights = [heightAt(left, start, end), heightAt(right, start, end)];
  return Math.max(...heights) >= bottomEdge && Math.min(...heights) <= topEdge;
}

/** Return whether a marker of a series, or a piece of its line, can be seen. */
export function isInSight(series, layout) {
  const places = series.points.map((point) => ({
    x: placeOn(layout.xaxis, point.x),
    y: placeOn(layout.yaxis, point.value),
  }));
  const isLine = !series.style.symbol;
  return places.some((start, index) => {
    // A marker, or the last point of a line, is a segment without length.
    const isJoined = isLine && index + 1 < places.length;
    const end = isJoined ? places[index + 1] : start;
    return crossesRanges(start, end, layout);
  });
}
