// Makes Back and reload show what the server says now, and never send a form again.
//
// This is not a module, so that it runs before the page is parsed: people reload a page that is slow to load.

{
  const address = location.href;
  const isFromHere = document.referrer.startsWith(`${location.origin}/`);

  const keepFormsAddress = () => {
    for (const form of document.querySelectorAll("form[method=post]:not([action])")) {
      form.setAttribute("action", address);
    }
  };

  // Replacing the history entry of a POST turns it into a GET. Its address becomes that of the page that had
  // the form, since the form's target may take no GET.
  if ("answersPost" in document.documentElement.dataset && isFromHere && document.referrer !== address) {
    history.replaceState(null, "", document.referrer);
    document.addEventListener("readystatechange", keepFormsAddress);
    addEventListener("submit", keepFormsAddress, { capture: true }); // for a form sent before parsing ends
  } else {
    history.replaceState(history.state, "", address);
  }
}

// A page from the back/forward cache has old rows, a spent form and perhaps another user's login.
addEventListener("pageshow", ({ persisted }) => {
  if (!persisted) return;
  document.body.hidden = true;
  location.reload();
});
