// Brings the chosen step of a flow's graph into view, and lets the arrow keys move between steps.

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

if (graph) {
  const chosen = graph.querySelector("[aria-current]");
  const [box, frame] = [centreOf(chosen), centreOf(graph)];
  graph.scrollBy(box.x - frame.x, box.y - frame.y);
  if (new URLSearchParams(location.search).has("step") && !location.hash) {
    chosen.focus({ preventScroll: true });
    document.getElementById("step-facts").scrollIntoView({ block: "nearest" });
  }
  graph.addEventListener("keydown", (event) => {
    if (!(event.key in DIRECTIONS) || event.altKey || !event.target.matches(".box")) return;
    event.preventDefault();
    nearest(event.target, DIRECTIONS[event.key])?.focus();
  });
}
