// Keeps the elements marked `data-live` current. They are changed in place, node by node, so scroll,
// focus, ticked boxes and open details stay as they are. Give rows an id, and they keep their identity.

const poller = document.getElementById("poller");
const warning = document.getElementById("connection");
const USERS_OWN = new Set(["open", "checked"]);

function morph(node, fresh) {
  if (node.nodeType !== Node.ELEMENT_NODE) {
    if (node.nodeValue !== fresh.nodeValue && !isSelected(node)) node.nodeValue = fresh.nodeValue;
    return;
  }
  if (node.matches("input, select, textarea, [data-keep]")) return;
  for (const { name } of [...node.attributes]) {
    if (!fresh.hasAttribute(name) && !USERS_OWN.has(name)) node.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (node.getAttribute(name) !== value && !USERS_OWN.has(name)) node.setAttribute(name, value);
  }
  morphChildren(node, fresh);
}

function morphChildren(parent, fresh) {
  const wanted = new Set([...fresh.children].map((child) => child.id));
  for (const child of [...parent.children]) if (child.id && !wanted.has(child.id)) child.remove();
  const byId = new Map([...parent.children].map((child) => [child.id, child]));
  let next = parent.firstChild;
  for (const child of [...fresh.childNodes]) {
    const known = child.id ? byId.get(child.id) : !next?.id && next;
    if (known && known.nodeName === child.nodeName) {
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
