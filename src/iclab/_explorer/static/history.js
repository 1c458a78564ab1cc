// This module keeps the view in the browser's address bar and in its history.

import { addressOf } from "./address.js";

// A burst of changes has ended once none has come for so long.
const PAUSE_MS = 150;

/** This class writes the address of the view that `currentView()` returns. */
export class AddressBar {
  #page;
  #currentView;
  #timer = null;

  constructor(page, currentView) {
    this.#page = page;
    this.#currentView = currentView;
  }

  /** Write the address now. */
  write() {
    const view = this.#currentView();
    history.replaceState(view, "", `?${addressOf(view, this.#page)}`);
  }

  /**
   * Write the address after a change. Browsers limit how often that may happen, so a
   * burst of changes is written only when it starts and when it ends.
   */
  follow() {
    if (this.#timer === null) {
      this.write();
    } else {
      clearTimeout(this.#timer);
    }
    this.#timer = setTimeout(() => {
      this.#timer = null;
      this.write();
    }, PAUSE_MS);
  }

  /** Leave the current view in the history, so that the Back button returns to it. */
  startEntry() {
    this.write();
    history.pushState(null, "", location.href);
  }
}
