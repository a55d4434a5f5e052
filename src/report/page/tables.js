// The ranked writers, the list of hits, and one hit in full.

const hitsOnPage = 100;
const mostWriters = 500;

/** @type {Hit[]} Those that pass the filter. */
let listedHits = [];
/** A place in `listedHits`. */
let chosenHit = 0;

/**
 * A table of rows to choose from. It is one stop for the Tab key; the arrow keys move within it.
 * @param {string} id
 * @param {string[]} titles Those that start with a space are of numbers.
 * @param {{cells: HTMLElement[], isCurrent: boolean, choose: () => void}[]} rows
 */
function fillTable(id, titles, rows) {
  const head = make("tr", "", ...titles.map(title => make("th", title.startsWith(" ") ? "number" : "", title)));
  const tabStop = Math.max(rows.findIndex(row => row.isCurrent), 0);
  const body = rows.map(({cells, isCurrent, choose}, index) => {
    const row = make("tr", "", ...cells);
    row.tabIndex = index === tabStop ? 0 : -1;
    row.setAttribute("aria-current", String(isCurrent));
    row.onclick = choose;
    return row;
  });
  refill(byId(id), [make("thead", "", head), make("tbody", "", ...body)]);
}

/** @param {Tally[]} selected */
function drawWriters(selected) {
  // Where only the last hits were kept, the summary still knows the whole run.
  const tallies = run.totals.length > 0 ? run.totals : selected;
  const by = controlById("writers-by").value;
  /** @type {Map<string, {frame: Frame, watch: number, count: number, net: number}>} */
  const groups = new Map();
  for (const tally of tallies) {
    if (controlById("search").value && !stacks[tally.stack].some(matchesSearch)) continue;
    const {key, frame} = groupOf(tally, by);
    const group = groups.get(key) ?? {frame, watch: tally.watch, count: 0, net: 0};
    groups.set(key, group);
    group.count += tally.count;
    group.net += tally.net ?? NaN;
  }
  const total = totalOf(tallies);
  const ranked = [...groups].sort((one, other) => other[1].count - one[1].count);
  const rows = ranked.slice(0, mostWriters).map(([key, {frame, watch, count, net}]) => {
    const bar = make("span", "");
    bar.style.width = `${100 * count / total}%`;
    const isCurrent = filter.writer?.key === key;
    return {
      cells: [
        make("td", "number", grouped(count)), make("td", "number", share(count, total)), make("td", "", make("span", "bar", bar)),
        make("td", "", run.watches[watch].name), make("td", "name", frame.name), make("td", "", frame.place),
        make("td", "number", Number.isNaN(net) ? "" : (net > 0 ? "+" : "") + grouped(net)), make("td", "quiet", frame.source),
      ],
      isCurrent,
      choose: () => changeFilter({writer: isCurrent ? null : {by, key, label: `${frame.name} ${frame.place}`}}),
    };
  });
  fillTable("writers", [" count", " share", "", "watch", by === "thread" ? "thread" : "function", "place", " net change", "source"], rows);
  byId("writers-note").textContent = [
    run.totals.length > 0 ? "Of the whole run." : "",
    ranked.length > mostWriters ? `The top ${mostWriters} of ${grouped(ranked.length)}; search to find the rest.` : "",
  ].join(" ");
}

/** @param {number} stack */
function stackTable(stack) {
  const rows = stacks[stack].map(frame => {
    const place = make("td", "", frame.place, " ", make("span", "quiet", frame.mark));
    place.title = frame.path;
    return make("tr", "", make("td", frame.owner === "program" ? "name" : "quiet", frame.name), place, make("td", "", frame.source));
  });
  return make("table", "stack", ...rows);
}

