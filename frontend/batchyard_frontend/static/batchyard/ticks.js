// Ticks in a list belong to ids. They are kept for the tab, so they outlast live updates, paging, reloads and Back.
//
//   <form data-ticks="KEY" data-ticks-name="NAME" autocomplete="off">   sends the ids in NAME, with spaces between them
//     <input type="checkbox" name="NAME" value="ID">                    one for each row
//     <input type="checkbox" data-tick-all>                             ticks the rows of this page
//     data-ticks-bar (shown while any is ticked), data-ticks-count, data-ticks-clear
//   <form data-ticks-used="KEY">                                        forgets the ticks when it is sent

const stored = (key) => new Set(sessionStorage.getItem(`ticks:${key}`)?.split(" "));

function store(key, ids) {
  ids.size ? sessionStorage.setItem(`ticks:${key}`, [...ids].join(" ")) : sessionStorage.removeItem(`ticks:${key}`);
}

function manage(form) {
  const { ticks: key, ticksName: name } = form.dataset;
  const boxes = () => [...form.querySelectorAll(`[type=checkbox][name="${name}"]`)];

  function show() {
    const ids = stored(key);
    for (const box of boxes()) box.checked = ids.has(box.value);
    const here = boxes().filter((box) => box.checked).length;
    for (const all of form.querySelectorAll("[data-tick-all]")) {
      all.checked = here > 0 && here === boxes().length;
      all.indeterminate = here > 0 && !all.checked;
    }
    form.querySelector("[data-ticks-bar]").hidden = !ids.size;
    const count = form.querySelector("[data-ticks-count]");
    const text = `${ids.size} selected${ids.size > here ? `, ${ids.size - here} not on this page` : ""}`;
    if (count.textContent !== text) count.textContent = text; // or a screen reader repeats it
  }

  form.addEventListener("change", ({ target }) => {
    const ids = stored(key);
    for (const box of boxes()) {
      if (box === target || target.matches("[data-tick-all]")) target.checked ? ids.add(box.value) : ids.delete(box.value);
    }
    store(key, ids);
    show();
  });
  form.querySelector("[data-ticks-clear]").addEventListener("click", () => {
    store(key, new Set());
    form.reset();
    show();
  });
  form.addEventListener("formdata", ({ formData }) => formData.set(name, [...stored(key)].join(" ")));
  document.addEventListener("live", show);
  show();
}

document.querySelectorAll("[data-ticks]").forEach(manage);
document.addEventListener("sending", ({ detail: { form } }) => {
  if (form.dataset.ticksUsed) store(form.dataset.ticksUsed, new Set());
});
