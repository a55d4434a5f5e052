// The sticky bar: the choice of a watch, the count, a chip for each filter, and the search.

/** @returns {{label: string, undo: Partial<View>}[]} The filters that have no control of their own in the bar. */
function activeFilters() {
  const {frame, span, thread, writer} = view;
  const filters = [];
  if (frame !== 0) filters.push({label: `under ${nameOf(flameTree(view.everyFrame).nodes[frame].frame)}`, undo: {frame: 0}});
  if (span) {
    const [from, to] = span.map(slice => duration(slice * run.sliceNs, (span[1] - span[0]) * run.sliceNs / 100));
    filters.push({label: `${from} to ${to}`, undo: {span: null}});
  }
  if (thread !== null) filters.push({label: run.threads[thread], undo: {thread: null}});
  if (writer) {
    const {watch, name, place} = describeWriter(writer);
    const label = `${run.watches.length > 1 ? `${watch} ` : ""}${writer.by === "caller" ? "called from" : "by"} ${name} ${place}`;
    filters.push({label, undo: {writer: null}});
  }
  return filters;
}

/** @param {Selected} selected */
function drawFilterBar({total}) {
  const hadFocus = byId("filters").contains(document.activeElement);
  const chips = activeFilters().map(({label, undo}) =>
    Object.assign(chip(() => update(undo), `× ${label}`), {title: `${label}\nRemove this filter; Esc removes them all`}));
  byId("filters").replaceChildren(...chips);
  if (hadFocus) (chips[0] ?? byId("search")).focus({preventScroll: true});

  const isFiltered = chips.length > 0 || view.watch !== null || searchWords().length > 0;
  const all = counted(everyHit, isTimed && everyHit < run.hits ? `kept ${run.noun}` : run.noun);
  byId("selected").textContent = isFiltered ? `${grouped(total)} of ${all}` : all;
  controlById("watch").value = String(view.watch ?? "");
  if (controlById("search").value !== view.search) controlById("search").value = view.search;
}

function startFilterBar() {
  const watch = controlById("watch");
  watch.append(...run.watches.map(({name}, index) => new Option(name, String(index))));
  watch.hidden = run.watches.length < 2;
  // A writer is of one watch, and would leave nothing of another.
  watch.onchange = () => update({watch: watch.value === "" ? null : +watch.value, writer: null});
  byId("search").oninput = () => update({search: controlById("search").value});
  document.onkeydown = event => {
    if (event.key === "Escape") {
      update(noFilter);
      if (document.activeElement && document.activeElement !== document.body) keepInWindow(document.activeElement);
    } else if (event.key === "/" && event.target !== byId("search")) {
      event.preventDefault();
      byId("search").focus({preventScroll: true});
      controlById("search").select();
    }
  };
}
