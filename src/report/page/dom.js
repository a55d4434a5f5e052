// Making elements and wording numbers. Text from the run only ever becomes text nodes, never markup.

/** @param {string} id */
function byId(id) {
  return /** @type {HTMLElement} */ (document.getElementById(id));
}

/** @param {string} id An input or a select. */
function controlById(id) {
  return /** @type {HTMLInputElement} */ (byId(id));
}

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {string} className
 * @param {...(Node|string)} children
 */
function make(tag, className, ...children) {
  const element = document.createElement(tag);
  if (className) element.className = className;
  element.append(...children);
  return element;
}

/**
 * @param {() => void} action
 * @param {...(Node|string)} children
 */
function chip(action, ...children) {
  const button = make("button", "chip", ...children);
  button.onclick = action;
  return button;
}

/**
 * Replaces the children. If one of them had the focus, its successor gets it.
 * @param {HTMLElement} parent
 * @param {Node[]} children
 */
function refill(parent, children) {
  const focusable = () => /** @type {HTMLElement[]} */ ([...parent.querySelectorAll("button, [tabindex]")]);
  const position = focusable().findIndex(each => each === document.activeElement);
  parent.replaceChildren(...children);
  if (position < 0) return;
  const successors = focusable();
  const current = successors.find(each => each.getAttribute("aria-current") === "true");
  (current ?? successors[Math.min(position, successors.length - 1)])?.focus({preventScroll: true});
}

/** @param {number} count */
function grouped(count) {
  return count.toLocaleString("en-US");
}

/**
 * @param {number} count
 * @param {string} noun
 */
function counted(count, noun) {
  return `${grouped(count)} ${noun}${count === 1 ? "" : "s"}`;
}

/**
 * Never 0% or 100% unless it is exactly that.
 * @param {number} part
 * @param {number} whole
 */
function share(part, whole) {
  const percent = whole ? 100 * part / whole : 0;
  if (part > 0 && percent < 0.1) return "<0.1%";
  return part < whole && percent > 99.9 ? ">99.9%" : `${+percent.toFixed(1)}%`;
}

/**
 * @param {number} ns
 * @param {number} resolution The smallest difference that must show.
 */
function duration(ns, resolution = ns / 100) {
  /** @type {[number, string]} */
  const [scale, unit] = ns >= 1e9 ? [1e9, "s"] : ns >= 1e6 ? [1e6, "ms"] : [1e3, "µs"];
  const digits = Math.ceil(Math.log10(scale / Math.max(resolution, 1)));
  return `${+(ns / scale).toFixed(Math.max(digits, 0))} ${unit}`;
}

/**
 * The eighth colour serves all further threads.
 * @param {number} thread
 */
function threadColour(thread) {
  return `--thread-${Math.min(thread, 7)}`;
}

/** @param {number} thread */
function swatch(thread) {
  const dot = make("span", "swatch");
  dot.style.background = `var(${threadColour(thread)})`;
  return dot;
}

/** @param {Frame} frame */
function matchesSearch(frame) {
  const words = controlById("search").value.toLowerCase();
  return words !== "" && `${frame.name}\n${frame.place}`.toLowerCase().includes(words);
}