/** @param {Hit|undefined} hit */
function drawDetail(hit) {
  byId("detail-title").textContent = hit ? `Hit ${grouped(hit.number)}` : "Hit";
  if (!hit) return refill(byId("detail"), []);
  const {stack, thread} = run.series[hit.series];
  const parts = [
    make("p", "", make("b", "", hit.path), `  ${hit.change}   ${run.threads[thread]}`),
    make("p", "", hit.facts ?? ""),
    make("p", "quiet", hit.instruction),
    stackTable(stack),
    make("p", "quiet", hit.truncated ? "The outer frames are missing." : ""),
  ];
  /** @type {[string, number|undefined][]} */
  const others = [[`After the free of ${hit.block?.text} by`, hit.block?.freedAt],
                  [`In ${hit.block?.text}, allocated by`, hit.block?.allocatedAt], ["Watched since", hit.origin]];
  for (const [title, other] of others)
    if (other !== undefined) parts.push(make("h3", "", title), stackTable(other));
  refill(byId("detail"), parts);
}

/** @param {number} index A place in `listedHits`; clamped. */
function chooseHit(index) {
  chosenHit = Math.max(Math.min(index, listedHits.length - 1), 0);
  const first = chosenHit - chosenHit % hitsOnPage;
  const rows = listedHits.slice(first, first + hitsOnPage).map((hit, offset) => {
    const {stack, thread} = run.series[hit.series];
    return {
      cells: [
        make("td", "number quiet", grouped(hit.number)), make("td", "number quiet", `${(hit.time / 1e9).toFixed(6)} s`),
        make("td", "", hit.path, make("b", "unsure", hit.block?.freedAt === undefined ? "" : " after free")),
        make("td", /\((approximate|value unknown)\)$/.test(hit.change) ? "unsure" : "", hit.change),
        make("td", "name", swatch(thread), stacks[stack][0].name),
      ],
      isCurrent: first + offset === chosenHit,
      choose: () => chooseHit(first + offset),
    };
  });
  fillTable("hits", [" #", " time", "what", "value", "by"], rows);
  const row = /** @type {HTMLElement?} */ (byId("hits").querySelector("[aria-current=true]"));
  const view = /** @type {HTMLElement} */ (byId("hits").parentElement);
  if (row) view.scrollTop = Math.max(Math.min(view.scrollTop, row.offsetTop - row.offsetHeight), row.offsetTop + row.offsetHeight - view.clientHeight);

  /** @type {[string, number][]} */
  const jumps = [["First", 0], ["Earlier", first - hitsOnPage], ["Later", first + hitsOnPage], ["Last", listedHits.length - 1]];
  refill(byId("pager"), listedHits.length > hitsOnPage ? jumps.map(([label, to]) => chip(() => chooseHit(to), label)) : []);
  drawDetail(listedHits[chosenHit]);
}

/** @param {number} total The hits that pass the filter, listed or not. */
function drawHits(total) {
  const isSelected = run.series.map(passes);
  listedHits = run.listed.filter(hit => isSelected[hit.series] && inSpan(Math.floor(hit.time / run.sliceNs)));
  byId("hits-note").textContent = listedHits.length < total ? `${grouped(listedHits.length)} of ${grouped(total)} are listed` : "";
  chooseHit(run.events.some(event => event.kind === "crash") ? Infinity : 0);
}

function listenToTables() {
  byId("writers").onkeydown = event => {
    const row = /** @type {HTMLElement} */ (event.target);
    if (event.key === "Enter" || event.key === " ") row.click();
    else if (event.key === "ArrowDown") /** @type {HTMLElement?} */ (row.nextElementSibling)?.focus();
    else if (event.key === "ArrowUp") /** @type {HTMLElement?} */ (row.previousElementSibling)?.focus();
    else return;
    event.preventDefault();
  };
  byId("hits").onkeydown = event => {
    /** @type {Record<string, number>} */
    const steps = {ArrowDown: 1, ArrowUp: -1, PageDown: hitsOnPage, PageUp: -hitsOnPage, End: Infinity, Home: -Infinity};
    if (!(event.key in steps)) return;
    event.preventDefault();
    chooseHit(chosenHit + steps[event.key]);
  };
  byId("writers-by").onchange = () => drawWriters(selectedTallies());
}
