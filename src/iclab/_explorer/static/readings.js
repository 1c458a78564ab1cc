// This module lists the lines, each with a box to tick and its value at the grey line.

import { byId, element, setText } from "./dom.js";
import { LINE_STYLES, swatch } from "./styles.js";

const SHOWN_DIGITS = 4;
const STDERR_DIGITS = 2;
const SETTLING = "The formula is rough here, so a simulation is under way.";
// A screen reader announces the values of these lines after each change.
const SPOKEN_LINES = ["icl_finite", "icl"];

/** Return the value of a reading as text. */
function formatted(reading) {
  if (reading.pending) {
    return "…";
  }
  if (reading.value === null) {
    return reading.infinite ? "infinite" : "none";
  }
  const value = String(Number(reading.value.toPrecision(SHOWN_DIGITS)));
  if (reading.source && reading.stderr) {
    return `${value} ± ${Number(reading.stderr.toPrecision(STDERR_DIGITS))}`;
  }
  return value;
}

/** Return the words to put beside a reading, whose reason may be in the notes too. */
function caution(reading, isInNotes) {
  if (reading.source) {
    return [reading.source, ...reading.reasons].join(" ");
  }
  if (reading.pending && reading.codes.length > 0) {
    return SETTLING;
  }
  if (reading.reasons.length === 0) {
    return "";
  }
  // This reason has a number for the point itself. The notes have the worst point's.
  const hasOwnEstimate = reading.codes[0] === "rough-correction";
  if (isInNotes && reading.value !== null && !hasOwnEstimate) {
    return "Doubtful: see the notes.";
  }
  return reading.reasons[0];
}

/** Add the row of one line to the page, and return the parts of it that change. */
function addRow(key, line) {
  const helpId = `${key}-help`;
  const box = element("input", { type: "checkbox", "aria-describedby": helpId });
  const value = element("b", { id: `${key}-value` });
  const reasons = element("span", { class: "reasons" });
  const picture = swatch(LINE_STYLES[key]);
  const label = element("label", {}, box, picture, `${line.label} `, value);
  const help = element("p", { id: helpId, class: "help" }, `${line.help} `, reasons);
  byId("readings").append(element("li", {}, label, help));
  return { key, box, value, reasons };
}

/** This class is the list of lines. */
export class ReadingList {
  #page;
  #rows = [];

  /** `onLines(keys)` is called with the ticked lines when the user ticks a box. */
  constructor(page, onLines) {
    this.#page = page;
    for (const [key, line] of Object.entries(page.lines)) {
      const row = addRow(key, line);
      row.box.addEventListener("input", () => onLines(this.#tickedKeys()));
      this.#rows.push(row);
    }
  }

  #tickedKeys() {
    const ticked = this.#rows.filter((row) => row.box.checked);
    return ticked.map((row) => row.key);
  }

  /** Tick the lines with these keys, and no others. */
  showTicks(keys) {
    for (const row of this.#rows) {
      row.box.checked = keys.includes(row.key);
    }
  }

  /** Show each line's value at the chosen point of an answer. */
  showValues(answer) {
    const { here, axis } = answer;
    // The notes cover only the points of the curves that are drawn.
    const isOnCurve = axis.numbers.includes(axis.chosen);
    for (const row of this.#rows) {
      const reading = here[row.key];
      if (reading) {
        row.value.textContent = formatted(reading);
        row.value.classList.toggle("doubtful", reading.codes.length > 0);
        row.reasons.textContent = caution(reading, isOnCurve && row.box.checked);
      } else {
        // A slow line has no reading until it is ticked.
        row.value.textContent = "";
        row.value.classList.remove("doubtful");
        row.reasons.textContent = "";
      }
    }

    const place = `${axis.label} = ${axis.chosen}`;
    let heading = `Lines to draw, and their values at ${place}`;
    if (answer.best_times.length > 0) {
      heading += ` (${answer.best_times.join("; ")})`;
    }
    byId("place").textContent = heading;
    const spokenKeys = SPOKEN_LINES.filter((key) => key in here);
    const sentences = spokenKeys.map((key) => this.#spoken(key, here[key]));
    setText(byId("summary"), sentences.join(" "));
  }

  /** Return the sentence that tells a screen reader a line's value. */
  #spoken(key, reading) {
    const warning = reading.codes.length > 0 ? ", with a warning" : "";
    return `${this.#page.lines[key].label}: ${formatted(reading)}${warning}.`;
  }
}
