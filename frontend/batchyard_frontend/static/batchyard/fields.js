// Compares what a form control holds with what the server put in it.

export const CONTROLS = "input, select, textarea";
export const isTickable = (control) => control.matches("[type=checkbox], [type=radio]");

// Both give the list of values that the control would send.
export function held(control) {
  if (control.matches("select")) return [...control.selectedOptions].map((option) => option.value);
  return isTickable(control) && !control.checked ? [] : [control.value];
}

export function served(control) {
  if (isTickable(control)) return control.defaultChecked ? [control.value] : [];
  if (!control.matches("select")) return [control.defaultValue];
  const options = [...control.options];
  const marked = options.filter((option) => option.defaultSelected);
  const first = options.filter((option) => !option.disabled).slice(0, 1);
  return (marked.length || control.multiple ? marked : first).map((option) => option.value);
}

export const areSame = (values, others) => JSON.stringify(values) === JSON.stringify(others);
export const isTouched = (control) => !areSame(held(control), served(control));

// Returns whether the control changed.
export function fill(control, values) {
  const before = held(control);
  if (control.matches("select")) {
    for (const option of control.options) option.selected = values.includes(option.value);
  } else if (isTickable(control)) {
    control.checked = values.includes(control.value);
  } else if (!areSame(before, values)) {
    control.value = values[0] ?? "";
  }
  return !areSame(before, held(control));
}

// Call this on every page from the server, before it is used.
export function prepare(page) {
  // After Back, a browser refills controls by their position and tells no script, unless this is off.
  for (const control of page.querySelectorAll(`:is(${CONTROLS}):not([autocomplete])`)) {
    control.setAttribute("autocomplete", "off");
  }
  // A filter would read "Any" when the address names a choice that the server does not offer.
  const query = new URLSearchParams(location.search);
  for (const select of page.querySelectorAll("[data-filter] select:not(:has([selected]))")) {
    const value = query.get(select.name);
    if (value && ![...select.options].some((option) => option.value === value)) {
      select.add(new Option(value, value, true, true));
    }
  }
}

prepare(document);
