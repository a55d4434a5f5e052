// The flame graph, with the outermost frame on top. Like a `RowList`, it keeps the focus itself and has a cursor.

/** @typedef {{node: FlameNode, left: number}} FlameBox `left` counts hits. */

const flameRowHeight = 22;
const narrowestFramePx = 3;

const flame = {
  element: byId("flame"),
  /** @type {FlameBox[][]} By depth, and from left to right: the nodes that are wide enough to see. */
  rows: [],
  /** From `countInTree`. */
  counts: new Float64Array(),
  /** From `findInTree`. */
  isFound: new Uint8Array(),
  /** @type {FlameNode?} */
  cursor: null,
  /** The rows that have elements: from, and up to but not including. */
  made: [0, 0],
};

/**
 * @param {FlameNode} root
 * @param {FlameNode} cursor It gets a box however narrow it is, as do its callers.
 */
function layOutFlame(root, cursor) {
  const {counts} = flame;
  const toCursor = new Set();
  for (let node = /** @type {FlameNode?} */ (cursor); node; node = node.parent) toCursor.add(node);
  const least = counts[0] * narrowestFramePx / Math.max(flame.element.clientWidth, 1);
  const rows = [];
  for (let row = counts[0] > 0 ? [{node: root, left: 0}] : []; row.length > 0;) {
    rows.push(row);
    const next = [];
    for (let {node, left} of row) {
      const children = node.children.filter(child => counts[child.id] >= least || toCursor.has(child));
      for (const child of children.sort((one, other) => counts[other.id] - counts[one.id])) {
        next.push({node: child, left});
        left += counts[child.id];
      }
    }
    row = next;
  }
  return rows;
}

/**
 * @param {FlameNode?} node
 * @param {boolean} isPointedAt
 */
function showFlameCaption(node, isPointedAt = false) {
  const caption = byId("flame-caption");
  caption.hidden = !node || flame.rows.length === 0 || !(isPointedAt || flame.element.matches(":focus-visible"));
  if (!node || caption.hidden) return;
  const count = flame.counts[node.id];
  const holds = flame.isFound[node.id] && !foundFrames.has(node.frame) ? " · holds a match" : "";
  caption.replaceChildren(make("b", "", nameOf(node.frame)),
    ` ${counted(count, run.noun)}, ${share(count, flame.counts[0])}${holds}`);
}

/**
 * Where there is too little room, a method's class is cut before its own name is.
 * @param {string} name
 */
function flameLabel(name) {
  const end = name.lastIndexOf("::");
  return end > 0 ? [make("span", "scope", name.slice(0, end)), make("span", "", name.slice(end))] : [name];
}

/** @param {FlameBox} box */
function flameElement({node, left}) {
  const [count, total] = [flame.counts[node.id], flame.counts[0]];
  const element = make("div", flame.isFound[node.id] ? "match" : node.frame.owner);
  // A part of one letter tells nothing, and takes as long to lay out as a name.
  if (count / total > 0.025) element.append(...flameLabel(nameOf(node.frame)));
  element.id = `flame-${node.id}`;
  element.classList.toggle("above", node.depth < flameTree(view.everyFrame).nodes[view.frame].depth);
  element.classList.toggle("cursor", node === flame.cursor);
  element.setAttribute("role", "treeitem");
  element.setAttribute("aria-level", String(node.depth + 1));
  element.setAttribute("aria-label", `${nameOf(node.frame)}: ${counted(count, run.noun)}`);
  element.setAttribute("aria-selected", String(node.id === view.frame));
  element.style.left = `${100 * left / total}%`;
  element.style.width = `max(${100 * count / total}%, ${narrowestFramePx}px)`;
  element.style.top = `${node.depth * flameRowHeight}px`;
  element.onclick = () => {
    flame.cursor = node;
    update({frame: node.id});
  };
  element.onpointermove = () => showFlameCaption(node, true);
  return element;
}

/** The rows that show: from, and up to but not including. */
function flameRowsInView() {
  const {scrollTop, clientHeight} = flame.element;
  return [Math.floor(scrollTop / flameRowHeight), Math.ceil((scrollTop + clientHeight) / flameRowHeight)];
}

