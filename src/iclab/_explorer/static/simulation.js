// This module runs simulations, and keeps their points. The points stay with their
// curve, so the user is free to move the controls meanwhile.

import { addressOf } from "./address.js";
import { byId, setText } from "./dom.js";
import { stream } from "./server.js";

const ACTIVE_STATES = ["starting", "waiting", "running"];

/** Return the words for a job's state. `count` is like "2 of 7". */
function statusText(state, count, subject) {
  const texts = {
    starting: "Starting the simulation…",
    waiting: "Waiting for a simulation in another tab to finish…",
    running: `Simulating ${subject}: ${count} points done.`,
    done: `Simulated ${subject}. The bars are one standard error.`,
    cancelled: `Cancelled after ${count} points.`,
    failed:
      `The simulation failed after ${count} points. ` +
      "The terminal of iclab explore may say why.",
    lost: `The server stopped answering after ${count} points.`,
  };
  return texts[state];
}

/** This class holds the latest job of simulation, and the points of all jobs so far. */
export class Simulation {
  #page;
  #onChange;
  #pointsBySet = new Map();
  #job = null;

  /** `onChange()` is called whenever there is a new point or a new state. */
  constructor(page, onChange) {
    this.#page = page;
    this.#onChange = onChange;
  }

  get isActive() {
    return this.#job !== null && ACTIVE_STATES.includes(this.#job.state);
  }

  /** Return the view from which the latest job was started. */
  get view() {
    return this.#job.view;
  }

  /** Return the points of the set with this name, on the curve with this id. */
  pointsOf(curveId, name) {
    const points = this.#pointsBySet.get(`${curveId} ${name}`) ?? new Map();
    return [...points.values()];
  }

  /** Stop reading the job's events, which makes the server stop its work. */
  cancel() {
    this.#job.controller.abort();
  }

  /** Simulate the curve of a view, which has this id. */
  async start(curveId, view) {
    const controller = new AbortController();
    const job = { curveId, view, controller, pointsDone: 0, state: "starting" };
    this.#job = job;
    this.#onChange();

    const events = stream("simulate", addressOf(view, this.#page), controller.signal);
    try {
      for await (const event of events) {
        this.#receive(job, event);
      }
    } catch {
      // An aborted or broken stream leaves the job active, as one that ends early does.
    }
    if (this.#job === job && this.isActive) {
      job.state = controller.signal.aborted ? "cancelled" : "lost";
    }
    this.#onChange();
  }

  /** Take in one of the events that simulations.py describes. */
  #receive(job, event) {
    const isNews = "point" in event || event.state !== job.state;
    job.state = event.state;
    if ("point" in event) {
      this.#keep(job.curveId, event.point);
      job.pointsDone += 1;
    }
    if (isNews) {
      this.#onChange();
    }
  }

  /** Keep each value of a point. It replaces one that an earlier job found there. */
  #keep(curveId, { x, values }) {
    for (const [name, measurement] of Object.entries(values)) {
      const id = `${curveId} ${name}`;
      if (!this.#pointsBySet.has(id)) {
        this.#pointsBySet.set(id, new Map());
      }
      this.#pointsBySet.get(id).set(x, { x, ...measurement });
    }
  }

  /** Show the button and the progress, while the chart has the curve with this id. */
  show(curveId) {
    const action = this.isActive ? "Cancel the simulation" : "Simulate";
    byId("simulate").textContent = action;
    const progress = byId("progress");
    progress.hidden = !this.isActive;
    const job = this.#job;
    if (job === null) {
      return;
    }

    const total = this.#page.simulation.points;
    progress.max = total;
    progress.value = job.pointsDone;
    const isShown = job.curveId === curveId;
    const subject = isShown ? "this curve" : "an earlier curve";
    const count = `${job.pointsDone} of ${total}`;
    setText(byId("simulation"), statusText(job.state, count, subject));
    byId("recall").hidden = isShown;
  }
}
