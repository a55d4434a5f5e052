// The page of a hunt: its findings, in place of the hits.

/** @param {Finding} finding */
function findingPanel(finding) {
  const sides = finding.sides.map(({text, instruction, stack}) =>
    make("div", "scroll", make("h3", "", text), make("p", "quiet", make("code", "", instruction)), stackTable(stack)));
  const members = finding.line.map(({address, path, size, users}) =>
    make("tr", "", make("td", "quiet", address), make("td", "name", path), make("td", "number", counted(size, "byte")), make("td", "", users)));
  return make("section", "finding",
    make("div", "heading", make("h2", "", finding.title), make("code", "name", finding.subject), make("span", "quiet", finding.extent)),
    make("p", "", finding.advice),
    make("div", "sides", ...sides),
    ...members.length > 0 ? [make("h3", "", "The cache line"), make("table", "stack", ...members)] : []);
}

/** @param {Hunt} hunt */
function drawHunt(hunt) {
  document.title = `${hunt.quarry} · trapline`;
  byId("title").replaceChildren("A hunt for ", make("code", "", hunt.quarry));
  drawFacts([
    {label: "findings", value: grouped(hunt.findings.length)},
    {label: "samples", value: grouped(hunt.samples)},
    {label: "duration", value: run.durationNs > 0 ? duration(run.durationNs) : ""},
  ]);
  const warnings = run.events.filter(event => event.kind === "warning").map(event => event.text);
  for (const text of [...hunt.caveats, ...warnings]) byId("notices").append(make("p", "notice", text));
  const draw = () => document.querySelector("main")?.replaceChildren(...hunt.findings.map(findingPanel));
  document.querySelector("nav")?.replaceChildren(byId("every-frame-label"));
  onEveryFrame(draw);
  draw();
}
