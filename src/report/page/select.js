// The hits that pass the view's filter. Text is compared once for each distinct frame, and never for a stack or a hit.

/** What a search looks in, for each frame. */
const searchTexts = run.frames.map(frame => `${frame.name}\n${frame.fullName ?? ""}\n${frame.place}`.toLowerCase());

/** @type {Set<Frame>} Those that hold every word of the search; none if it has no word. */
let foundFrames = new Set();

function searchWords() {
  return view.search.toLowerCase().split(/\s+/).filter(Boolean);
}

/** Sets `foundFrames`. Returns for each stack whether it has one of them; null if there is no search. */
function search() {
  const words = searchWords();
  const isFound = searchTexts.map(text => words.length > 0 && words.every(word => text.includes(word)));
  foundFrames = new Set(run.frames.filter((_, frame) => isFound[frame]));
  if (words.length === 0) return null;
  const {callers, callFrames} = run;
  const isUnder = new Uint8Array(callers.length);
  for (let call = 1; call < callers.length; ++call) isUnder[call] = isUnder[callers[call]] | +isFound[callFrames[call]];
  return run.stacks.map(call => isUnder[call] === 1);
}

/** For each stack, the frame that names its group. As in the text format, a function is not its own caller. */
const namingFrames = cached((/** @type {"site"|"caller"} */ by) => {
  const {callers, callFrames} = run;
  const firsts = firstFramesBy(frame => `${nameOf(frame, true)}\n${frame.path}\n${by === "site" ? frame.place : ""}`);
  const names = firstFramesBy(frame => nameOf(frame, true));
  return run.stacks.map(innermost => {
    let call = innermost;
    while (by === "caller" && call !== 0 && names[callFrames[call]] === names[callFrames[innermost]]) call = callers[call];
    return firsts[callFrames[call || innermost]];
  });
});

/**
 * Gives each tally the id of its writer, which is a watch with a frame or a thread.
 * @param {Grouping} by
 * @returns {(tally: Tally) => number}
 */
function writerOf(by) {
  if (by === "thread") return ({watch, thread = 0}) => thread * run.watches.length + watch;
  const frames = namingFrames(by);
  return ({watch, stack}) => frames[stack] * run.watches.length + watch;
}

/**
 * Every id is less than this.
 * @param {Grouping} by
 */
function writerCount(by) {
  return (by === "thread" ? run.threads : run.frames).length * run.watches.length;
}

/** @param {Writer} writer */
function describeWriter({by, id}) {
  const watch = run.watches[id % run.watches.length].name;
  const index = Math.floor(id / run.watches.length);
  if (by === "thread") return {watch, name: run.threads[index], place: "", source: ""};
  const frame = run.frames[index];
  if (by === "caller") return {watch, name: nameOf(frame), place: frame.place.replace(/:\d+$/, ""), source: ""};
  return {watch, name: nameOf(frame), place: frame.place, source: frame.source};
}

/**
 * @param {number} series
 * @param {[number, number]} span
 * @returns {Tally}
 */
function tallyOf(series, span) {
  const {watch, stack, thread} = run.series[series];
  const {slices, counts, nets, starts} = cells;
  let count = 0;
  let net = 0;
  for (let cell = starts[series]; cell < starts[series + 1]; ++cell) {
    if (slices[cell] < span[0] || slices[cell] >= span[1]) continue;
    count += counts[cell];
    net += nets[cell];
  }
  return {watch, stack, thread, count, net, series};
}

/** Before any filter. */
const everyTally = isTimed ? run.series.map((_, series) => tallyOf(series, wholeSpan)) : run.totals;
const everyHit = totalOf(everyTally);

/**
 * @typedef {object} Selected
 * @property {Tally[]} tallies
 * @property {Tally[]} ofAnyWriter Those that pass all of the filter but its writer.
 * @property {number} total
 */

/** @returns {Selected} */
function select() {
  const {watch, thread, frame, span, writer} = view;
  const isFound = search();
  const isUnder = frame === 0 ? null : stacksUnder(flameTree(view.everyFrame), frame);
  const ofAnyTime = everyTally.filter(tally =>
    (watch === null || tally.watch === watch) && (thread === null || tally.thread === thread) &&
    (isFound === null || isFound[tally.stack]) && (isUnder === null || isUnder[tally.stack]));
  const ofAnyWriter = span ? ofAnyTime.map(({series = 0}) => tallyOf(series, span)).filter(tally => tally.count > 0) : ofAnyTime;
  const idOf = writerOf(writer?.by ?? view.by);
  const tallies = writer ? ofAnyWriter.filter(tally => idOf(tally) === writer.id) : ofAnyWriter;
  return {tallies, ofAnyWriter, total: totalOf(tallies)};
}

/** Does the filter pick among the hits of one watch by anything but their time and their writer? */
function picksByCodeOrThread() {
  return searchWords().length > 0 || view.thread !== null || view.frame !== 0;
}

/** What a panel says when it has nothing to show. */
function noHitsText() {
  return everyHit === 0 ? `There were no ${run.noun}s.` : `No ${run.noun} matches. Esc clears the filters.`;
}
