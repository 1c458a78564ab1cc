// This module draws the chart with Plotly, and reports when the user zooms.

import { byId, setText } from "./dom.js";
import { layoutOf } from "./layout.js";
import { showLegend } from "./legend.js";
import { isInSight } from "./ranges.js";
import { isLength, valuesOf } from "./series.js";
import { tracesOf } from "./traces.js";

const PLOTLY_CONFIG = {
  displayModeBar: false,
  responsive: true,
  showTips: false,
  doubleClick: false,
};
// The ends of a zoom go into the address, so they are rounded to this many digits.
const ZOOM_DIGITS = 8;
const OUTSIDE_ZOOM = "The curves lie outside the zoom. Press “Reset zoom”.";
const NO_LINES = "No line is ticked. Tick one in the list of lines below the chart.";

/** Return the new ends of each axis whose range is among Plotly's changes. */
function zoomOf(changes, layout) {
  const changedKeys = Object.keys(changes);
  const zoom = {};
  for (const name of ["x", "y"]) {
    if (changedKeys.some((key) => key.startsWith(`${name}axis.range`))) {
      const range = layout[`${name}axis`].range;
      const ends = range.map((end) => Number(end.toPrecision(ZOOM_DIGITS)));
      zoom[name] = ends.sort((a, b) => a - b);
    }
  }
  return zoom;
}

/** Return whether there are curves of errors, but the zoom hides them all. */
function isZoomedAway(allSeries, view, layout) {
  const errors = allSeries.filter((series) => !isLength(series));
  const curves = errors.filter((series) => valuesOf(series).length > 1);
  const isZoomed = Object.keys(view.zoom).length > 0;
  if (!isZoomed || curves.length === 0) {
    return false;
  }
  return !curves.some((series) => isInSight(series, layout));
}

/** Return the words that say why the chart is empty, or "" if it is not. */
function whyEmpty(allSeries, view, layout) {
  if (view.lines.length === 0) {
    return NO_LINES;
  }
  return isZoomedAway(allSeries, view, layout) ? OUTSIDE_ZOOM : "";
}

/** This class is the chart, together with its legend. */
export class Chart {
  #node = byId("chart");

  /** `onZoom(zoom)` gets the ends of zoomed axes. A double click calls `onReset()`. */
  constructor(onZoom, onReset) {
    const blank = { xaxis: { visible: false }, yaxis: { visible: false } };
    Plotly.newPlot(this.#node, [], blank, PLOTLY_CONFIG);
    this.#node.on("plotly_doubleclick", onReset);
    this.#node.on("plotly_relayout", (changes) => {
      const zoom = zoomOf(changes, this.#node.layout);
      if (Object.keys(zoom).length > 0) {
        onZoom(zoom);
      }
    });
  }

  /** Draw these series along the axis, with the scale and the zoom of the view. */
  show(allSeries, axis, view) {
    const layout = layoutOf(allSeries, axis, view, this.#node);
    setText(byId("empty"), whyEmpty(allSeries, view, layout));
    Plotly.react(this.#node, tracesOf(allSeries), layout, PLOTLY_CONFIG);

    const names = allSeries.map((series) => series.label).join("; ");
    const description = `Chart against ${axis.label} of: ${names}.`;
    this.#node.setAttribute("aria-label", `${description} Its data can be downloaded.`);
    showLegend(allSeries);
  }
}
