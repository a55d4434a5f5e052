// The tree of the flame graph: the calls, merged by name. It is built once, and a filter only counts in it.

/**
 * @typedef {object} FlameNode
 * @property {number} id Its place in `FlameTree.nodes`, which is after that of its parent.
 * @property {FlameNode?} parent
 * @property {FlameNode[]} children
 * @property {number} depth
 * @property {Frame} frame
 *
 * @typedef {object} FlameTree
 * @property {FlameNode[]} nodes
 * @property {Int32Array} parents For each node, the id of its parent.
 * @property {number[]} leaves For each stack, the id of the node of its innermost frame.
 * @property {Uint8Array} isFolded For each call: are the stacks that end there folded?
 * @property {FlameNode[][]} nodesOfCalls For each call, its node in a whole stack [0] and in a folded one [1].
 */

/** For `everyFrame`. Without that, it folds as `folded` does. */
const flameTree = cached(/** @returns {FlameTree} */ (/** @type {boolean} */ everyFrame) => {
  const {callers, callFrames, frames} = run;
  const names = firstFramesBy(frame => nameOf(frame, everyFrame));
  /** @type {FlameNode} */
  const root = {id: 0, parent: null, children: [], depth: 0, frame: {...frames[0], name: "all", owner: "system"}};
  const nodes = [root];
  /** @type {Map<number, FlameNode>} */
  const byParentAndName = new Map();
  /** @param {FlameNode} parent @param {number} frame */
  const child = (parent, frame) => {
    const key = parent.id * frames.length + names[frame];
    let node = byParentAndName.get(key);
    if (node) return node;
    node = {id: nodes.length, parent, children: [], depth: parent.depth + 1, frame: frames[frame]};
    nodes.push(node);
    parent.children.push(node);
    byParentAndName.set(key, node);
    return node;
  };

  const isFolded = new Uint8Array(callers.length);
  const [inWhole, inFolded] = [[root], [root]];
  for (let call = 1; call < callers.length; ++call) {
    const caller = callers[call];
    const frame = callFrames[call];
    isFolded[call] = +(!everyFrame && (isFolded[caller] === 1 || !frames[frame].runtime));
    inWhole.push(isFolded[call] ? root : child(inWhole[caller], frame));
    if (everyFrame) continue;
    const continuesRun = frames[frame].runtime && frames[callFrames[caller]].runtime;
    inFolded.push(continuesRun ? inFolded[caller] : child(inFolded[caller], frame));
  }
  const nodesOfCalls = [inWhole, inFolded];
  const leaves = run.stacks.map(call => child(nodesOfCalls[isFolded[call]][callers[call]], callFrames[call]).id);
  return {nodes, parents: new Int32Array(nodes.map(node => node.parent?.id ?? 0)), leaves, isFolded, nodesOfCalls};
});

/**
 * For each node, the hits that pass through it.
 * @param {FlameTree} tree
 * @param {Tally[]} tallies
 */
function countInTree({parents, leaves}, tallies) {
  const counts = new Float64Array(parents.length);
  for (let index = 0; index < tallies.length; ++index) counts[leaves[tallies[index].stack]] += tallies[index].count;
  for (let id = parents.length - 1; id > 0; --id) counts[parents[id]] += counts[id];
  return counts;
}

/**
 * For each node: does it stand for a frame that the search has found, on the stack of one of the tallies?
 * @param {FlameTree} tree
 * @param {Tally[]} tallies
 */
function findInTree({parents, leaves, isFolded, nodesOfCalls}, tallies) {
  const found = new Uint8Array(parents.length);
  if (foundFrames.size === 0) return found;
  const {stacks, callers, callFrames} = run;
  const isFound = run.frames.map(frame => foundFrames.has(frame));
  const visited = nodesOfCalls.map(() => new Uint8Array(callers.length));
  for (let index = 0; index < tallies.length; ++index) {
    const {stack} = tallies[index];
    const way = isFolded[stacks[stack]];
    if (isFound[callFrames[stacks[stack]]]) found[leaves[stack]] = 1;
    for (let call = callers[stacks[stack]]; call !== 0 && !visited[way][call]; call = callers[call]) {
      visited[way][call] = 1;
      if (isFound[callFrames[call]]) found[nodesOfCalls[way][call].id] = 1;
    }
  }
  return found;
}

/**
 * For each stack: does it pass through that node?
 * @param {FlameTree} tree
 * @param {number} id
 */
function stacksUnder({parents, leaves}, id) {
  const isUnder = new Uint8Array(parents.length);
  isUnder[id] = 1;
  for (let each = id + 1; each < parents.length; ++each) isUnder[each] = isUnder[parents[each]];
  return leaves.map(leaf => isUnder[leaf] === 1);
}
