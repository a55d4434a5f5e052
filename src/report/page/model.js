// The data of the run, as html_sink.cpp writes it. All the files of this folder share one scope.
//
// The page has one state, the `view` of view.js. Whatever the user does calls `update`, which has select.js work out
// the hits that pass, and then has each panel draw those. A panel makes elements only for what is on the screen.

/**
 * Times are nanoseconds since the start. `watch`, `stack`, `thread` and `series` are places in `Run`'s arrays.
 * @typedef {{name: string, place: string, path: string, source: string, mark: string, owner: string,
 *     fullName?: string, runtime?: string}} Frame
 * @typedef {[slice: number, count: number, low: number|null, high: number|null, net: number|null]} Cell
 *     All the hits of one series in one slice of time, with the range of their values.
 * @typedef {{watch: number, stack: number, thread: number, cells: Cell[]}} Series Its cells are moved to `cells`.
 * @typedef {{watch: number, stack: number, thread?: number, count: number, net: number?, series?: number}} Tally
 * @typedef {{number: number, series: number, time: number, path: string, change: string, instruction: string,
 *     truncated?: boolean, origin?: number, facts?: string,
 *     block?: {text: string, allocatedAt?: number, freedAt?: number}}} Hit
 * @typedef {{kind: "lost"|"unseen"|"crash"|"warning"|"block", text: string, time: number?, stack: number,
 *     instruction: string}} RunEvent
 * @typedef {{name: string, type: string, valueNames: [value: number, name: string][]}} Watch
 * @typedef {{address: string, path: string, size: number, users: {text: string, stack?: number}[]}} Member
 * @typedef {{title: string, subject: string, extent: string, advice: string, also: string,
 *     sides: {text: string, instruction: string, stack: number}[], line: Member[]}} Finding
 * @typedef {{quarry: string, result: string, samples: number, caveats: string[], findings: Finding[]}} Hunt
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
 * @property {string} by How the summary is grouped.
 * @property {number?} watchedShare
 * @property {string[]} gaps
 * @property {number} sliceNs
 * @property {Series[]} series Every hit that was delivered is counted in here.
 * @property {Tally[]} totals The summary's groups, if it counted hits that were not delivered.
 * @property {Hit[]} listed
 * @property {boolean} hasRunNumbers Does a hit's number count the hits that were not delivered, too?
 * @property {RunEvent[]} events
 * @property {Hunt} [hunt]
 * @property {Explanation} [why]
 * @property {number[]} stacks The innermost call of each. A call is a node in the tree of all the stacks.
 * @property {number[]} callers For each call, its parent, which comes before it. Call 0 is the root: the empty stack.
 * @property {number[]} callFrames For each call, its place in `frames`.
 * @property {Frame[]} frames The first is unknown, and is the root's.
 * @property {string[]} threads
 * @property {Watch[]} watches
 */

/** @type {Run} */
const run = JSON.parse(document.getElementById("data")?.textContent ?? "");

/** Are there single hits, and so times? */
const isTimed = run.series.length > 0;

/** The cells of all the series, as columns, which a loop reads many times as fast. What is unknown is NaN. */
const cells = (() => {
  const size = run.series.reduce((sum, series) => sum + series.cells.length, 0);
  const [slices, counts, lows, highs, nets] = Array.from({length: 5}, () => new Float64Array(size));
  /** For each series its first cell, and then the end. */
  const starts = new Int32Array(run.series.length + 1);
  let index = 0;
  run.series.forEach((series, number) => {
    for (const cell of series.cells.splice(0)) {
      slices[index] = cell[0];
      counts[index] = cell[1];
      lows[index] = cell[2] ?? NaN;
      highs[index] = cell[3] ?? NaN;
      nets[index++] = cell[4] ?? NaN;
    }
    starts[number + 1] = index;
  });
  return {slices, counts, lows, highs, nets, starts};
})();

/** @type {[number, number]} The slices that hold hits: from, and up to but not including. */
const wholeSpan = [
  cells.slices.reduce((first, slice) => Math.min(first, slice), Infinity),
  cells.slices.reduce((end, slice) => Math.max(end, slice + 1), 0),
];

/** @param {RunEvent["kind"]} kind */
function eventsOf(kind) {
  return run.events.filter(event => event.kind === kind);
}

/** @param {{count: number}[]} tallies */
function totalOf(tallies) {
  return tallies.reduce((sum, tally) => sum + tally.count, 0);
}

/**
 * `compute`, which is then called once for each key.
 * @template Key, Value
 * @param {(key: Key) => Value} compute
 * @returns {(key: Key) => Value}
 */
function cached(compute) {
  const values = new Map();
  return key => {
    if (!values.has(key)) values.set(key, compute(key));
    return values.get(key);
  };
}

/**
 * For each frame, the first one that has the same key.
 * @param {(frame: Frame) => string} keyOf
 */
function firstFramesBy(keyOf) {
  /** @type {Map<string, number>} */
  const firsts = new Map();
  return run.frames.map(keyOf).map((key, index) => {
    if (!firsts.has(key)) firsts.set(key, index);
    return firsts.get(key) ?? index;
  });
}
