// The page's one state, and its copy in the address, by which a view can be reloaded and shared.

/**
 * @typedef {"site"|"caller"|"thread"} Grouping
 * @typedef {{by: Grouping, id: number}} Writer The id is from `writerOf`.
 *
 * @typedef {object} Filter
 * @property {string} search
 * @property {number?} watch
 * @property {number?} thread
 * @property {number} frame A node of the flame graph; 0 is its root.
 * @property {[number, number]?} span Like `wholeSpan`. Whole slices keep the counts exact.
 * @property {Writer?} writer
 *
 * @typedef {Filter & {by: Grouping, everyFrame: boolean, hit: number?}} View
 *     `hit` is the place in `run.listed` that the user has chosen. A filter may hide that hit, but does not forget it.
 */

/** @type {Filter} */
const noFilter = {search: "", watch: null, thread: null, frame: 0, span: null, writer: null};

/** @type {Grouping[]} The ways in which the summary's groups can be grouped. */
const groupingsOfTotals = run.by === "site" || run.by === "caller" || run.by === "thread" ? [run.by] : ["site", "caller"];

/** @type {Grouping[]} */
const groupings = isTimed ? ["site", "caller", "thread"] : groupingsOfTotals;

/** @type {View} */
const view = {...noFilter, by: groupingsOfTotals[0], everyFrame: false, hit: null};

/** @type {((change: Partial<View>) => void)[]} They are called in this order. */
const viewListeners = [];

/** @param {Partial<View>} change */
function update(change) {
  Object.assign(view, change);
  for (const listener of viewListeners) listener(change);
}

function addressOfView() {
  const {search, watch, thread, frame, span, writer, by, everyFrame, hit} = view;
  const values = {
    search: search || null, watch, thread, frame: frame || null, from: span?.[0], to: span?.[1],
    [writer?.by ?? "site"]: writer?.id, by: by === groupingsOfTotals[0] ? null : by, frames: everyFrame ? "all" : null, hit,
  };
  const parts = new URLSearchParams();
  for (const [key, value] of Object.entries(values))
    if (value !== null && value !== undefined) parts.set(key, String(value));
  return `#${parts}`;
}

/** @returns {View} What does not fit this run is left out. */
function viewOfAddress() {
  const parts = new URLSearchParams(location.hash.slice(1));
  /** @param {string} key @param {number} end */
  const below = (key, end) => /^\d+$/.test(parts.get(key) ?? "") && Number(parts.get(key)) < end ? Number(parts.get(key)) : null;
  const everyFrame = parts.get("frames") === "all";
  const [from, to] = [below("from", wholeSpan[1]), below("to", wholeSpan[1] + 1)];
  const writers = groupings.flatMap(by => {
    const id = below(by, writerCount(by));
    return id === null ? [] : [{by, id}];
  });
  return {
    search: parts.get("search") ?? "",
    watch: below("watch", run.watches.length),
    thread: below("thread", run.threads.length),
    frame: below("frame", flameTree(everyFrame).nodes.length) ?? 0,
    span: from !== null && to !== null && wholeSpan[0] <= from && from < to ? [from, to] : null,
    writer: writers[0] ?? null,
    by: groupings.find(by => by === parts.get("by")) ?? groupingsOfTotals[0],
    everyFrame,
    hit: below("hit", run.listed.length),
  };
}

/** Shows the view that the address gives, and from then on keeps each in step with the other. */
function followAddress() {
  update(viewOfAddress());
  addEventListener("hashchange", () => update(viewOfAddress()));
  let timer = 0;
  viewListeners.push(() => {
    // Browsers refuse changes of the address that come as fast as a held key repeats.
    clearTimeout(timer);
    timer = setTimeout(() => history.replaceState(null, "", addressOfView()), 100);
  });
}
