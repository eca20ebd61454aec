// Keeps what is typed into a form over a reload, Back and a login, in this tab's sessionStorage.
//
// A draft has `typed`, the values of the fields that the user changed, and `base`, the values that the server
// had given to those fields. The two tell whether the server's data has changed under the draft.

import { CONTROLS, areSame, fill, held, served } from "./fields.js";

const NEVER_KEPT = "[type=password], [type=hidden], [type=file], [type=submit], [autocomplete$=password], [data-live] *";
const TEXT = "textarea, input:not([type=checkbox], [type=radio], [hidden])";
const { answersPost } = document.documentElement.dataset;
const user = document.querySelector("main")?.dataset.user;
const template = document.getElementById("draft-note");

const read = (key) => JSON.parse(sessionStorage.getItem(key));

class Draft {
  constructor(form, key) {
    Object.assign(this, { form, key });
    const stored = read(key) ?? { base: {}, typed: {} };
    this.base = this.values(served);
    if (answersPost === undefined) {
      this.restoreUnlessOvertaken(stored);
    } else {
      // A refusal or a preview has the user's values in its fields, where they only look like the server's.
      Object.assign(this.base, stored.base);
      this.save();
    }
    for (const type of ["input", "change"]) form.addEventListener(type, () => this.isFilling || this.save());
  }

  values(of) {
    const found = {};
    for (const control of keptControls(this.form)) (found[control.name] ??= []).push(...of(control));
    return found;
  }

  // `withAll` also keeps the base of untouched fields, since the answer to a POST may fill them in.
  save(withAll = false) {
    const typed = only(this.values(held), (name, values) => !areSame(values, this.base[name]));
    if (this.state === "overtaken" && isEmpty(typed) && !withAll) return; // the draft is still on offer
    const base = only(this.base, (name) => withAll || name in typed);
    sessionStorage.removeItem(this.key);
    if (isEmpty(base) && isEmpty(typed)) return this.tell(null);
    try {
      sessionStorage.setItem(this.key, JSON.stringify({ base, typed }));
      if (this.state === "unkept") this.tell(null);
    } catch {
      this.tell("unkept");
    }
  }

  restoreUnlessOvertaken(stored) {
    const typed = only(stored.typed, (name, values) => name in this.base && !areSame(values, this.base[name]));
    if (isEmpty(typed)) return sessionStorage.removeItem(this.key);
    if (Object.keys(typed).every((name) => areSame(stored.base[name], this.base[name]))) return this.restore(typed);
    this.tell("overtaken", () => this.restore(typed));
  }

  restore(typed) {
    this.tell("restored");
    this.show(typed);
  }

  discard() {
    const values = this.state === "restored" ? this.base : {};
    this.tell(null);
    this.show(values);
  }

  show(values) {
    const changed = keptControls(this.form).filter((each) => each.name in values && fill(each, values[each.name]));
    this.isFilling = true;
    for (const control of changed) control.dispatchEvent(new Event("input", { bubbles: true }));
    this.isFilling = false;
    this.save();
  }

  tell(state, restore) {
    this.state = state;
    this.note?.remove();
    if (!state) return;
    this.note = template.content.firstElementChild.cloneNode(true);
    this.note.classList.toggle("wait", state !== "restored");
    for (const part of this.note.querySelectorAll(`[data-when]:not([data-when~=${state}])`)) part.remove();
    this.note.addEventListener("click", ({ target }) => {
      if (!target.value) return;
      target.value === "restore" ? restore() : this.discard();
      this.form.querySelector(TEXT).focus();
    });
    this.form.matches(".stack") ? this.form.prepend(this.note) : this.form.before(this.note);
  }
}

function keptControls(form) {
  return [...form.querySelectorAll(CONTROLS)].filter((control) => control.name && !control.matches(NEVER_KEPT));
}

const only = (object, test) => Object.fromEntries(Object.entries(object).filter((entry) => test(...entry)));
const isEmpty = (object) => !Object.keys(object).length;

// A view that accepts a form redirects, with no error message, to a page that needs a login.
function dropAcceptedDraft() {
  const key = sessionStorage.getItem("sent");
  sessionStorage.removeItem("sent");
  const wasRedirected = performance.getEntriesByType("navigation")[0]?.redirectCount > 0;
  if (key && user && wasRedirected && !document.querySelector("[data-refusal]")) sessionStorage.removeItem(key);
}

if (user && sessionStorage.getItem("user") !== user) {
  sessionStorage.clear();
  sessionStorage.setItem("user", user);
}
dropAcceptedDraft();

const drafts = new Map();
const forms = user ? [...document.querySelectorAll("form[method=post]:not([autocomplete=off])")] : [];
for (const form of forms.filter((each) => keptControls(each).some((control) => control.matches(TEXT)))) {
  const key = ["draft", location.pathname + location.search, form.getAttribute("action"), drafts.size];
  drafts.set(form, new Draft(form, key.join(" ")));
}

document.addEventListener("sending", ({ detail: { form, button } }) => {
  if (form.matches("[data-logs-out]")) return sessionStorage.clear();
  sessionStorage.removeItem("sent");
  const draft = drafts.get(form);
  draft?.save(true);
  if (draft && !button?.matches("[data-keep-draft]")) sessionStorage.setItem("sent", draft.key);
});

document.addEventListener("click", ({ target }) => {
  const draft = drafts.get(target.closest("[data-discard-draft]")?.closest("form"));
  if (draft) sessionStorage.removeItem(draft.key);
});
