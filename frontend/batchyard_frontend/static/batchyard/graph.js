// Keeps the chosen step of a flow's graph in view, and lets the arrow keys move between steps.

const graph = document.getElementById("graph");
const DIRECTIONS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };

function centreOf(element) {
  const { x, y, width, height } = element.getBoundingClientRect();
  return { x: x + width / 2, y: y + height / 2 };
}

function nearest(from, [right, down]) {
  const start = centreOf(from);
  let best, least = Infinity;
  for (const box of graph.querySelectorAll(".box")) {
    const { x, y } = centreOf(box);
    const ahead = (x - start.x) * right + (y - start.y) * down;
    const aside = Math.abs((x - start.x) * down + (y - start.y) * right);
    if (ahead > 10 && ahead + 2 * aside < least) [best, least] = [box, ahead + 2 * aside];
  }
  return best;
}

// Where this script last left the graph. Any other position is the user's doing.
let placed;
const position = () => `${graph.scrollLeft} ${graph.scrollTop}`;

function showChosen() {
  const [box, frame] = [centreOf(graph.querySelector("[aria-current]")), centreOf(graph)];
  graph.scrollBy(box.x - frame.x, box.y - frame.y);
  placed = position();
}

// The server chooses the step at work unless a request names one. So once the user pans, zooms or moves
// the focus into the graph, each refresh names the step that was chosen then.
function follow() {
  let kept = null;
  const keep = () => (kept ??= graph.dataset.step);
  graph.addEventListener("scroll", () => position() !== placed && keep());
  graph.addEventListener("focusin", keep);
  visualViewport.addEventListener("resize", () => visualViewport.scale > 1 && keep());
  document.getElementById("poller").addEventListener("htmx:configRequest", ({ detail }) => {
    if (kept) detail.parameters.step = kept;
  });
  document.addEventListener("live", () => kept || showChosen());
}

if (graph) {
  const isChosenByUser = new URLSearchParams(location.search).has("step");
  showChosen();
  if (!isChosenByUser) follow();
  if (isChosenByUser && !location.hash) {
    graph.querySelector("[aria-current]").focus({ preventScroll: true });
    document.getElementById("step-facts").scrollIntoView({ block: "nearest" });
  }
  graph.addEventListener("keydown", (event) => {
    if (!(event.key in DIRECTIONS) || event.altKey || !event.target.matches(".box")) return;
    event.preventDefault();
    nearest(event.target, DIRECTIONS[event.key])?.focus();
  });
}
