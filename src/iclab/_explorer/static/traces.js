// This module turns series into traces, which are what Plotly draws.

import { hasDoubts, isDoubtful, isLength, isRough } from "./series.js";
import { DOUBT_STYLE, PIN_OPACITY, ROUGH_STYLE } from "./styles.js";

// The caps of an error bar are wider than a marker, so that no marker hides its bar.
const ERROR_BAR = { thickness: 1.2, width: 9 };
const PIN_MARKERS = { size: 7, maxdisplayed: 11 };

/** Return a dash pattern such as "7,4" as Plotly spells it, which is "7px,4px". */
function inPixels(dash) {
  const lengths = dash.split(",");
  return lengths.map((length) => `${length}px`).join(",");
}

/** Return the trace of a line, or that of simulated points with their error bars. */
function mainTrace(series) {
  const { color, width, dash, symbol, size, pinSymbol } = series.style;
  const trace = {
    name: series.label,
    x: series.points.map((point) => point.x),
    y: series.points.map((point) => point.value),
    yaxis: isLength(series) ? "y2" : "y",
    hovertemplate: "%{y:.4g}",
  };
  if (symbol) {
    const stderrs = series.points.map((point) => point.stderr);
    trace.mode = "markers";
    trace.marker = { color, symbol, size };
    trace.error_y = { array: stderrs, color, ...ERROR_BAR };
  } else {
    trace.mode = "lines";
    trace.line = { color, width };
    if (dash) {
      trace.line.dash = inPixels(dash);
    }
    if (pinSymbol) {
      trace.mode = "lines+markers";
      trace.marker = { color, symbol: pinSymbol, ...PIN_MARKERS };
    }
  }
  if (pinSymbol) {
    trace.opacity = PIN_OPACITY;
  }
  return trace;
}

/** Return a wide, pale trace that marks the doubtful stretches of a series. */
function doubtTrace(series) {
  return {
    name: `doubtful: ${series.label}`,
    x: series.points.map((point) => point.x),
    y: series.points.map((point) => (isDoubtful(point) ? point.value : null)),
    mode: series.style.symbol ? "markers" : "lines+markers",
    line: DOUBT_STYLE,
    marker: { color: DOUBT_STYLE.color, size: DOUBT_STYLE.width },
    hoverinfo: "skip",
  };
}

/** Return a trace that lies on the rough stretches of a line, and makes them dotted. */
function roughTrace(series) {
  const { color, width, dash } = ROUGH_STYLE;
  return {
    name: `rough: ${series.label}`,
    x: series.points.map((point) => point.x),
    y: series.points.map((point) => (isRough(point) ? point.value : null)),
    mode: "lines",
    line: { color, width, dash: inPixels(dash) },
    hoverinfo: "skip",
  };
}

/** Return the trace of a series, followed by that of any rough stretches. */
function ownTraces(series) {
  const traces = [mainTrace(series)];
  if (series.points.some(isRough)) {
    traces.push(roughTrace(series));
  }
  return traces;
}

/** Return all traces in the order of drawing, so the last lies on top. */
export function tracesOf(allSeries) {
  const doubts = allSeries.filter(hasDoubts).map(doubtTrace);
  const under = allSeries.filter((series) => series.style.under).flatMap(ownTraces);
  const over = allSeries.filter((series) => !series.style.under).flatMap(ownTraces);
  return [...doubts, ...under, ...over];
}
