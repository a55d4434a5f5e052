// The flame graph, with the outermost frame on top.

/** @typedef {{frame: Frame, count: number, children: Map<string, FlameNode>}} FlameNode */

const flameRowHeight = 22;
const narrowestFrame = 0.002;

/** @param {Tally[]} tallies */
function flameTree(tallies) {
  /** @type {FlameNode} */
  const root = {frame: {...unknownFrame, name: "all"}, count: 0, children: new Map()};
  for (const {stack, count} of tallies) {
    let node = root;
    root.count += count;
    for (const frame of [...stacks[stack]].reverse()) {
      const child = node.children.get(frame.name) ?? {frame, count: 0, children: new Map()};
      node.children.set(frame.name, child);
      child.count += count;
      node = child;
    }
  }
  return root;
}

/**
 * @param {FlameNode} node
 * @param {string[]} path
 * @param {number} left From 0 to 1.
 * @param {number} width
 * @param {number} total
 */
function flameButton({frame, count}, path, left, width, total) {
  const button = make("button", matchesSearch(frame) ? "match" : frame.owner, frame.name);
  const isCurrent = path.length === filter.path.length;
  button.classList.toggle("above", path.length < filter.path.length);
  button.setAttribute("aria-current", String(isCurrent));
  button.tabIndex = isCurrent ? 0 : -1;
  button.title = `${frame.name}: ${counted(count, run.noun)}, ${share(count, total)}`;
  Object.assign(button.style, {left: `${100 * left}%`, width: `${100 * width}%`, top: `${path.length * flameRowHeight}px`});
  button.onclick = () => changeFilter({path});
  return button;
}

/** @param {Tally[]} tallies */
function drawFlame(tallies) {
  const root = flameTree(tallies);
  const buttons = [];
  const queue = [{node: root, path: /** @type {string[]} */ ([]), left: 0, width: 1}];
  for (const {node, path, left, width} of queue) {
    buttons.push(flameButton(node, path, left, width, root.count));
    let edge = left;
    for (const child of [...node.children.values()].sort((one, other) => other.count - one.count)) {
      const childWidth = child.count / root.count;
      if (childWidth >= narrowestFrame) queue.push({node: child, path: [...path, child.frame.name], left: edge, width: childWidth});
      edge += childWidth;
    }
  }
  refill(byId("flame"), buttons);

  const matching = totalOf(tallies.filter(tally => stacks[tally.stack].some(matchesSearch)));
  byId("flame-note").textContent = controlById("search").value
    ? `${counted(matching, run.noun)} (${share(matching, root.count)}) match the search`
    : "Choose a frame to zoom and filter";
}

/** @param {KeyboardEvent} event */
function moveInFlame(event) {
  const from = /** @type {HTMLElement} */ (event.target);
  const buttons = /** @type {HTMLElement[]} */ ([...byId("flame").children]);
  /** @param {number} rows */
  const row = rows => buttons.filter(each => each.offsetTop === from.offsetTop + rows * flameRowHeight);
  /** @param {HTMLElement} outer @param {HTMLElement} inner */
  const spans = (outer, inner) => {
    const offset = parseFloat(inner.style.left) + parseFloat(inner.style.width) / 2 - parseFloat(outer.style.left);
    return offset > 0 && offset < parseFloat(outer.style.width);
  };
  /** @type {Record<string, HTMLElement|undefined>} */
  const neighbours = {
    ArrowUp: row(-1).find(each => spans(each, from)),
    ArrowDown: row(1).find(each => spans(from, each)),
    ArrowLeft: row(0)[row(0).indexOf(from) - 1],
    ArrowRight: row(0)[row(0).indexOf(from) + 1],
  };
  if (!(event.key in neighbours)) return;
  event.preventDefault();
  neighbours[event.key]?.focus();
}
