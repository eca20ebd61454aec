// Small behaviours that any page can ask for with an attribute.

// A form with `data-filter` is sent when one of its choices changes.
document.addEventListener("change", ({ target }) => {
  if (target.form?.matches("[data-filter]") && target.matches("select, [type=checkbox], [type=date]")) {
    target.form.requestSubmit();
  }
});

document.addEventListener("click", async ({ target }) => {
  if (target.closest("[data-switch-theme]")) {
    const root = document.documentElement;
    const isDark = root.dataset.theme ? root.dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
    localStorage.theme = root.dataset.theme = isDark ? "light" : "dark";
  }
  // `data-copy` names the element whose text a button copies.
  if (target.dataset.copy) {
    const source = document.getElementById(target.dataset.copy);
    getSelection().selectAllChildren(source);
    await navigator.clipboard?.writeText(source.textContent).then(() => (target.textContent = "Copied"), () => {});
  }
});

document.addEventListener("keydown", (event) => {
  const search = document.querySelector("[type=search]");
  if (event.key === "/" && search && !event.target.matches("input, textarea, select")) {
    event.preventDefault();
    search.focus();
  }
});

document.querySelector("[aria-invalid=true]")?.focus();
