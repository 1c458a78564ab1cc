// This module describes the chart's axes, titles and margins to Plotly.

import { errorRange, horizontalRange } from "./ranges.js";
import { isLength } from "./series.js";
import { GREY, INK } from "./styles.js";

const GRID = {
  gridcolor: "#ececec",
  zeroline: false,
  showline: true,
  linecolor: GREY,
  automargin: true,
};

// Below these sizes in pixels, the titles of the vertical axes would not fit.
const NARROW_WIDTH = 420;
const LOW_HEIGHT = 340;
const TITLE_STANDOFF = 6;
const WIDE_LOOK = { fontSize: 13, margin: { l: 58, r: 8, t: 10, b: 44 } };
const NARROW_LOOK = { fontSize: 11, margin: { l: 42, r: 8, t: 10, b: 36 } };

// The effective length has a strip of its own. These are shares of the chart's height.
const LENGTH_STRIP = [0, 0.23];
const ERRORS_ABOVE_STRIP = [0.3, 1];

// A logarithmic axis gets ticks of its own if it spans from one to so many decades. A
// decade of more than so many pixels has room for ticks at 2 and 5 as well.
const MOST_DECADES = 12;
const ROOMY_DECADE_PIXELS = 95;

/** Return the ticks for a logarithmic range. Plotly's own show 0.2 and 20 as "2". */
function logarithmicTicks(low, high, pixels) {
  const decades = high - low;
  const digits = pixels / decades > ROOMY_DECADE_PIXELS ? [1, 2, 5] : [1];
  const ticks = [];
  for (let step = 0; step <= Math.ceil(decades); step++) {
    const exponent = Math.floor(low) + step;
    for (const digit of digits) {
      ticks.push(Number(`${digit}e${exponent}`));
    }
  }
  return ticks;
}

/** Return an axis with this range, whose length on the screen is so many pixels. */
function scaledAxis(isLogarithmic, range, pixels) {
  const [low, high] = range;
  const axis = { ...GRID, type: isLogarithmic ? "log" : "linear", range: [low, high] };
  const decades = high - low;
  if (isLogarithmic && decades >= 1 && decades <= MOST_DECADES) {
    axis.tickvals = logarithmicTicks(low, high, pixels);
    axis.ticktext = axis.tickvals.map(String);
  }
  return axis;
}

function title(text) {
  return { text, standoff: TITLE_STANDOFF };
}

/** Return the grey lines at the chosen value, unless the axis has no place for them. */
function markShapes(axis) {
  const marks = axis.marks.filter((mark) => !axis.logarithmic || mark.x > 0);
  // Two marks lie close together, so the label of the left one goes to its left.
  const rightmost = Math.max(...marks.map((mark) => mark.x));
  return marks.map((mark) => ({
    type: "line",
    x0: mark.x,
    x1: mark.x,
    yref: "paper",
    y0: 0,
    y1: 1,
    line: { color: GREY, width: 1.5 },
    label: {
      text: mark.label,
      textposition: "end",
      textangle: 0,
      xanchor: mark.x < rightmost ? "right" : "left",
      yanchor: "top",
    },
  }));
}

/** Return Plotly's layout for these series, to fit the element `chart`. */
export function layoutOf(allSeries, axis, view, chart) {
  const hasLength = allSeries.some(isLength);
  const isNarrow = chart.clientWidth < NARROW_WIDTH;
  const isCramped = isNarrow || (hasLength && chart.clientHeight < LOW_HEIGHT);
  const look = isNarrow ? NARROW_LOOK : WIDE_LOOK;
  // On a touch screen, a drag must scroll the page.
  const isTouchScreen = matchMedia("(pointer: coarse)").matches;

  const isLogarithmic = view.choices.scale === "log";
  const errors = allSeries.filter((series) => !isLength(series));
  const xRange = view.zoom.x ?? horizontalRange(allSeries, axis);
  const yRange = view.zoom.y ?? errorRange(errors, isLogarithmic);

  const layout = {
    xaxis: {
      ...scaledAxis(axis.logarithmic, xRange, chart.clientWidth),
      title: title(axis.label),
      anchor: hasLength ? "y2" : "y",
    },
    yaxis: {
      ...scaledAxis(isLogarithmic, yRange, chart.clientHeight),
      title: title(isCramped ? "error" : "mean squared error"),
      domain: hasLength ? [...ERRORS_ABOVE_STRIP] : [0, 1],
    },
    shapes: markShapes(axis),
    font: { family: "system-ui, sans-serif", size: look.fontSize, color: INK },
    margin: { ...look.margin },
    showlegend: false,
    hovermode: "x unified",
    // Plotly takes -1 to mean that no name is cut short.
    hoverlabel: { namelength: -1 },
    dragmode: isTouchScreen ? false : "zoom",
  };
  if (hasLength) {
    layout.yaxis2 = {
      ...GRID,
      title: title(isCramped ? "" : "examples"),
      domain: [...LENGTH_STRIP],
      rangemode: "tozero",
      fixedrange: true,
    };
  }
  return layout;
}
