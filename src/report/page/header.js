// What stands above the panels, and never changes: the title, the figures and the notices.

/**
 * @param {string} name For the browser's tab.
 * @param {(Node|string)[]} title
 * @param {{label: string, value: string, isBad?: boolean}[]} facts One with no value is left out.
 */
function drawHeader(name, title, facts) {
  document.title = `${name} · trapline`;
  byId("title").replaceChildren(...title);
  const when = run.startMs ? `${new Date(run.startMs).toISOString().slice(0, 19).replace("T", " ")} UTC` : "";
  const exit = run.exit && `the command ${run.exit}`;
  byId("origin").textContent =
    [run.command, run.host, when, run.engine && `${run.engine} engine`, exit].filter(Boolean).join(" · ");
  for (const {label, value, isBad} of [...facts, {label: "duration", value: run.durationNs > 0 ? duration(run.durationNs) : ""}])
    if (value) byId("facts").append(make("div", "", make("dt", "", label), make("dd", isBad ? "bad" : "", value)));
}

/** @param {(string|false)[]} texts The run's own warnings follow them. */
function drawNotices(texts) {
  const mostWarnings = 10;
  const warnings = eventsOf("warning").map(event => event.text)
    .filter(text => !texts.some(other => other && other.includes(text)));
  const more = warnings.length > mostWarnings && "There are more warnings, which the text format shows.";
  for (const text of [...texts, ...warnings.slice(0, mostWarnings), more])
    if (text) byId("notices").append(make("p", "notice", text));
}

function drawCrashesAndBlocks() {
  for (const {text, instruction, stack} of eventsOf("crash").slice(0, 5)) {
    const {name, place} = ownFrame(stack);
    const headline = ["Crash in ", make("b", "", make("code", "", name)), ` ${place}: ${text}`];
    byId("notices").append(stackDisclosure("notice bad", headline, stack, make("p", "code", instruction)));
  }
  const blocks = eventsOf("block").map(({text, time, stack}) => stackDisclosure("", [`${timestamp(time ?? 0)}  ${text}`], stack));
  if (blocks.length > 0)
    byId("notices").append(make("details", "notice", make("summary", "", "The blocks under the watches"), ...blocks));
}

function drawHeaderOfWatches() {
  const names = run.watches.map(watch => watch.name).join(", ");
  const isExact = run.lost === 0 && run.gaps.length === 0;
  drawHeader(names, ["Who touched ", make("code", "", names), "?"], [
    {label: run.hits === 1 ? run.noun : `${run.noun}s`, value: grouped(run.hits)},
    {label: run.threads.length === 1 ? "thread" : "threads", value: run.threads.length > 0 ? grouped(run.threads.length) : ""},
    {label: "lost", value: grouped(run.lost), isBad: run.lost > 0},
    {label: "cover", value: isExact ? "exact" : "not exact", isBad: !isExact},
  ]);
  drawCrashesAndBlocks();
  drawNotices([
    run.lost > 0 && `${counted(run.lost, "hit")} could not be kept, and no count includes ${run.lost === 1 ? "it" : "them"}.` +
      (isTimed && eventsOf("lost").length > 0 ? " Red lines in the chart show when." : ""),
    ...run.gaps.map(gap => `Not exact: ${gap}.`),
    run.watchedShare !== null && `Only ${share(run.watchedShare, 1)} of the run was watched; the counts are of that part.`,
    !run.seesKernel && "Accesses by system calls, such as read(2), were not seen.",
    run.unseen > 0 && `${counted(run.unseen, "change")} came with no hit. The first: ${eventsOf("unseen")[0]?.text}.`,
    run.totals.length > 0 && (isTimed
      ? `Of ${counted(run.hits, run.noun)}, ${grouped(everyHit)} were kept. The panels show those, unless they say otherwise.`
      : "Only the summary was kept, so there are no single hits."),
  ]);
}
