// The value over time, with a lane for each watch and a colour for each thread, above a strip that shows how many hits
// came when. Hits are first gathered into columns, so the drawing takes no longer for a longer run.

/**
 * @typedef {{column: number, colour: number, low: number, high: number}} Mark The values of one colour in one column.
 * @typedef {{watch: Watch, marks: Mark[]}} Lane The marks are in order of time.
 * @typedef {{positionOf: (value: number) => number, labels: [value: number, text: string][]}} Scale Positions are from 0 to 1.
 */

const canvas = /** @type {HTMLCanvasElement} */ (byId("chart"));
const pen = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));
const plot = {left: 0, right: 0, bottom: 0, stripTop: 0, stripBottom: 0};
const mostLanes = 4;
const mostColumns = 600;
const mostBars = 120;

/** What `gatherChart` has made of the selected hits. */
const chart = {
  /** @type {Lane[]} */
  lanes: [],
  columns: 1,
  /** Counts of hits. */
  bars: new Float64Array(),
  slicesInBar: 1,
};

/** @param {string} variable */
function colour(variable) {
  return getComputedStyle(document.documentElement).getPropertyValue(variable);
}

/** @param {number} slice */
function xOf(slice) {
  const [from, to] = view.span ?? wholeSpan;
  return plot.left + (plot.right - plot.left) * (slice - from) / (to - from);
}

/** @param {number} x */
function sliceAt(x) {
  const [from, to] = view.span ?? wholeSpan;
  return from + (to - from) * clamp((x - plot.left) / (plot.right - plot.left), 0, 1);
}

/**
 * @param {Float64Array} lows By column, and within that by colour.
 * @param {Float64Array} highs
 */
function marksOf(lows, highs) {
  /** @type {Mark[]} */
  const marks = [];
  for (let place = 0; place < lows.length; ++place) {
    if (lows[place] === Infinity) continue;
    marks.push({column: Math.floor(place / threadColours), colour: place % threadColours, low: lows[place], high: highs[place]});
  }
  return marks;
}

/**
 * Adds the hits of one watch to `chart.bars`, and returns its lane.
 * @param {number} watch
 * @param {Tally[]} tallies
 * @returns {Lane}
 */
function gatherLane(watch, tallies) {
  const [from, to] = view.span ?? wholeSpan;
  const {columns, bars, slicesInBar} = chart;
  const lows = new Float64Array(columns * threadColours).fill(Infinity);
  const highs = new Float64Array(columns * threadColours).fill(-Infinity);
  const {slices, counts, starts, lows: cellLows, highs: cellHighs} = cells;
  for (const {series = 0, thread = 0} of tallies) {
    const ink = colourOfThread(thread);
    for (let cell = starts[series]; cell < starts[series + 1]; ++cell) {
      if (slices[cell] < from || slices[cell] >= to) continue;
      bars[Math.floor((slices[cell] - from) / slicesInBar)] += counts[cell];
      const place = Math.floor((slices[cell] - from) * columns / (to - from)) * threadColours + ink;
      if (cellLows[cell] < lows[place]) lows[place] = cellLows[cell];
      if (cellHighs[cell] > highs[place]) highs[place] = cellHighs[cell];
    }
  }
  return {watch: run.watches[watch], marks: marksOf(lows, highs)};
}

/** @param {Selected} selected */
function gatherChart({tallies, total}) {
  const [from, to] = view.span ?? wholeSpan;
  chart.columns = Math.min(to - from, mostColumns);
  chart.slicesInBar = Math.ceil((to - from) / mostBars);
  chart.bars = new Float64Array(Math.ceil((to - from) / chart.slicesInBar));
  const ofWatches = run.watches.map(() => /** @type {Tally[]} */ ([]));
  for (const tally of tallies) ofWatches[tally.watch].push(tally);
  const lanes = ofWatches.flatMap((own, watch) => own.length > 0 ? gatherLane(watch, own) : [])
    .filter(lane => lane.marks.length > 0);
  chart.lanes = lanes.slice(0, mostLanes);
  byId("chart-note").textContent = total === 0 ? "" : lanes.length === 0 ? "No numbers to plot" :
    lanes.length > mostLanes ? `${mostLanes} of ${lanes.length} watches; choose a watch to see another` :
    "Drag to choose a span, or click to choose a hit";
}

