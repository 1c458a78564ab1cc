// This module lists the pinned curves, and says how each differs from the current one.

import { differences } from "./choices.js";
import { byId, element } from "./dom.js";
import { pinName } from "./series.js";
import { PIN_STYLES, swatch } from "./styles.js";

/** Return the view's pins with its settings as the last. The oldest may give way. */
export function withNewPin(view, page) {
  const settings = {};
  for (const name of page.settings) {
    settings[name] = view.choices[name];
  }
  const isSame = (pin) => page.settings.every((name) => pin[name] === settings[name]);
  const others = view.pins.filter((pin) => !isSame(pin));
  return [...others, settings].slice(-page.maxPins);
}

/** Add a hidden row for one pin to the page, and return the parts of it that change. */
function addRow(index, onRemove) {
  const text = element("span");
  const attributes = { "aria-label": `Remove ${pinName(index)}` };
  const button = element("button", attributes, "Remove");
  button.addEventListener("click", () => {
    onRemove(index);
    // The button may vanish, so the keyboard's focus needs another place.
    byId("pin").focus();
  });
  const node = element("li", { hidden: "" }, swatch(PIN_STYLES[index]), text, button);
  byId("pins").append(node);
  return { node, text };
}

/** This class is the list of pins. */
export class PinList {
  #page;
  #rows = [];

  /** `onRemove(index)` is called when the user removes a pin. */
  constructor(page, onRemove) {
    this.#page = page;
    for (let index = 0; index < page.maxPins; index++) {
      this.#rows.push(addRow(index, onRemove));
    }
  }

  /** Show the pins of a view, given the answer to that view. */
  show(view, answer) {
    for (const [index, row] of this.#rows.entries()) {
      row.node.hidden = index >= view.pins.length;
      if (row.node.hidden) {
        continue;
      }
      const changes = differences(view.pins[index], view.choices, this.#page);
      let description = "these settings. Now change one to compare";
      if (changes.length > 0) {
        description = changes.join(", ");
      }
      if (answer.pins[index] === null) {
        description += " (it has no curve on this axis)";
      }
      row.text.textContent = `Pin ${index + 1}: ${description}.`;
    }
  }
}
