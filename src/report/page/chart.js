// The value over time, by thread, above a strip that shows how many hits came when.

const canvas = /** @type {HTMLCanvasElement} */ (byId("chart"));
const pen = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));
const plot = {left: 0, right: 0, top: 8, bottom: 0, stripTop: 0, stripBottom: 0};
const sliderSteps = 200;

/** @typedef {{thread: number, cell: Cell}} Point */

/** @param {string} variable */
function colour(variable) {
  return getComputedStyle(document.documentElement).getPropertyValue(variable);
}

/** @param {number} slice */
function xOf(slice) {
  const [from, to] = filter.span ?? wholeSpan;
  return plot.left + (plot.right - plot.left) * (slice - from) / (to - from);
}

/** @param {number} x */
function sliceAt(x) {
  const [from, to] = filter.span ?? wholeSpan;
  return from + (to - from) * Math.min(Math.max((x - plot.left) / (plot.right - plot.left), 0), 1);
}

/**
 * Round numbers from `low` to `high`.
 * @param {number} low
 * @param {number} high
 * @param {number} least The least step.
 */
function ticks(low, high, least) {
  const rough = Math.max((high - low) / 5, least);
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = power * ([1, 2, 5].find(factor => factor * power >= rough) ?? 10);
  const values = [0, 1, 2, 3, 4, 5].map(index => (Math.ceil(low / step) + index) * step).filter(value => value <= high);
  return {step, values: values.length ? values : [low]};
}

/** @param {number} value */
function valueLabel(value) {
  const isPointer = run.watches[+controlById("chart-watch").value].type.includes("*");
  if (isPointer && value >= 0) return `0x${Math.round(value).toString(16)}`;
  if (Math.abs(value) >= 1e15) return value.toExponential(4);
  return Number.isInteger(value) ? grouped(value + 0) : String(+value.toPrecision(8));
}

/**
 * Also fixes `plot.left`, to fit the labels.
 * @param {Point[]} points In order of time.
 */
function drawValues(points) {
  let low = Infinity;
  let high = -Infinity;
  for (const {cell} of points) {
    low = Math.min(low, cell[2] ?? low);
    high = Math.max(high, cell[3] ?? high);
  }
  /** @param {number?} value */
  const yOf = value => plot.bottom - (plot.bottom - plot.top) * (high > low ? ((value ?? low) - low) / (high - low) : 0.5);
  const least = points.every(({cell}) => Number.isInteger(cell[2])) ? 1 : 0;
  const marks = high > low ? ticks(low, high, least).values : [low];
  plot.left = 14 + Math.max(28, ...marks.map(value => pen.measureText(valueLabel(value)).width));
  pen.textAlign = "right";
  for (const value of marks) {
    pen.fillStyle = colour("--quiet");
    pen.fillText(valueLabel(value), plot.left - 10, yOf(value));
    pen.fillStyle = colour("--line");
    pen.fillRect(plot.left, Math.round(yOf(value)), plot.right - plot.left, 1);
  }

  const isSparse = points.length <= 400 && points.every(({cell}) => cell[1] === 1);
  if (isSparse) {
    pen.strokeStyle = colour("--thread-7");
    pen.beginPath();
    points.forEach(({cell}, index) => {
      if (index > 0) pen.lineTo(xOf(cell[0] + 0.5), yOf(points[index - 1].cell[2]));
      pen.lineTo(xOf(cell[0] + 0.5), yOf(cell[2]));
    });
    pen.stroke();
  }
  const colours = run.threads.slice(0, 8).map((_, thread) => colour(threadColour(thread)));
  const size = points.length <= 400 ? 6 : 2;
  for (const {thread, cell} of points) {
    pen.fillStyle = colours[Math.min(thread, 7)];
    pen.fillRect(xOf(cell[0] + 0.5) - size / 2, yOf(cell[3]) - size / 2, size, yOf(cell[2]) - yOf(cell[3]) + size);
  }
}

/** @param {Point[]} points */
function drawStrip(points) {
  const [from, to] = filter.span ?? wholeSpan;
  const slicesInBar = Math.ceil((to - from) / 120);
  const bars = Array(Math.ceil((to - from) / slicesInBar)).fill(0);
  for (const {cell} of points) bars[Math.floor((cell[0] - from) / slicesInBar)] += cell[1];
  const tallest = Math.max(...bars);
  pen.fillStyle = colour("--thread-7");
  bars.forEach((count, index) => {
    const height = count && Math.max(2, (plot.stripBottom - plot.stripTop) * count / tallest);
    const left = xOf(from + index * slicesInBar);
    const right = xOf(Math.min(from + (index + 1) * slicesInBar, to));
    pen.fillRect(left, plot.stripBottom - height, Math.max(right - left - 1, 1), height);
  });

  pen.fillStyle = colour("--quiet");
  pen.textAlign = "right";
  pen.fillText("hits", plot.left - 10, (plot.stripTop + plot.stripBottom) / 2);
  pen.textAlign = "center";
  const {step, values} = ticks(from * run.sliceNs, to * run.sliceNs, 1);
  for (const time of values) pen.fillText(duration(time, step), xOf(time / run.sliceNs), plot.stripBottom + 12);
}