function makeFlameRows() {
  const spareRows = 4;
  const [from, to] = flameRowsInView();
  flame.made = [Math.max(from - spareRows, 0), to + spareRows];
  const elements = flame.rows.slice(...flame.made).flat().map(flameElement);
  byId("flame-rows").replaceChildren(...flame.rows.length > 0 ? elements : [make("p", "empty", noHitsText())]);
}

function followFlameScroll() {
  const [from, to] = flameRowsInView();
  if (from < flame.made[0] || to > flame.made[1]) makeFlameRows();
}

/**
 * @param {FlameNode} node
 * @param {number} rowsAround So many rows above and below it are brought into view too.
 */
function moveFlameCursor(node, rowsAround) {
  flame.cursor = node;
  flame.element.setAttribute("aria-activedescendant", `flame-${node.id}`);
  const margin = clamp((flame.element.clientHeight - flameRowHeight) / 2, 0, rowsAround * flameRowHeight);
  scrollToShow(flame.element, node.depth * flameRowHeight - margin, flameRowHeight + 2 * margin);
  showFlameCaption(node);
}

/**
 * Of the nodes that the search has found, the one with the most hits.
 * @param {FlameTree} tree
 */
function largestFound({nodes}) {
  const {counts, isFound} = flame;
  let largest = isFound.indexOf(1);
  for (let id = largest; id >= 0; id = isFound.indexOf(1, id + 1))
    if (counts[id] > counts[largest]) largest = id;
  return largest >= 0 ? nodes[largest] : null;
}

/**
 * @param {Selected} selected
 * @param {Partial<View>} change
 */
function drawFlame({tallies}, change) {
  const tree = flameTree(view.everyFrame);
  flame.counts = countInTree(tree, tallies);
  flame.isFound = findInTree(tree, tallies);
  const found = largestFound(tree);
  // While the user is in the graph, the cursor stays where it is.
  const isHeld = document.activeElement === flame.element && flame.cursor === tree.nodes[flame.cursor?.id ?? 0];
  let cursor = (isHeld ? flame.cursor : found) ?? tree.nodes[view.frame];
  while (flame.counts[cursor.id] === 0 && cursor.parent) cursor = cursor.parent;

  flame.rows = layOutFlame(tree.nodes[0], cursor);
  byId("flame-rows").style.height = flame.rows.length > 0 ? `${flame.rows.length * flameRowHeight}px` : "";
  byId("flame-note").textContent = flame.rows.length === 0 ? "" :
    found ? "Matches are green" : "Choose a frame to zoom and filter";
  // A change of the span or the thread leaves the graph where the user has scrolled it.
  if ("frame" in change || "search" in change) moveFlameCursor(cursor, isHeld ? 0 : 5);
  else flame.cursor = cursor;
  makeFlameRows();
}

/** @param {KeyboardEvent} event */
function onFlameKey(event) {
  const from = flame.cursor;
  if (!from || flame.rows.length === 0 || event.altKey || event.metaKey) return;
  const row = flame.rows[from.depth].map(box => box.node);
  /** @type {Record<string, FlameNode|null|undefined>} */
  const targets = {
    ArrowUp: from.parent,
    ArrowDown: flame.rows[from.depth + 1]?.find(box => box.node.parent === from)?.node,
    ArrowLeft: row[row.indexOf(from) - 1],
    ArrowRight: row[row.indexOf(from) + 1],
    Home: flame.rows[0][0].node,
  };
  if (event.key === "Enter" || event.key === " ") {
    update({frame: from.id});
  } else if (event.key in targets) {
    moveFlameCursor(targets[event.key] ?? from, 1);
    makeFlameRows();
  } else {
    return;
  }
  event.preventDefault();
  keepInWindow(flame.element);
}

function startFlame() {
  const {element} = flame;
  element.onkeydown = onFlameKey;
  element.onscroll = followFlameScroll;
  element.onpointerleave = () => showFlameCaption(flame.cursor);
  element.onblur = () => showFlameCaption(null);
  element.onfocus = () => {
    if (!flame.cursor || !element.matches(":focus-visible")) return;
    moveFlameCursor(flame.cursor, 0);
    followFlameScroll();
  };
  new ResizeObserver(followFlameScroll).observe(element);
}
