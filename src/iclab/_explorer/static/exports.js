// This module lets the user take away the command, the experiment file and the data.

import { byId, element } from "./dom.js";

// A download's address is freed after this long, when the browser has surely read it.
const DOWNLOAD_LIFE_MS = 60_000;
const WAITING = "Waiting for the answer…";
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

/** This class is the command with the three buttons below it. */
export class ExportPanel {
  #answers;

  /** `shownSeries()` returns the series of the latest of the `answers`. */
  constructor(answers, shownSeries) {
    this.#answers = answers;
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
   */
  #offer(id, { whole }, take) {
    let isWaiting = false;
    byId(id).addEventListener("click", async () => {
      if (isWaiting) {
        return;
      }
      isWaiting = true;
      setStatus(WAITING);
      const hasAnswer = await this.#answers.wait({ whole });
      isWaiting = false;
      setStatus("");
      if (hasAnswer) {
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