/** Lost hits, changes with no hit, changes of blocks, and crashes. */
function drawEvents() {
  for (const {kind, time} of run.events) {
    if (time === null || !inSpan(time / run.sliceNs)) continue;
    pen.fillStyle = colour(kind === "unseen" || kind === "block" ? "--warn" : "--bad");
    pen.fillRect(Math.min(Math.max(xOf(time / run.sliceNs), plot.left), plot.right), plot.top, 1.5, plot.stripBottom - plot.top);
  }
}

function drawChart() {
  if (run.series.length === 0) return;
  const {clientWidth: width, clientHeight: height} = canvas;
  Object.assign(canvas, {width: width * devicePixelRatio, height: height * devicePixelRatio});
  Object.assign(plot, {left: 42, right: width - 24, bottom: height - 56, stripTop: height - 44, stripBottom: height - 22});
  pen.scale(devicePixelRatio, devicePixelRatio);
  pen.font = "11px system-ui, sans-serif";
  pen.textBaseline = "middle";

  const points = run.series
    .filter(series => series.watch === +controlById("chart-watch").value && passes(series))
    .flatMap(({thread, cells}) => cells.filter(cell => inSpan(cell[0])).map(cell => ({thread, cell})));
  const numeric = points.filter(({cell}) => cell[2] !== null).sort((one, other) => one.cell[0] - other.cell[0]);
  if (numeric.length > 0) drawValues(numeric);
  drawStrip(points);
  drawEvents();
  byId("chart-note").textContent = numeric.length > 0 ? "Drag to choose a span of time" : "No numbers to plot";
}

function drawChartControls() {
  const [first, end] = wholeSpan;
  (filter.span ?? wholeSpan).forEach((slice, index) => {
    const slider = controlById(index === 0 ? "span-from" : "span-to");
    if (slider !== document.activeElement || filter.span === null) slider.value = String(sliderSteps * (slice - first) / (end - first));
    slider.setAttribute("aria-valuetext", duration(slice * run.sliceNs));
  });
  const chips = run.threads.slice(0, 8).map((name, thread) => {
    const button = chip(() => changeFilter({thread: filter.thread === thread ? null : thread}), swatch(thread), name);
    button.setAttribute("aria-pressed", String(filter.thread === thread));
    return button;
  });
  const rest = run.threads.length - chips.length;
  refill(byId("legend"), rest > 0 ? [...chips, make("span", "quiet", `and ${grouped(rest)} more, in grey`)] : chips);
}

/**
 * @param {number} one
 * @param {number} other
 */
function chooseSpan(one, other) {
  const from = Math.min(Math.floor(Math.min(one, other)), wholeSpan[1] - 1);
  const to = Math.max(Math.ceil(Math.max(one, other)), from + 1);
  changeFilter({span: from <= wholeSpan[0] && to >= wholeSpan[1] ? null : [from, to]});
}

function listenToChart() {
  /** @type {number?} */
  let anchor = null;
  canvas.onpointerdown = event => {
    anchor = event.offsetX;
    canvas.setPointerCapture(event.pointerId);
  };
  canvas.onpointermove = event => {
    if (anchor === null) return;
    drawChart();
    pen.globalAlpha = 0.2;
    pen.fillStyle = colour("--accent");
    pen.fillRect(anchor, plot.top, event.offsetX - anchor, plot.stripBottom - plot.top);
  };
  canvas.onpointerup = canvas.onpointercancel = event => {
    if (anchor !== null && event.type === "pointerup" && Math.abs(event.offsetX - anchor) > 3)
      chooseSpan(sliceAt(anchor), sliceAt(event.offsetX));
    else
      drawChart();
    anchor = null;
  };

  /** @param {string} id */
  const sliceOf = id => wholeSpan[0] + (wholeSpan[1] - wholeSpan[0]) * +controlById(id).value / sliderSteps;
  byId("span").oninput = () => chooseSpan(sliceOf("span-from"), sliceOf("span-to"));
  byId("chart-watch").onchange = drawChart;
  addEventListener("resize", drawChart);
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", drawChart);
}
