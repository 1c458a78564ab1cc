// This module draws the legend below the chart.

import { byId, element } from "./dom.js";
import { CURRENT_CURVE, hasDoubts, isRough, pinName, valuesOf } from "./series.js";
import { DOUBT_STYLE, GREY, PIN_STYLES, swatch } from "./styles.js";

function entry(style, text) {
  return element("span", {}, swatch(style), text);
}

/** Return the label of a series, with the reason if it has nothing to draw. */
function labelOf(series) {
  if (valuesOf(series).length > 0) {
    return series.label;
  }
  if (series.points.length === 0) {
    return `${series.label} (computing)`;
  }
  if (series.points.every((point) => point.infinite)) {
    return `${series.label} (infinite)`;
  }
  return `${series.label} (no value)`;
}

/** Show an entry for each current series, for each pin, and for any doubt. */
export function showLegend(allSeries) {
  const current = allSeries.filter((series) => series.curve === CURRENT_CURVE);
  const entries = current.map((series) => entry(series.style, labelOf(series)));
  for (const [index, style] of PIN_STYLES.entries()) {
    const name = pinName(index);
    if (allSeries.some((series) => series.curve === name)) {
      entries.push(entry(style, name));
    }
  }
  if (allSeries.some(hasDoubts)) {
    entries.push(entry(DOUBT_STYLE, "doubtful"));
  }
  const points = allSeries.flatMap((series) => series.points);
  if (points.some(isRough)) {
    entries.push(entry({ color: GREY, width: 2.5, dash: "2,3" }, "rough at this d"));
  }
  byId("legend").replaceChildren(...entries);

  const hasNotes = points.some((point) => point.codes.length > 0);
  byId("why").hidden = !hasNotes;
}
