// The start: which kind of page it is, and what follows a change of the view.

/** @param {Partial<View>} change */
function drawPanels(change) {
  const keys = Object.keys(change);
  if (keys.length === 1 && keys[0] === "hit") return drawChosenHit();
  const selected = select();
  drawFilterBar(selected);
  drawFlame(selected, change);
  drawWriters(selected);
  if (!isTimed) return;
  drawChart(selected);
  drawChartControls(change);
  drawHits(selected);
}

function startPanels() {
  drawHeaderOfWatches();
  byId("panels").classList.toggle("untimed", !isTimed);
  const largest = run.listed.reduce((most, hit) => Math.max(most, hit.number), run.hits);
  byId("panels").style.setProperty("--digits", `${Math.max(grouped(largest).length, "count".length) + 0.2}ch`);
  startFilterBar();
  startFlame();
  startWriters();
  if (isTimed) {
    startChart();
    startHits();
  }
  viewListeners.push(drawPanels);
  // What the first view does not need is built once that is on the screen, and not at the click that needs it.
  requestAnimationFrame(() => setTimeout(() => {
    flameTree(!view.everyFrame);
    namingFrames("caller");
  }));
}

function start() {
  const hasPanels = !run.hunt && !run.why;
  if (run.hunt) drawHunt(run.hunt);
  else if (run.why) drawChain(run.why);
  else startPanels();
  if (!hasPanels) byId("bar").replaceChildren(byId("every-frame-label"));

  // The nodes of the flame graph are other ones with every frame.
  byId("every-frame").onchange = () => update({everyFrame: controlById("every-frame").checked, frame: 0});
  viewListeners.push(change => {
    if (!("everyFrame" in change)) return;
    controlById("every-frame").checked = view.everyFrame;
    redrawStacks(byId(hasPanels ? "notices" : "panels"));
  });

  const bar = byId("bar");
  new ResizeObserver(() => document.documentElement.style.setProperty("--bar", `${bar.offsetHeight}px`)).observe(bar);
  document.addEventListener("focusin", ({target}) => {
    if (target instanceof Element && target.matches(":focus-visible")) keepInWindow(target);
  });
  followAddress();
}

start();
