// This module shows the links to the presets, and the lesson of the chosen one.

import { addressOf } from "./address.js";
import { differences } from "./choices.js";
import { byId, element, setText } from "./dom.js";

const NO_LESSON =
  "Move a control to see the curves follow, " +
  "or choose a preset for something to look for.";
// This finds a sign between spaces, as in "κ < 1".
const SPACED_SIGN = / ([=<−]) /g;
const NO_BREAK_SPACE = "\u00a0";

/** Return the text with no place for a line break inside its formulas. */
function withWholeFormulas(text) {
  return text.replace(SPACED_SIGN, `${NO_BREAK_SPACE}$1${NO_BREAK_SPACE}`);
}

/** This class is the row of presets, with the lesson below it. */
export class PresetBar {
  #page;
  #links = new Map();

  /** `onPreset(view)` is called with the view of a preset that the user opens. */
  constructor(page, onPreset) {
    this.#page = page;
    for (const [name, preset] of Object.entries(page.presets)) {
      const href = `?${addressOf(preset.view, page)}`;
      const link = element("a", { href }, preset.title);
      link.addEventListener("click", (event) => {
        const opensElsewhere = event.ctrlKey || event.metaKey || event.shiftKey;
        if (!opensElsewhere) {
          event.preventDefault();
          onPreset(preset.view);
        }
      });
      this.#links.set(name, link);
      byId("presets").append(link);
    }
  }

  /** Mark the view's preset if it is unchanged, and show its lesson if that applies. */
  show(view) {
    const preset = this.#page.presets[view.preset];
    const isOnAxis = view.choices.axis === preset.view.choices.axis;
    const changes = differences(view.choices, preset.view.choices, this.#page);
    const isChanged = changes.length > 0;
    for (const [name, link] of this.#links) {
      const isCurrent = name === view.preset && isOnAxis && !isChanged;
      link.ariaCurrent = isCurrent ? "true" : null;
    }

    let lesson = preset.lesson;
    if (!isOnAxis) {
      lesson = NO_LESSON;
    } else if (isChanged) {
      lesson = `${preset.title}, before your changes: ${preset.lesson}`;
    }
    setText(byId("lesson"), withWholeFormulas(lesson));
  }
}
