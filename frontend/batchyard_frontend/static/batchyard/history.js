// Makes Back and reload show what the server says now, and never send a form again.

import { prepare } from "./fields.js";

// Replacing the history entry of a POST turns it into a GET. Its address becomes that of the page that had the
// form, since the form's target may take no GET.
const isFromHere = document.referrer.startsWith(`${location.origin}/`);
if ("answersPost" in document.body.dataset && isFromHere && document.referrer !== location.href) {
  for (const form of document.querySelectorAll("form[method=post]:not([action])")) {
    form.setAttribute("action", location.href);
  }
  history.replaceState(null, "", document.referrer);
} else {
  history.replaceState(history.state, "", location.href);
}

prepare(document);

// A page from the back/forward cache has old rows, a spent form and perhaps another user's login.
addEventListener("pageshow", ({ persisted }) => {
  if (!persisted) return;
  document.body.hidden = true;
  location.reload();
});
