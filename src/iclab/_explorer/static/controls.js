// This module builds the controls from the browser's own sliders and menus.
//
// Each control is described by controls.py. Its class here has `nodes`, which go on the
// page, and `show(value)`. It calls `onInput(value)` when the user changes it.

import { byId, element } from "./dom.js";

// This option of the training time's menu stands for whichever time its slider holds.
const GIVEN_TIME = "given";

function helpId(control) {
  return `${control.name}-help`;
}

/** This class is a labelled slider that moves through a list of values. */
class ListSlider {
  node;
  #label;
  #shownValue;
  #input;
  #values = [];

  constructor(id, describedBy, onInput) {
    this.#label = element("label", { for: id });
    this.#shownValue = element("span", { class: "value", "aria-hidden": true });
    this.#input = element("input", {
      id,
      type: "range",
      "aria-describedby": describedBy,
    });
    this.#input.addEventListener("input", () => {
      onInput(this.#values[this.#input.valueAsNumber]);
    });
    const row = element("div", { class: "row" }, this.#label, this.#shownValue);
    this.node = element("div", {}, row, this.#input);
  }

  show(label, values, value) {
    this.#values = values;
    this.#label.textContent = label;
    this.#shownValue.textContent = value;
    this.#input.max = values.length - 1;
    this.#input.value = values.indexOf(value);
    // Without this, a screen reader would say the place in the list.
    this.#input.setAttribute("aria-valuetext", value);
  }
}

/** This class is the control for a number. */
class SliderControl {
  nodes;
  #control;
  #slider;

  constructor(control, onInput) {
    this.#control = control;
    this.#slider = new ListSlider(control.name, helpId(control), onInput);
    this.nodes = [this.#slider.node];
  }

  show(value) {
    this.#slider.show(this.#control.label, this.#control.values, value);
  }
}

/** This class is the control for one of a few options. */
class MenuControl {
  nodes;
  #select;

  constructor(control, onInput) {
    const id = control.name;
    this.#select = element("select", { id, "aria-describedby": helpId(control) });
    for (const [value, label] of Object.entries(control.options)) {
      this.#select.append(element("option", { value }, label));
    }
    this.#select.addEventListener("input", () => onInput(this.value));
    const label = element("label", { for: id }, control.label);
    this.nodes = [element("div", { class: "row" }, label, this.#select)];
  }

  get value() {
    return this.#select.value;
  }

  show(value) {
    this.#select.value = value;
  }
}

/** This class is the control for a kernel: a menu, and a slider for the parameter. */
class KernelControl {
  nodes;
  #families;
  #owner;
  #menu;
  #slider;

  constructor(control, onInput) {
    this.#families = control.families;
    this.#owner = control.name === "kernel" ? "tokens" : "noise";

    const options = { independent: "none" };
    for (const [name, family] of Object.entries(control.families)) {
      options[name] = family.label;
    }
    this.#menu = new MenuControl({ ...control, options }, (name) => {
      const family = control.families[name];
      onInput(family ? `${name}:${family.default}` : name);
    });
    const id = `${control.name}-parameter`;
    this.#slider = new ListSlider(id, helpId(control), (parameter) => {
      onInput(`${this.#menu.value}:${parameter}`);
    });
    this.nodes = [...this.#menu.nodes, this.#slider.node];
  }

  show(value) {
    const [name, parameter] = value.split(":");
    const family = this.#families[name];
    this.#menu.show(name);
    this.#slider.node.hidden = !family;
    if (family) {
      this.#slider.show(
        `${this.#owner}: ${family.parameter}`,
        family.values,
        parameter,
      );
    }
  }
}

/** This class is the control for the training time: a menu, and a slider for a time. */
class TimeControl {
  nodes;
  #control;
  #menu;
  #slider;
  #lastTime;

  constructor(control, onInput) {
    this.#control = control;
    this.#lastTime = control.first_time;
    const options = { ...control.words, [GIVEN_TIME]: "a given time" };
    this.#menu = new MenuControl({ ...control, options }, (option) => {
      onInput(option === GIVEN_TIME ? this.#lastTime : option);
    });
    this.#slider = new ListSlider(`${control.name}-number`, helpId(control), onInput);
    this.nodes = [...this.#menu.nodes, this.#slider.node];
  }

  show(value) {
    const isWord = value in this.#control.words;
    this.#menu.show(isWord ? value : GIVEN_TIME);
    this.#slider.node.hidden = isWord;
    if (!isWord) {
      this.#lastTime = value;
      this.#slider.show("stop at the time", this.#control.values, value);
    }
  }
}

const CLASS_BY_KIND = {
  slider: SliderControl,
  time: TimeControl,
  menu: MenuControl,
  kernel: KernelControl,
};

/** This class is the form that holds all controls. */
export class ControlForm {
  #controls = new Map();

  /** `onChoice(name, value)` is called when the user changes a control. */
  constructor(page, onChoice) {
    const form = byId("controls");
    for (const group of page.groups) {
      const legend = element("legend", {}, group.title);
      const nodes = group.controls.map((control) => this.#add(control, onChoice));
      form.append(element("fieldset", {}, legend, ...nodes));
    }
    form.addEventListener("submit", (event) => event.preventDefault());
  }

  /** Build one control, and return a node that holds it and its help. */
  #add(control, onChoice) {
    const ControlClass = CLASS_BY_KIND[control.kind];
    const built = new ControlClass(control, (value) => onChoice(control.name, value));
    this.#controls.set(control.name, built);
    const help = element("p", { id: helpId(control), class: "help" }, control.help);
    return element("div", { class: "control" }, ...built.nodes, help);
  }

  /** Set each control to its value among the choices. */
  show(choices) {
    for (const [name, control] of this.#controls) {
      control.show(choices[name]);
    }
  }
}
