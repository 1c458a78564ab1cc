// This module shows the notes, which say why stretches of a curve are marked or absent.

import { byId, element } from "./dom.js";

// The place of a simulated point is given to this many digits.
const PLACE_DIGITS = 3;

function note(subject, reason) {
  const capitalised = subject[0].toUpperCase() + subject.slice(1);
  return element("li", {}, element("b", {}, `${capitalised}. `), reason);
}

/** Show the notes on the current curve, on its simulated points and on the pins. */
export function showNotes(answer, simulation) {
  const notes = [];
  for (const { subject, reason } of answer.curve.notes) {
    notes.push(note(subject, reason));
  }
  for (const { name, label } of answer.point_sets) {
    for (const point of simulation.pointsOf(answer.curve.id, name)) {
      const place = Number(point.x.toPrecision(PLACE_DIGITS));
      for (const reason of point.reasons) {
        notes.push(note(`${label} at ${place}`, reason));
      }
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
