// Sends forms: asks first where a button says so, and ignores a second click.

const BUSY_MILLISECONDS = 10_000; // a page that is still here by then was stopped, or got a download
const RETRY_MILLISECONDS = 60_000;
const dialog = document.getElementById("confirm");
let sentAt = -Infinity;
let busyTimer, asked;

// The server knows a repeat by the form's CSRF token, so the token must not change while a repeat is likely.
export const mayBeRepeated = () => performance.now() - sentAt < RETRY_MILLISECONDS;

const isBusy = () => document.body.hasAttribute("data-busy");
const stopBeingBusy = () => document.body.removeAttribute("data-busy");

function beBusy(afterwards) {
  document.body.setAttribute("data-busy", "");
  clearTimeout(busyTimer);
  busyTimer = setTimeout(() => (stopBeingBusy(), afterwards?.()), BUSY_MILLISECONDS);
}

function noteSending(form, button) {
  sentAt = performance.now();
  beBusy();
  document.dispatchEvent(new CustomEvent("sending", { detail: { form, button } }));
}

// A live update may change or remove the form while the question is open, so a copy of it is what is sent.
function ask(form, button) {
  const copy = Object.assign(document.createElement("form"), { method: "post", hidden: true });
  copy.setAttribute("action", button.getAttribute("formaction") ?? form.getAttribute("action") ?? "");
  const fields = new FormData(form, button);
  if ("seen" in button.dataset) fields.set("seen", button.dataset.seen);
  for (const [name, value] of fields) {
    copy.append(Object.assign(document.createElement("input"), { type: "hidden", name, value }));
  }
  asked = { form, button, copy };
  document.getElementById("question").textContent = button.dataset.confirm;
  dialog.showModal();
}

dialog?.addEventListener("submit", ({ submitter }) => {
  if (submitter?.value !== "yes") return;
  noteSending(asked.form, asked.button);
  HTMLFormElement.prototype.submit.call(document.body.appendChild(asked.copy));
});

// This listens on the window, so that a page's own listeners have had their turn.
addEventListener("submit", (event) => {
  const { target: form, submitter: button } = event;
  if (event.defaultPrevented) return;
  const method = button?.getAttribute("formmethod") ?? form.getAttribute("method");
  if (method?.toLowerCase() !== "post") {
    // Until the filtered page arrives, a command would act on rows that the filter no longer describes.
    if (form.matches("[data-filter]") && !button?.matches("[name], [formaction]")) beBusy(() => form.reset());
  } else if (isBusy()) {
    event.preventDefault();
  } else if (button?.dataset.confirm) {
    event.preventDefault();
    ask(form, button);
  } else {
    const seen = button?.dataset.seen;
    if (seen !== undefined) {
      form.addEventListener("formdata", ({ formData }) => formData.set("seen", seen), { once: true });
    }
    noteSending(form, button);
  }
});

// The second half of a double click lands on whatever the first has put there: the dialog's Confirm, a link
// under the dialog, or a button of the next page, whose form the server takes for a new one.
addEventListener("click", (event) => {
  const sends = event.target.closest(":is([method=post], [method=dialog]) button:not([type=button])");
  if (event.detail > 1 && (sends || isBusy())) event.preventDefault();
});
window.navigation?.addEventListener("navigateerror", stopBeingBusy);
