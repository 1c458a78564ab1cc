// This module shows the notes, which say why stretches of a curve are marked or absent.

import { byId, element } from "./dom.js";

// The place of a simulated point is given to this many digits.
const PLACE_DIGITS = 3;

function note(subject, reason) {
  const capitalised = subject[0].toUpperCase() + subject.slice(1);
  return element("li", {}, element("b", {}, `${capitalised}. `), reason);
}

/** Show the notes on the current curve, on its simulated points and on the pins. */
export function showNotes(answer, simulatedPoints) {
  const notes = [];
  for (const { subject, reason } of answer.curve.notes) {
    notes.push(note(subject, reason));
  }
  for (const point of simulatedPoints) {
    const place = Number(point.x.toPrecision(PLACE_DIGITS));
    for (const reason of point.reasons) {
      notes.push(note(`Simulated point at ${place}`, reason));
    }
  }
  for (const [index, curve] of answer.pins.entries()) {
    if (curve === null) {
      continue;
    }
    for (const { subject, reason } of curve.notes) {
      notes.push(note(`Pin ${index + 1}: ${subject}`, reason));
    }
  }
  byId("notes").replaceChildren(...notes);
}
