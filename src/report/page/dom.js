// Making elements, scrolling to them, and wording numbers.
// Text from the run only ever becomes text nodes, never markup.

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
 * A name that wraps after a `::` sooner than within a word.
 * @param {string} className
 * @param {string} name
 */
function nameSpan(className, name) {
  return make("span", className, ...name.split("::").flatMap((part, index) => index > 0 ? ["::", make("wbr", ""), part] : part));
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
 * Scrolls `scroller` no further than it takes to show that part of its content, or else the top of that part.
 * @param {HTMLElement} scroller
 * @param {number} top
 * @param {number} height
 */
function scrollToShow(scroller, top, height) {
  scroller.scrollTop = Math.min(Math.max(scroller.scrollTop, top + height - scroller.clientHeight), top);
}

/**
 * Scrolls the window to the most that fits in it of: the hits with their stack, the element's panel, the element.
 * @param {Element} element
 */
function keepInWindow(element) {
  if (byId("bar").contains(element)) return;
  const room = innerHeight - byId("bar").offsetHeight;
  const wholes = [element.closest("#hits-and-detail"), element.closest("section")];
  (wholes.find(each => each && each.clientHeight < room) ?? element).scrollIntoView({block: "nearest"});
}

/**
 * @param {number} value
 * @param {number} low
 * @param {number} high
 */
function clamp(value, low, high) {
  return Math.max(Math.min(value, high), low);
}

const numberFormat = new Intl.NumberFormat("en-US");

/** @param {number} count */
function grouped(count) {
  return numberFormat.format(count);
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

/** @param {number} ns Since the start. */
function timestamp(ns) {
  return `${(ns / 1e9).toFixed(6)} s`;
}

const threadColours = 8;

/**
 * The last colour serves all further threads.
 * @param {number} thread
 */
function colourOfThread(thread) {
  return Math.min(thread, threadColours - 1);
}

/** @param {number} thread */
function swatch(thread) {
  const dot = make("span", "swatch");
  dot.style.background = `var(--thread-${colourOfThread(thread)})`;
  return dot;
}
