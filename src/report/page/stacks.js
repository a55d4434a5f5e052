// Reading one stack out of the tree of calls, and showing it.

/**
 * Innermost first; never empty.
 * @param {number} stack
 */
function framesOf(stack) {
  const frames = [];
  let call = run.stacks[stack];
  do frames.push(run.frames[run.callFrames[call]]);
  while ((call = run.callers[call]) !== 0);
  return frames;
}

/** @param {Frame} frame */
function nameOf(frame, everyFrame = view.everyFrame) {
  return everyFrame && frame.fullName || frame.name;
}

/**
 * The innermost frame of the program's own code; failing that, of a library that is no runtime; failing that, of all.
 * @param {number} stack
 */
function ownFrame(stack) {
  const frames = framesOf(stack);
  return frames.find(frame => frame.owner === "program") ??
    frames.find(frame => frame.owner === "system" && !frame.runtime) ?? frames[0];
}

/** @param {Frame} frame */
function frameLabel(frame) {
  return make("code", "", nameSpan("name", frame.name), ` ${frame.place}`);
}

/**
 * Each run of a runtime's frames becomes its outermost one. The first frame made the access, and stays, as does one
 * that the search has found. `flameTree` folds by the same rule.
 * @param {Frame[]} frames
 */
function folded(frames) {
  if (frames.every(frame => frame.runtime)) return frames;
  /** @param {number} index */
  const folds = index => index > 0 && frames[index]?.runtime && !foundFrames.has(frames[index]);
  let count = 0;
  return frames.flatMap((frame, index) => {
    count = folds(index) ? count + 1 : 0;
    if (count > 0 && folds(index + 1)) return [];
    return count > 1 ? {...frame, source: "", mark: `(${count} frames of ${frame.runtime})`} : frame;
  });
}

/** @param {Frame} frame */
function frameRow(frame) {
  const name = nameSpan(frame.owner === "program" ? "function name" : "function", nameOf(frame));
  const place = make("span", "place", frame.place);
  place.title = frame.path;
  return make("div", foundFrames.has(frame) ? "frame match" : "frame",
    make("span", "", name, ...frame.mark ? [make("span", "quiet", ` ${frame.mark}`)] : []),
    place,
    ...frame.source ? [make("span", "source quiet", frame.source)] : []);
}

/**
 * Takes about the room of those frames, and becomes their rows once it is scrolled into view.
 * @param {Frame[]} frames
 */
function placeholderFor(frames) {
  const placeholder = make("div", "");
  placeholder.style.height = `${20 * frames.length}px`;
  const observer = new IntersectionObserver(entries => {
    if (entries.some(entry => entry.isIntersecting)) placeholder.replaceWith(...frames.map(frameRow));
    if (!placeholder.isConnected) observer.disconnect();
  });
  observer.observe(placeholder);
  return placeholder;
}

/** @param {number} stack */
function stackView(stack) {
  const screenful = 50;
  const frames = view.everyFrame ? framesOf(stack) : folded(framesOf(stack));
  const end = frames.findIndex(frame => foundFrames.has(frame)) + screenful;
  const element = make("div", "stack", ...frames.slice(0, end).map(frameRow));
  if (end < frames.length) element.append(placeholderFor(frames.slice(end)));
  element.dataset.stack = String(stack);
  return element;
}

/**
 * A summary that opens to `parts` and a stack. The stack is not made before that.
 * @param {string} className
 * @param {(Node|string)[]} summary
 * @param {number} stack
 * @param {...Node} parts
 */
function stackDisclosure(className, summary, stack, ...parts) {
  const holder = make("div", "scroll");
  const details = make("details", className, make("summary", "", ...summary), ...parts, holder);
  details.ontoggle = () => holder.replaceChildren(...details.open ? [stackView(stack)] : []);
  return details;
}

/** @param {HTMLElement} parent */
function redrawStacks(parent) {
  for (const element of parent.querySelectorAll(".stack"))
    element.replaceWith(stackView(Number(element.getAttribute("data-stack"))));
}
