// This module writes a view as an address, in the form that address.py reads.

/** Return the names and values of the choices that are off their defaults. */
function offDefault(choices, page) {
  const entries = Object.entries(choices);
  return entries.filter(([name, value]) => value !== page.defaults[name]);
}

/** Return the part of a view's address that follows the "?". */
export function addressOf(view, page) {
  const query = new URLSearchParams();
  query.append("v", page.version);
  query.append("preset", view.preset);
  for (const [name, value] of offDefault(view.choices, page)) {
    query.append(name, value);
  }
  query.append("lines", view.lines.join(","));
  for (const pin of view.pins) {
    query.append("pin", new URLSearchParams(offDefault(pin, page)));
  }
  for (const [axis, ends] of Object.entries(view.zoom)) {
    query.append(axis, ends.join(","));
  }
  // Colons and commas need no escape, and an address is easier to read without.
  return query.toString().replaceAll("%3A", ":").replaceAll("%2C", ",");
}
