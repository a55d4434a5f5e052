// The page of a hunt: its findings, in place of the hits.

/** @param {Member} member */
function memberRow({address, path, size, users}) {
  const lines = users.map(({text, stack}) =>
    make("div", "", text, ...stack === undefined ? [] : [" in ", frameLabel(ownFrame(stack))]));
  return make("div", "row member",
    make("span", "quiet", address), make("b", "", path), make("span", "number", counted(size, "byte")),
    make("div", "", ...lines));
}

/** @param {Finding} finding */
function findingPanel(finding) {
  const sides = finding.sides.map(({text, instruction, stack}) =>
    make("div", "", make("h3", "code", text), make("p", "code quiet", instruction), make("div", "scroll", stackView(stack))));
  return make("section", "finding",
    make("div", "heading", make("h2", "", finding.title), make("code", "name", finding.subject),
      make("span", "quiet", finding.extent)),
    make("p", "", finding.advice),
    make("div", "sides", ...sides),
    ...finding.also ? [make("p", "quiet", finding.also)] : [],
    ...finding.line.length > 0 ? [make("h3", "", "The cache line"), ...finding.line.map(memberRow)] : []);
}

/** @param {Hunt} hunt */
function drawHunt({quarry, result, samples, caveats, findings}) {
  drawHeader(quarry, ["A hunt for ", make("code", "", quarry)], [
    {label: findings.length === 1 ? "finding" : "findings", value: grouped(findings.length)},
    {label: "samples", value: grouped(samples)},
  ]);
  const sentence = (/** @type {string} */ text) => `${text[0].toUpperCase()}${text.slice(1)}.`;
  drawNotices(caveats.map(sentence));
  const nothing = make("section", "", make("p", "empty", sentence(result)));
  byId("panels").replaceChildren(...findings.length > 0 ? findings.map(findingPanel) : [nothing]);
}
