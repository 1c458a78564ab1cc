// This module lets the user take away the command, the experiment file and the data.

import { byId, element } from "./dom.js";

// A download's address is freed after this long, when the browser has surely read it.
const DOWNLOAD_LIFE_MS = 60_000;
const WAITING = "Waiting for the answer…";
const CHANGED = "The view changed before it was ready, so nothing was taken.";
const NOT_COPIED =
  "The browser would not copy. The command is selected: press Ctrl+C or ⌘C.";

function setStatus(text) {
  byId("copied").textContent = text;
}

function download(name, type, text) {
  const href = URL.createObjectURL(new Blob([text], { type }));
  element("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), DOWNLOAD_LIFE_MS);
}

/**
 * Return CSV text with a row for each point. Every cell is a number or one of the
 * page's own words, so none needs quotes.
 */
function csvOf(allSeries, axis) {
  const rows = [["curve", "line", axis.key, "value", "stderr", "warnings"]];
  for (const series of allSeries) {
    for (const point of series.points) {
      const value = point.infinite ? "inf" : point.value;
      const warnings = point.codes.join(" ");
      rows.push([series.curve, series.key, point.x, value, point.stderr, warnings]);
    }
  }
  return rows.map((row) => `${row.join(",")}\n`).join("");
}

async function copy(command) {
  try {
    await navigator.clipboard.writeText(command);
    setStatus("Copied.");
  } catch {
    getSelection().selectAllChildren(byId("command"));
    setStatus(NOT_COPIED);
  }
}

/** Return text that is the same for two views if they show the same numbers. */
function contentOf(view) {
  return JSON.stringify([view.choices, view.lines, view.pins]);
}

/** This class is the command with the three buttons below it. */
export class ExportPanel {
  #answers;
  #currentView;

  /**
   * `currentView()` returns the view that the controls show, and `shownSeries()` the
   * series of the latest of the `answers`.
   */
  constructor(answers, currentView, shownSeries) {
    this.#answers = answers;
    this.#currentView = currentView;
    this.#offer("copy", { whole: false }, () => copy(answers.answer.command));
    this.#offer("file", { whole: false }, () => {
      download("experiment.toml", "application/toml", answers.answer.file);
    });
    this.#offer("data", { whole: true }, () => {
      download("curves.csv", "text/csv", csvOf(shownSeries(), answers.answer.axis));
    });
  }

  /**
   * Make a button call `take()`. It first waits for the answer, so that nothing is
   * taken from earlier settings. If `whole` is set, it waits for slow points too.
   * Nor is anything taken from later settings: a change of the view ends the wait.
   */
  #offer(id, { whole }, take) {
    let isWaiting = false;
    byId(id).addEventListener("click", async () => {
      if (isWaiting) {
        return;
      }
      isWaiting = true;
      setStatus(WAITING);
      const wanted = contentOf(this.#currentView());
      const isWanted = () => contentOf(this.#currentView()) === wanted;
      let hasAnswer = await this.#answers.wait();
      while (whole && hasAnswer && isWanted() && this.#answers.answer.pending > 0) {
        hasAnswer = await this.#answers.waitForMore();
      }
      isWaiting = false;
      setStatus(isWanted() ? "" : CHANGED);
      if (hasAnswer && isWanted()) {
        take();
      }
    });
  }

  /** Show a command. If it is a new one, withdraw the word that it was copied. */
  show(command) {
    if (byId("command").textContent === command) {
      return;
    }
    byId("command").textContent = command;
    if (byId("copied").textContent !== WAITING) {
      setStatus("");
    }
  }
}