/**
 * At most `count` + 1 round numbers from `low` to `high`.
 * @param {number} low
 * @param {number} high
 * @param {number} count
 * @param {number} least The least step.
 */
function ticks(low, high, count, least) {
  const rough = Math.max((high - low) / count, least);
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = power * ([1, 2, 5].find(factor => factor * power >= rough) ?? 10);
  const values = Array.from({length: count + 1}, (_, index) => (Math.ceil(low / step) + index) * step)
    .filter(value => value <= high);
  return {step, values: values.length > 1 ? values : [low, high]};
}

/**
 * @param {Watch} watch
 * @param {number} value
 */
function valueLabel(watch, value) {
  if (watch.type.includes("*") && value >= 0) return `0x${Math.round(value).toString(16)}`;
  if (Math.abs(value) >= 1e15) return value.toExponential(4);
  return Number.isInteger(value) ? grouped(value + 0) : String(+value.toPrecision(8));
}

/**
 * The values of an enumeration are evenly spaced, and have their names.
 * @param {Lane} lane
 * @param {number} mostLabels
 * @returns {Scale}
 */
function scaleOf({watch, marks}, mostLabels) {
  const seen = marks.flatMap(mark => [mark.low, mark.high]);
  const [low, high] = [Math.min(...seen), Math.max(...seen)];
  const names = new Map(watch.valueNames.filter(([value]) => low <= value && value <= high));
  /** @param {number} value @returns {[number, string]} */
  const label = value => [value, names.get(value) ?? valueLabel(watch, value)];
  if (low === high) return {positionOf: () => 0.5, labels: [label(low)]};
  if (names.size === 0) {
    const {values} = ticks(low, high, Math.ceil(mostLabels / 2), seen.every(Number.isInteger) ? 1 : 0);
    return {positionOf: value => (value - low) / (high - low), labels: values.map(label)};
  }
  const values = [...new Set([...seen, ...names.keys()])].sort((one, other) => one - other);
  const positions = new Map(values.map((value, rank) => [value, rank / (values.length - 1)]));
  const stride = Math.ceil(values.length / mostLabels);
  return {positionOf: value => positions.get(value) ?? 0, labels: values.filter((_, rank) => rank % stride === 0).map(label)};
}

/**
 * @param {Mark[]} marks
 * @param {(value: number) => number} yOf
 */
function drawMarks(marks, yOf) {
  const width = (plot.right - plot.left) / chart.columns;
  /** @param {Mark} mark */
  const middleOf = mark => plot.left + (mark.column + 0.5) * width;
  const isSparse = marks.length <= 150;
  // A line says that the value held until the next mark, which is not known where hits are left out.
  if (isSparse && !picksByCodeOrThread() && view.writer === null && run.lost === 0) {
    pen.strokeStyle = colour("--thread-7");
    pen.beginPath();
    marks.forEach((mark, index) => {
      const next = marks[index + 1];
      if (!next || mark.low !== mark.high || mark.column === next.column || mark.column === marks[index - 1]?.column) return;
      pen.moveTo(middleOf(mark), yOf(mark.low));
      pen.lineTo(middleOf(next), yOf(mark.low));
      pen.lineTo(middleOf(next), yOf(clamp(mark.low, next.low, next.high)));
    });
    pen.stroke();
  }
  const colours = Array.from({length: threadColours}, (_, index) => colour(`--thread-${index}`));
  const size = isSparse ? 5 : 2;
  for (const mark of marks) {
    const markWidth = Math.max(size, width);
    pen.fillStyle = colours[mark.colour];
    pen.fillRect(middleOf(mark) - markWidth / 2, yOf(mark.high) - size / 2, markWidth, yOf(mark.low) - yOf(mark.high) + size);
  }
}

