// The page of `why`: the symptom, the write to blame, and the chain between the two.

/** @param {Cause} cause */
function causePanel({kind, blamed, reason, text, instruction, stack}) {
  const [frame] = stacks[stack];
  const own = stacks[stack].find(each => each.owner === "program") ?? frame;
  const summary = make("summary", "", make("b", blamed ? "bad" : "", kind), "  ", make("code", "", text), "  ",
    make("span", "name", own.name), ` ${own.place}`);
  const details = make("details", blamed ? "cause blamed" : "cause", summary, make("p", "", reason),
    make("p", "quiet", make("code", "", instruction)), make("div", "scroll", stackTable(stack)));
  details.open = blamed;
  return details;
}

/**
 * @param {string} title
 * @param {...Node} parts
 */
function widePanel(title, ...parts) {
  return make("section", "finding", make("div", "heading", make("h2", "", title)), ...parts);
}

/** @param {Explanation} why */
function drawChain(why) {
  document.title = "why · trapline";
  byId("title").replaceChildren(why.symptom || "No symptom");
  drawFacts([
    {label: "verdict", value: why.verdict, isBad: why.verdict !== "found"},
    {label: why.runs === 1 ? "run" : "runs", value: grouped(why.runs)},
    {label: "duration", value: run.durationNs > 0 ? duration(run.durationNs) : ""},
  ]);
  const warnings = run.events.filter(event => event.kind === "warning").map(event => event.text);
  for (const text of [why.advice, ...warnings])
    if (text) byId("notices").append(make("p", "notice", text));
  const draw = () => document.querySelector("main")?.replaceChildren(
    ...run.stacks[why.stack].length > 0 ? [widePanel("Where it showed", make("div", "scroll", stackTable(why.stack)))] : [],
    ...why.causes.length > 0 ? [widePanel("How it came there, newest first", ...why.causes.map(causePanel))] : [],
    ...why.command ? [widePanel("That word's whole history", make("p", "", make("code", "", why.command)))] : []);
  document.querySelector("nav")?.replaceChildren(byId("every-frame-label"));
  onEveryFrame(draw);
  draw();
}
