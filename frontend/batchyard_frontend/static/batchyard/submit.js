// Keeps typed work while the user moves between the tabs.
//
// Drafts are kept by address, so a tab leads back to the address at which it was left. The YAML tab shows the
// form as YAML, unless it has work of its own.

import { CONTROLS, isTouched } from "./fields.js";

const form = document.getElementById("submission");
const tabs = [...document.querySelectorAll("#ways a")];
const current = tabs.find((tab) => tab.matches("[aria-current]"));
const keyOf = (tab) => `submit tab ${tab.dataset.way}`;
const leftAt = (tab) => JSON.parse(sessionStorage.getItem(keyOf(tab)));

function hasWork() {
  const query = new URLSearchParams(location.search);
  const isOpened = ["clone", "template", "schedule"].some((name) => query.has(name));
  const controls = [...form.querySelectorAll(CONTROLS)].filter((control) => control.name);
  return isOpened || "answersPost" in document.documentElement.dataset || controls.some(isTouched);
}

function leave() {
  sessionStorage.setItem(keyOf(current), JSON.stringify({ address: location.href, hasWork: hasWork() }));
}

sessionStorage.removeItem(keyOf(current));
form?.elements.as_yaml?.addEventListener("click", leave);
for (const tab of tabs.filter((each) => each !== current)) {
  tab.href = leftAt(tab)?.address ?? tab.href;
  tab.addEventListener("click", (event) => {
    if (!form) return;
    leave();
    if (tab.dataset.way === "yaml" && form.elements.as_yaml && hasWork() && !leftAt(tab)?.hasWork) {
      event.preventDefault();
      form.requestSubmit(form.elements.as_yaml);
    }
  });
}
