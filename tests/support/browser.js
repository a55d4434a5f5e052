// What a script of `run_in_browser` can call. A page is opened in a frame, whose size is then its window's.
"use strict";

function send(kind, text = "") {
  console.log(`@${kind}@${encodeURIComponent(text)}@`);
}

function say(text) {
  send("said", text);
}

function drive(script) {
  script().then(() => send("done"), error => send("thrown", `${error}\n${error.stack}`));
}

/** Each action returns once the browser has painted its result, and throws if the page has. */
class Page {
  constructor(frame) {
    this.frame = frame;
    this.window.addEventListener("error", event => this.error = event.error);
  }

  get window() { return this.frame.contentWindow; }
  get document() { return this.frame.contentDocument; }

  all(selector) {
    return [...this.document.querySelectorAll(selector)];
  }

  /** The first element that holds `text`. */
  one(selector, text = "") {
    const element = this.all(selector).find(each => each.textContent.includes(text));
    if (!element) throw new Error(`there is no ${selector} with "${text}"`);
    return element;
  }

  text(selector) {
    return this.all(selector).map(each => each.textContent.trim()).join("|");
  }

  async painted() {
    await new Promise(resolve => this.window.requestAnimationFrame(() => setTimeout(resolve)));
    if (this.error) throw this.error;
  }

  /** For what the page does in a later task. It counts frames, of which a loaded machine paints fewer. */
  async until(condition) {
    for (let frames = 0; !condition(); ++frames) {
      if (frames === 300) throw new Error(`waited in vain for ${condition}`);
      await this.painted();
    }
  }

  dispatch(element, kind, type, options = {}) {
    element.dispatchEvent(new this.window[kind](type, {bubbles: true, cancelable: true, ...options}));
    return this.painted();
  }

  click(selector, text) {
    this.one(selector, text).click();
    return this.painted();
  }

  /** As the Tab key would, but with no help from the browser's own scrolling. */
  focus(selector) {
    this.one(selector).focus({preventScroll: true, focusVisible: true});
    return this.painted();
  }

  press(key) {
    return this.dispatch(this.document.activeElement, "KeyboardEvent", "keydown", {key});
  }

  /** Sets an input or a select. */
  enter(selector, value) {
    const control = this.one(selector);
    control.value = value;
    return this.dispatch(control, "Event", control.tagName === "SELECT" ? "change" : "input");
  }

  /** At that fraction of the chart's width. */
  point(type, fraction) {
    const {left, width} = this.one("#chart").getBoundingClientRect();
    return this.dispatch(this.one("#chart"), "PointerEvent", type, {clientX: left + fraction * width});
  }

  scroll(selector, fraction) {
    const scroller = this.one(selector);
    scroller.scrollTop = fraction * (scroller.scrollHeight - scroller.clientHeight);
    return this.painted();
  }

  /** Can its corners be seen: are they inside the window and its scrollers, and under nothing else? */
  shows(element) {
    const {left, right, top, bottom} = element.getBoundingClientRect();
    return [[left + 2, top + 2], [right - 2, bottom - 2]]
      .every(([x, y]) => element.contains(this.document.elementFromPoint(x, y)));
  }
}

/** Closes the page that was open before. */
async function openPage(name, {width = 1280, height = 800, address = ""} = {}) {
  const frame = Object.assign(document.createElement("iframe"), {src: `${name}.html${address}`, width, height});
  document.body.replaceChildren(frame);
  await new Promise(resolve => frame.onload = resolve);
  frame.contentWindow.focus();
  const page = new Page(frame);
  await page.painted();
  return page;
}
