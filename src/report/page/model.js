// The data of the run, the user's filter, and what follows from the two. All these files share one scope.

/**
 * Times are nanoseconds since the start. `watch`, `stack`, `thread` and `series` are places in `Run`'s arrays.
 * @typedef {{name: string, place: string, path: string, source: string, mark: string, owner: string,
 *     fullName?: string, runtime?: string}} Frame
 * @typedef {[slice: number, count: number, low: number|null, high: number|null, net: number|null]} Cell
 *     All the hits of one series in one slice of time, with the range of their values.
 * @typedef {{watch: number, stack: number, thread: number, cells: Cell[]}} Series
 * @typedef {{watch: number, stack: number, thread?: number, count: number, net?: number?}} Tally
 * @typedef {{number: number, series: number, time: number, path: string, change: string, instruction: string,
 *     truncated?: boolean, origin?: number, facts?: string,
 *     block?: {text: string, allocatedAt?: number, freedAt?: number}}} Hit
 * @typedef {{kind: "lost"|"unseen"|"crash"|"warning"|"block", text: string, time: number?, stack: number}} RunEvent
 * @typedef {{title: string, subject: string, extent: string, advice: string,
 *     sides: {text: string, instruction: string, stack: number}[],
 *     line: {address: string, path: string, size: number, users: string}[]}} Finding
 * @typedef {{quarry: string, samples: number, caveats: string[], findings: Finding[]}} Hunt
 * @typedef {{kind: string, blamed: boolean, reason: string, text: string, instruction: string, stack: number}} Cause
 * @typedef {{verdict: string, runs: number, symptom: string, stack: number, causes: Cause[], advice: string,
 *     command: string}} Explanation
 *
 * @typedef {object} Run
 * @property {string} command
 * @property {string} host
 * @property {string} engine
 * @property {boolean} seesKernel
 * @property {number} startMs Since 1970; 0 if unknown.
 * @property {number} durationNs
 * @property {string} noun What a hit is called: "write", "read" or "hit".
 * @property {number} hits
 * @property {number} lost
 * @property {number} unseen
 * @property {string} exit
 * @property {string} by
 * @property {number?} watchedShare
 * @property {string[]} gaps
 * @property {number} sliceNs
 * @property {Series[]} series Every hit that was delivered is counted in here.
 * @property {Tally[]} totals The summary's groups, if it counted hits that were not delivered.
 * @property {Hit[]} listed
 * @property {RunEvent[]} events
 * @property {Hunt} [hunt]
 * @property {Explanation} [why]
 * @property {number[][]} stacks Places in `frames`, innermost first.
 * @property {Frame[]} frames
 * @property {string[]} threads
 * @property {{name: string, type: string}[]} watches
 */

/** @type {Run} */
const run = JSON.parse(document.getElementById("data")?.textContent ?? "");

/** @type {Frame} */
const unknownFrame = {name: "?", place: "", path: "", source: "", mark: "", owner: "system"};

/**
 * Each run of a runtime's frames becomes its outermost one. The first frame made the access, and stays.
 * @param {Frame[]} frames
 */
function folded(frames) {
  if (frames.every(frame => frame.runtime)) return frames;
  let count = 0;
  return frames.flatMap((frame, index) => {
    count = index > 0 && frame.runtime ? count + 1 : 0;
    if (count > 0 && frames[index + 1]?.runtime) return [];
    return count > 1 ? {...frame, source: "", mark: `(${count} frames of ${frame.runtime})`} : frame;
  });
}

/**
 * Each stack's frames, innermost first; never empty.
 * @param {boolean} everyFrame
 */
function stacksToShow(everyFrame) {
  const frames = everyFrame ? run.frames.map(frame => ({...frame, name: frame.fullName ?? frame.name})) : run.frames;
  const whole = run.stacks.map(stack => stack.length ? stack.map(index => frames[index]) : [unknownFrame]);
  return everyFrame ? whole : whole.map(folded);
}

let stacks = stacksToShow(false);

/** @param {() => void} redraw */
function onEveryFrame(redraw) {
  controlById("every-frame").onchange = () => {
    stacks = stacksToShow(controlById("every-frame").checked);
    redraw();
  };
}

const filter = {
  /** @type {string[]} Function names from the outermost in. */
  path: [],
  /** @type {[number, number]?} Slices: from, and up to but not including. Whole slices keep the counts exact. */
  span: null,
  /** @type {number?} */
  thread: null,
  /** @type {{by: string, key: string, label: string}?} */
  writer: null,
};

/** @type {[number, number]} The slices that hold hits. */
const wholeSpan = [Infinity, 0];
for (const series of run.series) {
  for (const [slice] of series.cells) {
    wholeSpan[0] = Math.min(wholeSpan[0], slice);
    wholeSpan[1] = Math.max(wholeSpan[1], slice + 1);
  }
}

/**
 * The group that hits fall in, and the frame that names it.
 * @param {Tally|Series} hits
 * @param {string} by
 */
function groupOf(hits, by) {
  const stack = stacks[hits.stack];
  const frame = (by === "caller" && stack.find(each => each.name !== stack[0].name)) || stack[0];
  if (by === "thread" && hits.thread !== undefined)
    return {key: `${hits.watch} ${hits.thread}`, frame: {...unknownFrame, name: run.threads[hits.thread]}};
  if (by === "caller")
    return {key: `${hits.watch} ${frame.name} ${frame.path}`, frame: {...frame, place: frame.place.replace(/:\d+$/, ""), source: ""}};
  return {key: `${hits.watch} ${frame.name} ${frame.path} ${frame.place}`, frame};
}

/**
 * Does it pass all of the filter but the span?
 * @param {Tally|Series} hits
 */
function passes(hits) {
  const stack = stacks[hits.stack];
  return (filter.thread === null || hits.thread === filter.thread) &&
    filter.path.every((name, depth) => stack[stack.length - 1 - depth]?.name === name) &&
    (filter.writer === null || groupOf(hits, filter.writer.by).key === filter.writer.key);
}

/** @param {number} slice */
function inSpan(slice) {
  return filter.span === null || (filter.span[0] <= slice && slice < filter.span[1]);
}

/** @returns {Tally[]} The hits that pass the filter. */
function selectedTallies() {
  if (run.series.length === 0) return run.totals.filter(passes);
  return run.series.filter(passes).map(({watch, stack, thread, cells}) => {
    let count = 0;
    let net = 0;
    for (const cell of cells) {
      if (!inSpan(cell[0])) continue;
      count += cell[1];
      net += cell[4] ?? NaN;
    }
    return {watch, stack, thread, count, net};
  }).filter(tally => tally.count > 0);
}

/** @param {{count: number}[]} tallies */
function totalOf(tallies) {
  return tallies.reduce((sum, tally) => sum + tally.count, 0);
}

/** Before any filter. */
const everyTally = selectedTallies();
