// The list of hits, and one hit in full.

/** @type {number[]} The places in `run.listed` of those that pass the filter. */
let listedHits = [];

/** @type {Hit|undefined} The chosen one if it passes the filter; else the first that does, or the last before a crash. */
let shownHit;

const hasSeveralPaths = run.listed.some(hit => hit.path !== run.listed[0].path);

/** @param {number} index In `listedHits`. */
function chooseHit(index) {
  update({hit: listedHits[index]});
  keepInWindow(byId("hits"));
}

const hitList = new RowList(byId("hits"), {
  makeRow: index => hitRow(run.listed[listedHits[index]]),
  choose: chooseHit,
  move: chooseHit,
});

/** @param {Hit} hit */
function hitRow(hit) {
  const {stack, thread} = run.series[hit.series];
  const writer = run.frames[run.callFrames[run.stacks[stack]]];
  const row = make("div", "row",
    make("span", "number quiet", grouped(hit.number)),
    make("span", "number quiet", timestamp(hit.time)),
    make("span", "",
      ...hasSeveralPaths ? [make("b", "", `${hit.path} `)] : [],
      make("span", /\((approximate|value unknown)\)$/.test(hit.change) ? "unsure" : "", hit.change),
      ...hit.block?.freedAt === undefined ? [] : [make("b", "bad", " after free")]),
    make("span", "", ...run.threads.length > 1 ? [swatch(thread)] : [], nameSpan("name", nameOf(writer))));
  row.setAttribute("aria-selected", String(hit === shownHit));
  return row;
}

/** @param {Hit} hit */
function detailOf(hit) {
  const parts = [
    make("p", "code", make("b", "", hit.path), `  ${hit.change}`),
    make("p", "code", hit.facts ?? ""),
    make("p", "code quiet", hit.instruction),
    stackView(run.series[hit.series].stack),
    make("p", "code quiet", hit.truncated ? "The outer frames are missing." : ""),
  ];
  /** @type {[string, number|undefined][]} */
  const others = [[`After the free of ${hit.block?.text} by`, hit.block?.freedAt],
                  [`In ${hit.block?.text}, allocated by`, hit.block?.allocatedAt], ["Watched since", hit.origin]];
  for (const [title, other] of others)
    if (other !== undefined) parts.push(make("h3", "", title), stackView(other));
  return parts;
}

function drawDetail() {
  const hit = shownHit;
  const detail = byId("detail");
  byId("detail-title").textContent = hit ? `${run.hasRunNumbers ? "Hit" : "Kept hit"} ${grouped(hit.number)}` : "Hit";
  byId("detail-note").textContent = hit ? `by ${run.threads[run.series[hit.series].thread]} at ${timestamp(hit.time)}` : "";
  detail.replaceChildren(...hit ? detailOf(hit) : []);
  detail.scrollTop = 0;
  const found = /** @type {HTMLElement?} */ (detail.querySelector(".match"));
  if (found) scrollToShow(detail, found.offsetTop, 3 * found.offsetHeight);
  markHitInChart(hit);
}

/** Sets `shownHit`, and returns its place in `listedHits`. */
function findShownHit() {
  const chosen = view.hit === null ? -1 : listedHits.indexOf(view.hit);
  const index = chosen >= 0 ? chosen : eventsOf("crash").length > 0 ? listedHits.length - 1 : 0;
  shownHit = run.listed[listedHits[index]];
  return index;
}

/** For a change of nothing but `view.hit`. */
function drawChosenHit() {
  hitList.moveCursor(findShownHit());
  for (const row of hitList.rows) row.setAttribute("aria-selected", String(row.classList.contains("cursor")));
  drawDetail();
}

/** @param {Selected} selected */
function drawHits({tallies, total}) {
  const isSelected = new Uint8Array(run.series.length);
  for (const {series = 0} of tallies) isSelected[series] = 1;
  const [from, to] = (view.span ?? wholeSpan).map(slice => slice * run.sliceNs);
  listedHits = [];
  run.listed.forEach(({series, time}, index) => {
    if (isSelected[series] && from <= time && time < to) listedHits.push(index);
  });
  byId("hits-note").textContent =
    listedHits.length < total ? `${grouped(listedHits.length)} of ${grouped(total)} are listed` : "";
  hitList.show(listedHits.length, findShownHit(), total > 0 ? "None of these is listed. A longer span has some." : noHitsText());
  drawDetail();
}

/** @param {number} time */
function chooseHitNear(time) {
  /** @param {number} index */
  const distance = index => Math.abs(run.listed[index].time - time);
  if (listedHits.length > 0) update({hit: listedHits.reduce((best, each) => distance(each) < distance(best) ? each : best)});
}

function startHits() {
  hitList.setTitles([
    make("span", "number", "#"), make("span", "number", "time"), make("span", "", "value"), make("span", "", "by"),
  ]);
}
