// The header, the filter bar, and the start.

function drawOrigin() {
  const when = run.startMs ? `${new Date(run.startMs).toISOString().slice(0, 19).replace("T", " ")} UTC` : "";
  const exit = run.exit && `the command ${run.exit}`;
  byId("origin").textContent = [run.command, run.host, when, run.engine && `${run.engine} engine`, exit].filter(Boolean).join(" · ");
}

/** @param {{label: string, value: string, isBad?: boolean}[]} facts */
function drawFacts(facts) {
  for (const {label, value, isBad} of facts)
    if (value) byId("facts").append(make("div", "", make("dt", "", label), make("dd", isBad ? "bad" : "", value)));
}

function drawHeader() {
  const names = run.watches.map(watch => watch.name).join(", ");
  document.title = `${names} · trapline`;
  byId("title").replaceChildren("Who touched ", make("code", "", names), "?");
  const isExact = run.lost === 0 && run.gaps.length === 0;
  drawFacts([
    {label: `${run.noun}s`, value: grouped(run.hits)},
    {label: run.threads.length === 1 ? "thread" : "threads", value: run.threads.length > 0 ? grouped(run.threads.length) : ""},
    {label: "duration", value: run.durationNs > 0 ? duration(run.durationNs) : ""},
    {label: "lost", value: grouped(run.lost), isBad: run.lost > 0},
    {label: "cover", value: isExact ? "exact" : "not exact", isBad: !isExact},
  ]);
}

function drawNotices() {
  const crashes = run.events.filter(event => event.kind === "crash").slice(0, 5);
  for (const {text, stack} of crashes) {
    const summary = make("summary", "", `Crash: ${text}, in ${stacks[stack][0].name} ${stacks[stack][0].place}`);
    byId("notices").append(make("details", "notice bad", summary, stackTable(stack)));
  }
  const blocks = run.events.filter(event => event.kind === "block");
  if (blocks.length > 0) {
    const changes = blocks.map(({text, time, stack}) =>
      make("details", "", make("summary", "", `${((time ?? 0) / 1e9).toFixed(6)} s  ${text}`), stackTable(stack)));
    byId("notices").append(make("details", "notice", make("summary", "", "The blocks under the watches"), ...changes));
  }
  const kept = run.series.length > 0 ? totalOf(everyTally) : 0;
  const warnings = run.events.filter(event => event.kind === "warning" && !run.gaps.includes(event.text));
  const notices = [
    run.lost > 0 && `${counted(run.lost, "hit")} could not be kept, and are in no count. Red lines in the chart show when.`,
    ...run.gaps.map(gap => `Not exact: ${gap}.`),
    run.watchedShare !== null && `Only ${share(run.watchedShare, 1)} of the run was watched; the counts are of that part.`,
    !run.seesKernel && "Accesses by system calls, such as read(2), were not seen.",
    run.unseen > 0 && `${counted(run.unseen, "change")} came with no hit. The first: ${run.events.find(event => event.kind === "unseen")?.text}.`,
    run.totals.length > 0 && (kept > 0
      ? `Only ${counted(kept, run.noun)} were kept. The writers are those of the whole run; all else shows the kept ones.`
      : "Only the summary was kept: there are no single hits, and no stacks."),
    ...warnings.slice(0, 10).map(event => event.text),
  ];
  for (const text of notices)
    if (text) byId("notices").append(make("p", "notice", text));
}

/** @param {number} total */
function drawFilterBar(total) {
  const {path, span, thread, writer} = filter;
  /** @param {number} slice */
  const time = slice => duration(slice * run.sliceNs, span ? (span[1] - span[0]) * run.sliceNs / 100 : 1);
  /** @type {[string|false, Partial<typeof filter>][]} */
  const parts = [
    [path.length > 0 && `under ${path[path.length - 1]}`, {path: []}],
    [span !== null && `${time(span[0])} to ${time(span[1])}`, {span: null}],
    [thread !== null && run.threads[thread], {thread: null}],
    [writer !== null && writer.label, {writer: null}],
  ];
  const chips = parts.flatMap(([label, undo]) => label ? [chip(() => changeFilter(undo), `× ${label}`)] : []);
  for (const each of chips) each.title = "Remove this filter; Esc removes them all";
  refill(byId("filters"), chips);
  const all = counted(totalOf(everyTally), run.noun);
  byId("selected").textContent = chips.length > 0 ? `${grouped(total)} of ${all}` : `Showing ${all}`;
}

/** @param {Partial<typeof filter>} change */
function changeFilter(change) {
  Object.assign(filter, change);
  const tallies = selectedTallies();
  drawFilterBar(totalOf(tallies));
  drawFlame(tallies);
  drawWriters(tallies);
  if (run.series.length === 0) return;
  drawChart();
  drawChartControls();
  drawHits(totalOf(tallies));
}

function start() {
  drawOrigin();
  if (run.hunt) return drawHunt(run.hunt);
  if (run.why) return drawChain(run.why);
  drawHeader();
  drawNotices();
  document.querySelector("main")?.classList.toggle("untimed", run.series.length === 0);
  if (run.noun !== "write") byId("writers-title").textContent = run.noun === "read" ? "Readers" : "Places";
  byId("chart-watch").append(...run.watches.map((watch, index) => new Option(watch.name, String(index))));
  byId("chart-watch").hidden = run.watches.length < 2;
  controlById("chart-watch").value = String(run.series[0]?.watch ?? 0);
  controlById("writers-by").value = run.by === "stack" || run.by === "function" ? "site" : run.by;
  byId("writers-by").hidden = run.totals.length > 0;

  onEveryFrame(() => changeFilter({path: [], writer: null}));
  listenToChart();
  listenToTables();
  byId("flame").onkeydown = moveInFlame;
  byId("search").oninput = () => changeFilter({});
  document.onkeydown = event => {
    if (event.key === "Escape") {
      controlById("search").value = "";
      changeFilter({path: [], span: null, thread: null, writer: null});
    } else if (event.key === "/" && event.target !== byId("search")) {
      event.preventDefault();
      byId("search").focus();
    }
  };
  changeFilter({});
}

start();
