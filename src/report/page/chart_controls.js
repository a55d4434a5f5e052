// Choosing a span of time by a drag or by the sliders, a hit by a click, and a thread in the legend.

const sliders = [controlById("span-from"), controlById("span-to")];

/**
 * @param {number} one A slice, or a fraction of one.
 * @param {number} other
 */
function chooseSpan(one, other) {
  const from = Math.min(Math.round(Math.min(one, other)), wholeSpan[1] - 1);
  const to = Math.max(Math.round(Math.max(one, other)), from + 1);
  update({span: from <= wholeSpan[0] && to >= wholeSpan[1] ? null : [from, to]});
}

/** @param {Partial<View>} change */
function drawChartControls(change) {
  const [first, end] = wholeSpan;
  (view.span ?? wholeSpan).forEach((slice, index) => {
    const slider = sliders[index];
    // With few slices, a step of a slider may leave the span as it is, and must not be undone.
    const isBeingMoved = slider === document.activeElement && Object.keys(change).length === 1;
    if (!isBeingMoved) slider.value = String(+slider.max * (slice - first) / (end - first));
    slider.setAttribute("aria-valuetext", duration(slice * run.sliceNs));
  });
  byId("legend").querySelectorAll("button")
    .forEach((button, thread) => button.setAttribute("aria-pressed", String(view.thread === thread)));
}

function listenToDrags() {
  const leastDragPx = 4;
  const band = byId("chart-drag");
  /** @type {number?} */
  let anchor = null;
  /** @param {PointerEvent} event */
  const xAt = event => event.clientX - canvas.getBoundingClientRect().left;
  canvas.onpointerdown = event => {
    anchor = event.button === 0 ? xAt(event) : null;
  };
  // A drag goes on outside the chart.
  document.onpointermove = event => {
    if (anchor === null) return;
    const [left, right] = [anchor, xAt(event)].map(x => clamp(x, plot.left, plot.right)).sort((one, other) => one - other);
    band.hidden = false;
    Object.assign(band.style, {left: `${left}px`, width: `${right - left}px`});
  };
  document.onpointerup = document.onpointercancel = event => {
    const start = anchor;
    anchor = null;
    band.hidden = true;
    if (start === null || event.type === "pointercancel") return;
    if (Math.abs(xAt(event) - start) < leastDragPx) chooseHitNear(sliceAt(start) * run.sliceNs);
    else chooseSpan(sliceAt(start), sliceAt(xAt(event)));
  };
}

function startChart() {
  listenToDrags();
  sliders.forEach((slider, index) => slider.oninput = () => {
    const ends = [...view.span ?? wholeSpan];
    const moved = wholeSpan[0] + (wholeSpan[1] - wholeSpan[0]) * +slider.value / +slider.max;
    // The slider that is moved pushes the other before it.
    const step = (wholeSpan[1] - wholeSpan[0]) / +slider.max;
    chooseSpan(moved, index === 0 ? clamp(moved + step, ends[1], wholeSpan[1]) : clamp(moved - step, wholeSpan[0], ends[0]));
  });

  const named = run.threads.length > threadColours ? threadColours - 1 : run.threads.length;
  byId("legend").append(...run.threads.slice(0, named).map((name, thread) =>
    chip(() => update({thread: view.thread === thread ? null : thread}), swatch(thread), name)));
  if (named < run.threads.length)
    byId("legend").append(make("span", "quiet", swatch(named), `${grouped(run.threads.length - named)} more`));

  new ResizeObserver(paintChart).observe(canvas);
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", paintChart);
}
