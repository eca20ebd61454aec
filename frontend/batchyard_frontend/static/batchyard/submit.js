const feasibility = document.getElementById("feasibility");

feasibility?.addEventListener("htmx:afterRequest", ({ detail }) => {
  if (detail.failed || detail.error) feasibility.textContent = "The server could not check this.";
});
// A check after the login has run out is answered with the login page, which does not belong in here.
feasibility?.addEventListener("htmx:beforeSwap", ({ detail }) => {
  if (new URL(detail.xhr.responseURL).pathname === "/login/") detail.serverResponse = "You are logged out.";
});
