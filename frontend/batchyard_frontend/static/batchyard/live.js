// Keeps the elements marked `data-live` current. They are changed in place, node by node, so scroll,
// focus, open details and what the user has entered stay as they are. Give rows an id, and they keep their identity.

import { CONTROLS, fill, isTickable, isTouched, prepare, served } from "./fields.js";
import { mayBeRepeated } from "./sending.js";

const poller = document.getElementById("poller");
const warning = document.getElementById("connection");

function morph(node, fresh) {
  if (node.nodeType !== Node.ELEMENT_NODE) {
    if (node.nodeValue !== fresh.nodeValue && !isSelected(node)) node.nodeValue = fresh.nodeValue;
    return;
  }
  const isControl = node.matches(CONTROLS);
  if (node.matches("[data-keep]") || (isControl && isUsersOwn(node))) return;
  for (const { name } of [...node.attributes]) {
    if (!fresh.hasAttribute(name) && name !== "open") node.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (node.getAttribute(name) !== value && name !== "open") node.setAttribute(name, value);
  }
  morphChildren(node, fresh);
  if (isControl) fill(node, served(node));
}

function isUsersOwn(control) {
  return isTouched(control) || (control.name === "csrfmiddlewaretoken" && mayBeRepeated());
}

// What the user entered in one control must not pass to another that takes its place.
function isSameThing(node, fresh) {
  if (node.nodeName !== fresh.nodeName) return false;
  if (node.nodeType !== Node.ELEMENT_NODE) return true;
  if (node.matches("form")) return node.getAttribute("action") === fresh.getAttribute("action");
  if (!node.matches(CONTROLS)) return true;
  return node.name === fresh.name && node.type === fresh.type && (!isTickable(node) || node.value === fresh.value);
}

function morphChildren(parent, fresh) {
  const wanted = new Set([...fresh.children].map((child) => child.id));
  for (const child of [...parent.children]) if (child.id && !wanted.has(child.id)) child.remove();
  const byId = new Map([...parent.children].map((child) => [child.id, child]));
  let next = parent.firstChild;
  for (const child of [...fresh.childNodes]) {
    const known = child.id ? byId.get(child.id) : !next?.id && next;
    if (known && isSameThing(known, child)) {
      // What stands before it is moved out of the way, since moving a node would take its focus.
      while (next !== known) {
        const passed = next;
        next = next.nextSibling;
        passed.id ? parent.append(passed) : passed.remove();
      }
      next = next.nextSibling;
      morph(known, child);
    } else {
      parent.insertBefore(child, next);
    }
  }
  while (next) {
    const surplus = next;
    next = next.nextSibling;
    surplus.remove();
  }
}

function isSelected(node) {
  const selection = getSelection();
  return !selection.isCollapsed && selection.containsNode(node, true);
}

const userOf = (page) => page.querySelector("main")?.dataset.user;

function take(request) {
  const isLoggedOut = request.responseURL && new URL(request.responseURL).pathname === "/login/";
  const trouble = isLoggedOut
    ? "You are logged out. Reload the page to log in again."
    : { 200: "", 403: "You may no longer see this.", 404: "This no longer exists." }[request.status] ??
      "The server cannot be reached, so this page may be out of date. Trying again…";
  warning.hidden = !trouble;
  warning.textContent = trouble;
  if (!trouble) {
    const page = new DOMParser().parseFromString(request.responseText, "text/html");
    if (userOf(page) !== userOf(document)) return location.reload();
    prepare(page);
    for (const region of document.querySelectorAll("[data-live]")) {
      const fresh = page.getElementById(region.id);
      if (fresh) morph(region, fresh);
    }
    document.dispatchEvent(new Event("live"));
  }
  return !isLoggedOut && ![403, 404].includes(request.status);
}

function pollSoon(milliseconds) {
  setTimeout(() => (document.hidden ? pollSoon(500) : htmx.trigger(poller, "poll")), milliseconds);
}

if (poller && document.querySelector("main [data-live]")) {
  let began;
  poller.addEventListener("htmx:beforeRequest", () => (began = performance.now()));
  poller.addEventListener("htmx:afterRequest", (event) => {
    // A page that is slow to make is asked for less often.
    if (take(event.detail.xhr)) pollSoon(Math.min(15000, Math.max(2000, 10 * (performance.now() - began))));
  });
  pollSoon(1500);
}
