// Follows a job's log. Lines are only ever added as text.

const MOST_LINES = 5000;
const ESCAPES = /\x1b\[[0-9;?]*[A-Za-z]/g;
const [log, search, state] = ["log", "log-search", "log-state"].map((id) => document.getElementById(id));
let following = null;
let progress = "Loading…";
let isCut = false;

function report() {
  const matches = search.value && log.querySelectorAll("div:not([hidden])").length;
  const found = search.value && `${matches} of ${log.childElementCount} lines match`;
  state.textContent = [found, progress, isCut && `the last ${MOST_LINES} lines are shown`].filter(Boolean).join(" · ");
}

function filter(line) {
  line.hidden = !line.textContent.toLowerCase().includes(search.value.toLowerCase());
}

function add(text, open) {
  const isAtEnd = log.scrollHeight - log.scrollTop - log.clientHeight < 30;
  const pieces = text.split("\n");
  pieces.forEach((piece, number) => {
    const isLast = number === pieces.length - 1;
    if (isLast && !piece) return;
    open ??= { line: log.appendChild(document.createElement("div")), text: "" };
    // A progress bar writes over its line, as it would in a terminal.
    open.text = (open.text + piece).replace(/^.*\r(?=[^\r])/s, "");
    open.line.textContent = open.text.replace(ESCAPES, "") || " ";
    filter(open.line);
    if (!isLast) open = null;
  });
  for (; log.childElementCount >= MOST_LINES; isCut = true) log.firstElementChild.remove();
  if (isAtEnd) log.scrollTop = log.scrollHeight;
  return open;
}

async function follow() {
  const { signal } = (following = new AbortController());
  try {
    const answer = await fetch(`${log.dataset.source}&follow=true&tail=${MOST_LINES}`, { signal });
    if (!answer.ok) {
      progress = `The log cannot be read: ${(await answer.json()).detail}`;
    } else {
      log.replaceChildren();
      progress = "Waiting for output…";
      const reader = answer.body.pipeThrough(new TextDecoderStream()).getReader();
      for (let open = null, piece; report(), !(piece = await reader.read()).done; progress = "Following") {
        open = add(piece.value, open);
      }
      progress = log.childElementCount ? "End of the log" : "There is no output";
    }
    following = null;
  } catch {
    if (signal.aborted) return;
    progress = "The connection was lost. Trying again…";
    setTimeout(() => signal.aborted || follow(), 3000);
  }
  report();
}

search.addEventListener("input", () => {
  [...log.children].forEach(filter);
  report();
});

// A browser allows only a few connections to one server, so a tab that stays hidden gives its own up.
let pause;
document.addEventListener("visibilitychange", () => {
  clearTimeout(pause);
  if (document.hidden) pause = setTimeout(() => following?.abort(), 5000);
  else if (following?.signal.aborted) follow();
});

follow();
