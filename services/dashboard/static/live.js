// The Live page. Whatever comes from the server is set as text, never as markup.
const page = document.querySelector("[data-events]");
const badge = page.querySelector("[data-show=state]");
const TONES = { running: "running", stopping: "interrupted", stopped: "interrupted", "cut short": "interrupted", finished: "passed" };
let wasRunning = "running" in page.dataset;

function money(dollars) {
  return dollars === null ? "unknown" : `$${dollars.toFixed(dollars > 0 && dollars < 0.1 ? 4 : 2)}`;
}

function show(live) {
  if (wasRunning && !live.running) return location.reload(); // the forms depend on how the night ended
  wasRunning = live.running;
  const state = live.stopping ? "stopping" : live.running ? "running" : live.doing || "idle";
  const over = live.doing ? `Last night: ${live.doing}` : "No night has run yet";
  const texts = {
    state,
    doing: live.stopping ? "Stopping: calls in flight get five seconds to finish" : live.running ? live.doing : over,
    iterations: live.max_iterations ? `${live.iterations} of ${live.max_iterations}` : "–",
    score: live.score?.toFixed(1) ?? "–",
    calls: live.calls + (live.max_calls ? ` of ${live.max_calls}` : ""),
    cost: money(live.cost_usd),
    budget: live.budget === null ? "" : `of ${money(live.budget)}`,
    lines: live.lines.join("\n"),
  };
  const log = page.querySelector(".log");
  const following = log.scrollHeight - log.scrollTop - log.clientHeight < 24;
  for (const place of page.querySelectorAll("[data-show]")) place.textContent = texts[place.dataset.show];
  if (following) log.scrollTop = log.scrollHeight;
  for (const part of page.querySelectorAll("[data-while]")) {
    part.hidden = part.dataset.while !== (live.running ? state : "idle");
  }
  badge.className = `badge ${TONES[state] ?? (live.doing ? "failed" : "")}`;
  const shares = [live.iterations / live.max_iterations, live.cost_usd / live.budget, live.calls / live.max_calls];
  page.querySelector("progress").value = Math.max(0, ...shares.filter(Number.isFinite));
}

// A browser opens six connections to a server at most, so a hidden tab gives its one back.
let source;
function follow() {
  source?.close();
  if (document.hidden) return;
  source = new EventSource(page.dataset.events);
  source.onmessage = (event) => show(JSON.parse(event.data));
  source.onerror = () => Object.assign(badge, { textContent: "disconnected", className: "badge error" });
}
document.addEventListener("visibilitychange", follow);
follow();
