// Follows a job's logs, each in a pane of its own. Lines are only ever added as text.

const ESCAPES = /\x1b\[[0-9;?]*[A-Za-z]/g;
const [area, search, state, pickers] = ["log", "log-search", "log-state", "log-choice"].map((id) => document.getElementById(id));
const MOST_LINES = Number(area.dataset.lines); // in each pane
const panes = new Map();
let following = null;
let placementsAtEnd = null; // how often the job had been placed when its logs ended
let progress = "Loading…";

const element = (tag, properties) => Object.assign(document.createElement(tag), properties);

// One container of one replica, through its attempts.
class Pane {
  attempts = new Map(); // the element that holds each one's lines
  open = new Map(); // each one's unfinished line
  heading = element("h2");
  text = element("pre", { tabIndex: 0, role: "group" });
  lines = this.text.getElementsByTagName("div");
  section = element("section");
  isCut = false;

  constructor(label) {
    this.heading.textContent = label;
    this.text.ariaLabel = `Log of ${label}`;
    this.section.append(this.text);
  }

  get isAtEnd() {
    return this.text.scrollHeight - this.text.scrollTop - this.text.clientHeight < 30;
  }

  // A new connection sends an attempt's log from its start again.
  begin(attempt) {
    if (!this.attempts.has(attempt)) {
      const block = element("span");
      if (attempt > 1 || this.attempts.size) this.text.append(element("h3", { textContent: `Attempt ${attempt}` }));
      if (this.attempts.size === 1 && this.attempts.has(1)) this.text.prepend(element("h3", { textContent: "Attempt 1" }));
      this.attempts.set(attempt, this.text.appendChild(block));
    }
    this.attempts.get(attempt).replaceChildren();
    this.open.delete(attempt);
  }

  add(attempt, text) {
    const pieces = text.split("\n");
    pieces.forEach((piece, number) => {
      const isLast = number === pieces.length - 1;
      if (isLast && !piece) return;
      const open = this.open.get(attempt) ?? { line: this.attempts.get(attempt).appendChild(element("div")), text: "" };
      // A progress bar writes over its line, as it would in a terminal.
      open.text = (open.text + piece).replace(/^.*\r(?=[^\r])/s, "");
      open.line.textContent = open.text.replace(ESCAPES, "").replaceAll("\r", "") || " ";
      filter(open.line);
      isLast ? this.open.set(attempt, open) : this.open.delete(attempt);
    });
    const excess = this.lines.length - MOST_LINES;
    this.isCut ||= excess >= 0;
    if (excess > 0) for (const line of [...this.lines].slice(0, excess)) line.remove();
  }
}

function paneOf(label) {
  if (!panes.has(label)) {
    const next = [...panes.keys()].filter((each) => inOrder(each, label) > 0).sort(inOrder)[0];
    const wereAtEnd = [...panes.values()].filter((pane) => pane.isAtEnd);
    panes.set(label, new Pane(label));
    area.insertBefore(panes.get(label).section, panes.get(next)?.section ?? null);
    if (panes.size > 1 || "several" in area.dataset) panes.forEach((pane) => pane.section.prepend(pane.heading));
    wereAtEnd.forEach(scrollToEnd); // they have less room now
  }
  return panes.get(label);
}

const inOrder = new Intl.Collator("en", { numeric: true }).compare;
const scrollToEnd = (pane) => (pane.text.scrollTop = pane.text.scrollHeight);
const allLines = () => [...area.getElementsByTagName("div")];

function filter(line) {
  line.hidden = !line.textContent.toLowerCase().includes(search.value.toLowerCase());
}

function report() {
  const found = search.value && `${allLines().filter((line) => !line.hidden).length} of ${allLines().length} lines match`;
  const isCut = [...panes.values()].some((pane) => pane.isCut);
  const cut = isCut && `the last ${MOST_LINES.toLocaleString("en")} lines${panes.size > 1 ? " of each" : ""} are shown`;
  state.textContent = [found, progress, cut].filter(Boolean).join(" · ");
}

async function* records(body) {
  const reader = body.pipeThrough(new TextDecoderStream()).getReader();
  for (let rest = "", chunk; !(chunk = await reader.read()).done; ) {
    const lines = (rest + chunk.value).split("\n");
    rest = lines.pop();
    yield* lines.map((line) => JSON.parse(line));
  }
}

async function read(body) {
  const begun = new Set();
  for await (const { log, attempt, text, placements } of records(body)) {
    if (!log) return placements;
    const pane = paneOf(log);
    const wasAtEnd = pane.isAtEnd;
    if (!begun.has(`${attempt} ${log}`)) pane.begin(attempt);
    begun.add(`${attempt} ${log}`);
    pane.add(attempt, text);
    if (wasAtEnd) scrollToEnd(pane);
    if (text) progress = "Following";
    report();
  }
  throw new Error("the stream broke off");
}

async function follow() {
  const { signal } = (following = new AbortController());
  placementsAtEnd = null;
  try {
    const answer = await fetch(area.dataset.source, { signal });
    if (answer.redirected) {
      progress = "Log in again to follow the log";
    } else if (answer.ok) {
      progress = "Waiting for output…";
      report();
      placementsAtEnd = await read(answer.body);
      progress = area.querySelector("div") ? "End of the log" : "There is no output";
    } else {
      progress = `The log cannot be read: ${(await answer.json()).detail}`;
      if (answer.status === 429) return followSoon(signal);
    }
    following = null;
  } catch {
    if (signal.aborted) return;
    progress = "The connection was lost. Trying again…";
    followSoon(signal);
  } finally {
    report();
  }
}

function followSoon(signal) {
  setTimeout(() => signal.aborted || follow(), 3000);
}

search.addEventListener("input", () => {
  allLines().forEach(filter);
  report();
});

// The stream ends when the job is suspended, and starts again once the page sees that it has been resumed.
document.addEventListener("live", () => {
  if (placementsAtEnd === null) return;
  if ("mayGrow" in pickers.dataset || Number(pickers.dataset.placements) > placementsAtEnd) follow();
});

// A browser allows only a few connections to one server, so a page that is left or stays hidden gives its own up.
let pause;
document.addEventListener("visibilitychange", () => {
  clearTimeout(pause);
  if (document.hidden) pause = setTimeout(() => following?.abort(), 5000);
  else if (following?.signal.aborted) follow();
});
addEventListener("pagehide", () => following?.abort());

follow();
