// This module keeps the server's answer up to date with the view.

import { addressOf } from "./address.js";
import { ask, Refusal } from "./server.js";

// The page waits so long before it tries a lost server again, and so long before it
// asks again for slow points.
const RETRY_MS = 1500;
const POLL_MS = 150;

const UNREACHABLE =
  "The server does not answer, so there are no numbers to show. " +
  "Start iclab explore again, and the page will catch up.";
const REFUSED =
  "iclab could not compute these settings. " +
  "Choose others; the terminal of iclab explore says why.";

/** This class asks the server one question at a time, and holds its latest answer. */
export class Answers {
  /** The latest answer, as answer.py describes it, or null before the first. */
  answer = null;
  /** The view that this answer belongs to, which may be older than the controls. */
  view = null;
  /** The words that say why the latest question failed, or "" if it did not. */
  failure = "";

  #page;
  #currentView;
  #onNews;
  #asking = null;
  #timer = null;

  /** `currentView()` gives the view to answer, and `onNews()` is told of a change. */
  constructor(page, currentView, onNews) {
    this.#page = page;
    this.#currentView = currentView;
    this.#onNews = onNews;
  }

  /** Ask about the current view, and fade the numbers until the answer is there. */
  refresh() {
    document.body.classList.add("waiting");
    this.#askAgain();
  }

  /** Wait for the answer to the current view, and return whether it came. */
  async wait() {
    await this.#asking;
    return !this.failure;
  }

  /** Wait for a later answer, which may have more slow points, and return the same. */
  async waitForMore() {
    await new Promise((resolve) => setTimeout(resolve, POLL_MS));
    await this.#askAgain();
    return !this.failure;
  }

  /** Start asking, unless that is under way. Return the promise of its end. */
  #askAgain() {
    if (this.#asking === null) {
      this.#asking = this.#catchUp().finally(() => {
        this.#asking = null;
        document.body.classList.remove("waiting");
      });
    }
    return this.#asking;
  }

  /** Ask until the view has stopped changing, and plan any later question. */
  async #catchUp() {
    clearTimeout(this.#timer);
    let asked = null;
    while (asked !== this.#currentView()) {
      asked = this.#currentView();
      const isNews = await this.#askAbout(asked);
      if (isNews) {
        this.#onNews();
      }
    }
    if (this.failure === UNREACHABLE) {
      this.#timer = setTimeout(() => this.refresh(), RETRY_MS);
    } else if (!this.failure && this.answer.pending > 0) {
      this.#timer = setTimeout(() => this.#askAgain(), POLL_MS);
    }
  }

  /** Keep the answer to a view, or the failure. Return whether the page must change. */
  async #askAbout(view) {
    let answer;
    try {
      answer = await ask("answer", addressOf(view, this.#page));
    } catch (error) {
      this.failure = error instanceof Refusal ? REFUSED : UNREACHABLE;
      return true;
    }
    const isRepeat =
      !this.failure && view === this.view && answer.pending === this.answer.pending;
    this.answer = answer;
    this.view = view;
    this.failure = "";
    return !isRepeat;
  }
}
