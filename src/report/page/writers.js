// The ranked writers. The one that is chosen stays among the others, so that another can be chosen in its place.

/** @typedef {{id: number, count: number, net: number, kept?: number}} WriterRow */

/** @type {WriterRow[]} */
let writerRows = [];
let writersTotal = 0;

const writerList = new RowList(byId("writers"), {
  makeRow: index => writerRow(writerRows[index]),
  choose: index => update({writer: isChosenWriter(writerRows[index]) ? null : {by: view.by, id: writerRows[index].id}}),
});

/** @param {WriterRow} row */
function isChosenWriter(row) {
  return view.writer?.by === view.by && view.writer.id === row.id;
}

/** @param {WriterRow} row */
function writerRow(row) {
  const {watch, name, place, source} = describeWriter({by: view.by, id: row.id});
  const part = make("span", "number share", share(row.count, writersTotal));
  part.style.setProperty("--part", `${100 * row.count / writersTotal}%`);
  const element = make("div", view.writer?.by === view.by && !isChosenWriter(row) ? "row dimmed" : "row",
    make("span", "number", grouped(row.count)),
    part,
    make("span", "number net", Number.isNaN(row.net) ? "" : (row.net > 0 ? "+" : "") + grouped(row.net)),
    make("span", "",
      ...run.watches.length > 1 && view.watch === null ? [make("span", "tag", watch)] : [],
      nameSpan("name", name),
      ...row.kept === undefined ? [] : [make("span", "quiet", ` (${grouped(row.kept)} kept)`)]),
    make("span", "place", place),
    make("span", "source quiet", source));
  element.setAttribute("aria-selected", String(isChosenWriter(row)));
  return element;
}

/** @param {Tally[]} tallies */
function sumByWriter(tallies) {
  const idOf = writerOf(view.by);
  /** @type {Map<number, WriterRow>} */
  const rows = new Map();
  for (const tally of tallies) {
    const id = idOf(tally);
    const row = rows.get(id) ?? {id, count: 0, net: 0};
    if (row.count === 0) rows.set(id, row);
    row.count += tally.count;
    row.net += tally.net ?? NaN;
  }
  return rows;
}

/** Where only the last hits were kept, the summary knows the writers of the whole run, but can be filtered only by watch. */
function canShowWholeRun() {
  return run.by !== "function" && groupingsOfTotals.includes(view.by) && !picksByCodeOrThread() && view.span === null &&
    (view.writer?.by ?? view.by) === view.by;
}

/** @param {Selected} selected */
function drawWriters({tallies, ofAnyWriter}) {
  const isPartial = isTimed && run.totals.length > 0;
  const isWholeRun = isPartial && canShowWholeRun();
  const passing = sumByWriter(view.writer?.by === view.by ? ofAnyWriter : tallies);
  const cursorId = writerRows[writerList.cursor]?.id;
  writerRows = !isWholeRun ? [...passing.values()] :
    [...sumByWriter(run.totals.filter(tally => view.watch === null || tally.watch === view.watch)).values()]
      .map(row => ({...row, kept: passing.get(row.id)?.count ?? 0}));
  writerRows.sort((one, other) => other.count - one.count);
  writersTotal = totalOf(writerRows);

  controlById("writers-by").value = view.by;
  byId("writers-note").textContent = isWholeRun ? "Of the whole run" : isPartial ? `Of the ${run.noun}s that were kept` :
    writerRows.length > 1 ? `${grouped(writerRows.length)} ${view.by}s; choose one to filter` : "";
  byId("writers").classList.toggle("sourceless", view.by !== "site" || !run.frames.some(frame => frame.source));
  writerList.setTitles([
    make("span", "number", "count"), make("span", "number", "share"), make("span", "number", "net change"),
    make("span", "", view.by === "thread" ? "thread" : "function"), make("span", "", view.by === "thread" ? "" : "place"),
    make("span", "source", "source"),
  ]);
  const hasFocus = document.activeElement === writerList.element;
  const cursor = writerRows.findIndex(row => view.writer ? isChosenWriter(row) : hasFocus && row.id === cursorId);
  writerList.show(writerRows.length, cursor, noHitsText());
}

function startWriters() {
  if (run.noun !== "write") byId("writers-title").textContent = run.noun === "read" ? "Readers" : "Places";
  byId("writers-by").append(...groupings.map(by => new Option(`by ${by}`, by)));
  byId("writers-by").onchange = () => update({by: /** @type {Grouping} */ (controlById("writers-by").value)});
}