/** Also sets `plot.left`, to fit the labels. */
function drawLanes() {
  const height = plot.bottom / chart.lanes.length;
  const titleHeight = run.watches.length > 1 ? 24 : 16;
  const valuesHeight = height - titleHeight - 8;
  const scales = chart.lanes.map(lane => scaleOf(lane, Math.max(Math.floor(valuesHeight / 13) + 1, 2)));
  const widths = scales.flatMap(scale => scale.labels.map(([, text]) => pen.measureText(text).width));
  plot.left = Math.min(14 + Math.max(28, ...widths), plot.right / 2);
  chart.lanes.forEach(({watch, marks}, index) => {
    const {positionOf, labels} = scales[index];
    /** @param {number} value */
    const yOf = value => index * height + titleHeight + valuesHeight * (1 - positionOf(value));
    pen.fillStyle = colour("--line");
    for (const [value] of labels) pen.fillRect(plot.left, Math.round(yOf(value)), plot.right - plot.left, 1);
    pen.fillStyle = colour("--quiet");
    pen.textAlign = "right";
    for (const [value, text] of labels) pen.fillText(text, plot.left - 10, yOf(value), plot.left - 10);
    pen.fillStyle = colour("--ink");
    pen.textAlign = "left";
    if (run.watches.length > 1) pen.fillText(watch.name, plot.left, index * height + 9);
    drawMarks(marks, yOf);
  });
}

function drawStrip() {
  const [from, to] = view.span ?? wholeSpan;
  const tallest = Math.max(...chart.bars);
  pen.fillStyle = colour("--thread-7");
  chart.bars.forEach((count, index) => {
    const height = count && Math.max(2, (plot.stripBottom - plot.stripTop) * count / tallest);
    const left = xOf(from + index * chart.slicesInBar);
    const right = xOf(Math.min(from + (index + 1) * chart.slicesInBar, to));
    pen.fillRect(left, plot.stripBottom - height, Math.max(right - left - 1, 1), height);
  });

  pen.fillStyle = colour("--quiet");
  pen.textAlign = "right";
  pen.fillText("hits", plot.left - 10, (plot.stripTop + plot.stripBottom) / 2);
  pen.textAlign = "center";
  const {step, values} = ticks(from * run.sliceNs, to * run.sliceNs, clamp(Math.floor((plot.right - plot.left) / 80), 2, 8), 1);
  for (const time of values) pen.fillText(duration(time, step), xOf(time / run.sliceNs), plot.stripBottom + 12);
}

/**
 * Lost hits, changes with no hit, changes of blocks, and crashes. One from before the first hit or after the last is
 * drawn at the edge, for as long as the span reaches that edge.
 */
function drawEvents() {
  const [from, to] = view.span ?? wholeSpan;
  const [earliest, latest] = [from > wholeSpan[0] ? from : -Infinity, to < wholeSpan[1] ? to : Infinity];
  for (const {kind, time} of run.events) {
    if (time === null || time / run.sliceNs < earliest || time / run.sliceNs >= latest) continue;
    const x = clamp(xOf(time / run.sliceNs), plot.left, plot.right);
    pen.fillStyle = colour(kind === "unseen" || kind === "block" ? "--warn" : "--bad");
    pen.fillRect(x, 0, 1.5, plot.stripBottom);
    if (kind !== "crash") continue;
    const later = time - to * run.sliceNs;
    pen.textAlign = x > plot.right / 2 ? "right" : "left";
    pen.fillText(later > 0 ? `crash, ${duration(later)} later` : "crash", x + (pen.textAlign === "right" ? -5 : 6), 6);
  }
}

function paintChart() {
  byId("plot").style.minHeight = `${Math.max(200, 50 + 75 * Math.min(run.watches.length, mostLanes))}px`;
  const {clientWidth: width, clientHeight: height} = canvas;
  Object.assign(canvas, {width: width * devicePixelRatio, height: height * devicePixelRatio});
  Object.assign(plot, {left: 42, right: width - 24, bottom: height - 48, stripTop: height - 44, stripBottom: height - 22});
  pen.scale(devicePixelRatio, devicePixelRatio);
  pen.font = "11px system-ui, sans-serif";
  pen.textBaseline = "middle";
  drawLanes();
  drawStrip();
  drawEvents();
  markHitInChart(shownHit);
}

/** @param {Hit|undefined} hit */
function markHitInChart(hit) {
  byId("chart-hit").hidden = !hit;
  if (hit) byId("chart-hit").style.left = `${xOf(hit.time / run.sliceNs)}px`;
}

/** @param {Selected} selected */
function drawChart(selected) {
  gatherChart(selected);
  paintChart();
}
