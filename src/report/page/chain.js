// The page of `why`: the write to blame, the symptom, and the chain between the two.

/**
 * @param {string} title
 * @param {...Node} parts
 */
function widePanel(title, ...parts) {
  return make("section", "finding", make("div", "heading", make("h2", "", title)), ...parts);
}

/** @param {Cause} cause */
function culpritPanel({kind, reason, text, instruction, stack}) {
  return make("section", "finding",
    make("div", "heading", make("h2", "bad", kind.replace(/-/g, " ")), frameLabel(ownFrame(stack))),
    make("p", "", reason),
    make("p", "quiet", kind === "origin" ? "This is where the value came from; the mistake may lie elsewhere." : ""),
    make("h3", "code", text), make("p", "code quiet", instruction), make("div", "scroll", stackView(stack)));
}

/** @param {Cause} cause */
function chainLink({kind, blamed, reason, text, instruction, stack}) {
  const summary = [make("b", blamed ? "bad" : "", kind.replace(/-/g, " ")), make("code", "", text), frameLabel(ownFrame(stack))];
  return stackDisclosure(blamed ? "cause blamed" : "cause", summary, stack,
    make("p", "", reason), make("p", "code quiet", instruction));
}

/** @param {Explanation} why */
function drawChain(why) {
  drawHeader("why", [why.symptom || "No symptom"], [
    {label: "verdict", value: why.verdict.replace(/-/g, " "), isBad: why.verdict !== "found"},
    {label: why.runs === 1 ? "run" : "runs", value: grouped(why.runs)},
  ]);
  drawNotices([why.advice]);
  const hasSteps = why.causes.some(cause => !cause.blamed);
  byId("panels").replaceChildren(
    ...why.causes.filter(cause => cause.blamed).map(culpritPanel),
    ...run.stacks[why.stack] !== 0 ? [widePanel("Where it showed", make("div", "scroll", stackView(why.stack)))] : [],
    ...hasSteps ? [widePanel("How it came there, newest first", ...why.causes.map(chainLink))] : [],
    ...why.command ? [widePanel("That word's whole history", make("p", "code", why.command))] : []);
}
