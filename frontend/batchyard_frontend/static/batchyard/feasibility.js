// Asks the server what would become of the form: after each change, and then every so often.

const TYPING_MILLISECONDS = 500;
const REFRESH_MILLISECONDS = 10_000;
const form = document.getElementById("submission");
const panel = document.getElementById("feasibility");
let timer, began, shown;
let isTyping = false;

function checkIn(milliseconds) {
  clearTimeout(timer);
  timer = setTimeout(() => {
    if (document.hidden) return checkIn(TYPING_MILLISECONDS);
    [isTyping, began] = [false, performance.now()];
    htmx.trigger(panel, "check");
  }, milliseconds);
}

// An error of the page's own about a field that is still empty stays.
function showErrors() {
  for (const control of form.querySelectorAll(".field [name]")) {
    const id = CSS.escape(control.id);
    if (panel.querySelector(`[data-unfilled=${id}]`) && control.dataset.isChecked === undefined) continue;
    const text = panel.querySelector(`[data-field=${id}]`)?.textContent;
    const error = Object.assign(document.createElement("p"), { className: "error", id: `${control.id}_error` });
    document.getElementById(error.id)?.remove();
    if (text) control.after(Object.assign(error, { textContent: text }));
    control.dataset.isChecked = "";
    control.setAttribute("aria-invalid", Boolean(text));
    control.setAttribute("aria-describedby", [...control.parentNode.querySelectorAll("p")].map((each) => each.id).join(" "));
  }
}

form.addEventListener("input", () => {
  isTyping = true;
  panel.classList.add("outdated");
  checkIn(TYPING_MILLISECONDS);
});

panel.addEventListener("htmx:beforeSwap", ({ detail }) => {
  // A check after the login has run out is answered with the login page, which does not belong in here.
  if (new URL(detail.xhr.responseURL).pathname === "/login/") detail.serverResponse = "You are logged out.";
  // An answer that has not changed is left alone, or a screen reader would say it again.
  detail.shouldSwap &&= !isTyping && detail.serverResponse !== shown;
  if (detail.shouldSwap) shown = detail.serverResponse;
});
panel.addEventListener("htmx:afterSwap", () => panel.querySelector(".note") && showErrors());

for (const type of ["htmx:responseError", "htmx:sendError"]) {
  panel.addEventListener(type, () => (panel.textContent = shown = "The server could not check this."));
}
panel.addEventListener("htmx:afterRequest", () => {
  if (isTyping) return;
  panel.classList.remove("outdated");
  // A check that is slow to make is asked for less often.
  if (!panel.querySelector("[data-idle]")) checkIn(Math.max(REFRESH_MILLISECONDS, 10 * (performance.now() - began)));
});

// htmx starts when the document has loaded. A refusal stays until its text is changed.
if (!panel.querySelector("[data-line]")) addEventListener("DOMContentLoaded", () => checkIn(0));
