// This module holds the page's view, and connects the parts that change or show it.
//
// The controls show a new view at once. All numbers come from the server's latest
// answer, which may still belong to an earlier view.

import { Answers } from "./answers.js";
import { Chart } from "./chart.js";
import { haveSameAxis } from "./choices.js";
import { ControlForm } from "./controls.js";
import { byId, setText } from "./dom.js";
import { ExportPanel } from "./exports.js";
import { AddressBar } from "./history.js";
import { showNotes } from "./notes.js";
import { PinList, withNewPin } from "./pins.js";
import { PresetBar } from "./presets.js";
import { ReadingList } from "./readings.js";
import { seriesOf } from "./series.js";
import { ask } from "./server.js";
import { Simulation } from "./simulation.js";

const CANNOT_START =
  "The page could not start. Check that iclab explore is running, " +
  "and reload it without the part after “?”.";
const BUTTONS_THAT_NEED_AN_ANSWER = ["copy", "file", "data"];

/** Return the description of the page, the view of its address, and any fault in it. */
async function askToStart() {
  try {
    return await ask("start", location.search.slice(1));
  } catch (error) {
    setText(byId("notice"), CANNOT_START);
    throw error;
  }
}

const start = await askToStart();
const page = start.page;
// A view is as view.py describes it. It is always replaced, and never changed in place.
let view = start.view;
let addressFault = start.fault;

const addressBar = new AddressBar(page, () => view);
const answers = new Answers(page, () => view, draw);
const simulation = new Simulation(page, draw);
const controls = new ControlForm(page, choose);
const presets = new PresetBar(page, openPreset);
const pins = new PinList(page, removePin);
const readings = new ReadingList(page, (lines) => change({ lines }));
const exportPanel = new ExportPanel(answers, () => view, shownSeries);
const chart = new Chart(zoomTo, resetZoom);

/** Replace some properties of the view, and show the result. */
function change(changes) {
  view = { ...view, ...changes };
  addressFault = null;
  addressBar.follow();
  showView();
}

/** Set one control. A zoom is kept only as long as its axis keeps its meaning. */
function choose(name, value) {
  const choices = { ...view.choices, [name]: value };
  const zoom = haveSameAxis(choices, view.choices) ? { ...view.zoom } : {};
  if (choices.scale !== view.choices.scale) {
    delete zoom.y;
  }
  change({ choices, zoom });
}

function openPreset(presetView) {
  addressBar.startEntry();
  change({ ...presetView, pins: view.pins });
  addressBar.write();
}

function addPin() {
  change({ pins: withNewPin(view, page) });
}

function removePin(index) {
  change({ pins: view.pins.toSpliced(index, 1) });
}

function zoomTo(zoom) {
  change({ zoom: { ...view.zoom, ...zoom } });
}

function resetZoom() {
  change({ zoom: {} });
}

/** Start a simulation of the current curve, or cancel the one that is active. */
async function toggleSimulation(event) {
  // The second click of a double click would cancel what the first has started.
  const clickCount = event.detail;
  if (clickCount > 1) {
    return;
  }
  if (simulation.isActive) {
    simulation.cancel();
    return;
  }
  const hasAnswer = await answers.wait();
  if (hasAnswer && !simulation.isActive) {
    simulation.start(answers.answer.curve.id, view);
  }
}

/** Show the view in the controls, and ask for its numbers. */
function showView() {
  controls.show(view.choices);
  presets.show(view);
  readings.showTicks(view.lines);
  answers.refresh();
}

function shownSeries() {
  return seriesOf(answers.answer, simulation, page);
}

/** Return the words about a failure or a fault in the address, or "" for none. */
function notice() {
  if (answers.failure) {
    return answers.failure;
  }
  if (addressFault) {
    return `The address cannot be read: ${addressFault}. These are the defaults.`;
  }
  return "";
}

/** Show whether there is an answer, and how much work is still under way. */
function showStatus() {
  const hasFailed = Boolean(answers.failure);
  setText(byId("notice"), notice());
  document.body.classList.toggle("failed", hasFailed);
  for (const id of BUTTONS_THAT_NEED_AN_ANSWER) {
    byId(id).disabled = hasFailed;
  }
  const canSimulate = !hasFailed && answers.answer.point_sets.length > 0;
  byId("simulate").disabled = !canSimulate && !simulation.isActive;
  byId("pin").disabled = hasFailed || answers.view.lines.length === 0;
  simulation.show(answers.answer?.curve.id);

  const pending = hasFailed ? 0 : answers.answer.pending;
  document.body.classList.toggle("computing", pending > 0);
  const progress = pending > 0 ? `Computing: ${pending} to go…` : "Computing…";
  setText(byId("computing"), progress);
}

/** Show the latest answer and the simulated points, or else why there is no answer. */
function draw() {
  showStatus();
  if (answers.failure) {
    setText(byId("summary"), "");
    return;
  }
  const answer = answers.answer;
  chart.show(shownSeries(), answer.axis, answers.view);
  readings.showValues(answer);
  pins.show(answers.view, answer);
  showNotes(answer, simulation);
  exportPanel.show(answer.command);
  byId("unzoom").hidden = Object.keys(answers.view.zoom).length === 0;
}

byId("simulate").addEventListener("click", toggleSimulation);
byId("pin").addEventListener("click", addPin);
byId("why").addEventListener("click", () => byId("notes").focus());
// These two buttons vanish when pressed, so each passes the keyboard's focus on.
byId("recall").addEventListener("click", () => {
  change({ ...simulation.view, pins: view.pins });
  byId("simulate").focus();
});
byId("unzoom").addEventListener("click", () => {
  resetZoom();
  byId("pin").focus();
});
addEventListener("resize", () => {
  // The titles and the ticks of the chart depend on its size.
  if (answers.answer !== null) {
    draw();
  }
});
addEventListener("popstate", (event) => {
  if (event.state) {
    change(event.state);
  }
});

const { points, repeats, prompts } = page.simulation;
byId("hint").textContent =
  `Simulate checks the ticked lines at ${points} places. It trains ${repeats} ` +
  `models at each, and tests any other predictor on ${prompts} prompts. ` +
  "Drag on the chart to zoom.";
showView();
