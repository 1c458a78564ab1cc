// This module compares two sets of choices, and words their differences.

/**
 * Return the family of a kernel, such as "ar1" for "ar1:0.8", or "" for a number. The
 * values of one family lie on one axis.
 */
function familyOf(value) {
  if (value === "independent") {
    return "exponential";
  }
  const [name, parameter] = value.split(":");
  return parameter === undefined ? "" : name;
}

/** Return whether two sets of choices have the same horizontal axis. */
export function haveSameAxis(choices, other) {
  const axis = choices.axis;
  return axis === other.axis && familyOf(choices[axis]) === familyOf(other[axis]);
}

/** Return the words for a control's value, as the control itself shows it. */
function wordsFor(control, value) {
  if (control.kind === "menu") {
    return control.options[value];
  }
  return value === "independent" ? "none" : value.replace(":", " ");
}

/** Return the words for each setting that gives `choices` another curve than `base`. */
export function differences(choices, base, page) {
  const controls = page.groups.flatMap((group) => group.controls);
  const settings = controls.filter((control) => page.settings.includes(control.name));
  const found = [];
  for (const control of settings) {
    const value = choices[control.name];
    const baseValue = base[control.name];
    // A move along the axis stays on the same curve.
    const isAxis = control.name === base.axis;
    const differs = isAxis
      ? familyOf(value) !== familyOf(baseValue)
      : value !== baseValue;
    if (differs) {
      found.push(`${control.label} = ${wordsFor(control, value)}`);
    }
  }
  return found;
}
