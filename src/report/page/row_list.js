// A list of any length, of which only the rows around the visible ones are elements. Rows may differ in height.

/** The height of a row of one line, which is what a row that is not made is taken to need. */
const listRowHeight = 25;
/** So many are made above the visible rows, and below them. */
const spareListRows = 6;

/** It is one stop for the Tab key, and keeps the focus itself, since its rows come and go. The arrows move a cursor. */
class RowList {
  /**
   * @param {HTMLElement} element
   * @param {object} client
   * @param {(index: number) => HTMLElement} client.makeRow
   * @param {(index: number) => void} client.choose For a click or Enter.
   * @param {(index: number) => void} [client.move] After a key has moved the cursor.
   */
  constructor(element, client) {
    this.element = element;
    this.client = client;
    this.head = make("div", "row head");
    this.body = make("div", "");
    this.scroller = make("div", "scroll", this.body);
    this.count = 0;
    this.cursor = 0;
    /** The index of the first of `rows`. */
    this.first = 0;
    /** @type {HTMLElement[]} */
    this.rows = [];

    this.head.setAttribute("role", "row");
    this.scroller.tabIndex = -1;
    this.scroller.onfocus = () => element.focus({preventScroll: true});
    this.scroller.onscroll = () => this.followScroll();
    new ResizeObserver(() => this.followScroll()).observe(this.scroller);
    element.onkeydown = event => this.onKey(event);
    element.append(this.head, this.scroller);
  }

  /** @param {HTMLElement[]} cells */
  setTitles(cells) {
    for (const cell of cells) cell.setAttribute("role", "columnheader");
    this.head.replaceChildren(...cells);
  }

  /**
   * Shows new content, and scrolls to the cursor.
   * @param {number} count
   * @param {number} cursor
   * @param {string} emptyText
   */
  show(count, cursor, emptyText) {
    const {scrollTop, clientHeight} = this.scroller;
    const offset = clamp((this.rows[this.cursor - this.first]?.offsetTop ?? 0) - scrollTop, 0, clientHeight);
    Object.assign(this, {count, cursor: clamp(cursor, 0, count - 1)});
    this.element.setAttribute("aria-rowcount", String(count + 1));
    this.head.hidden = count === 0;
    this.makeRows(this.cursor - Math.floor(offset / listRowHeight));
    if (count === 0) return this.body.append(make("p", "empty", emptyText));
    // The cursor stays at its height on the screen, so that a row does not move away from under a click.
    this.scroller.scrollTop = this.rows[this.cursor - this.first].offsetTop - offset;
    this.moveCursor(this.cursor);
  }

  /** @param {number} index */
  moveCursor(index) {
    if (this.count === 0) return;
    this.rows[this.cursor - this.first]?.classList.remove("cursor");
    this.cursor = clamp(index, 0, this.count - 1);
    // From below, the cursor comes into view at the bottom, so the rows above it are needed.
    if (this.cursor >= this.first + this.rows.length) this.makeRows(this.cursor - this.rowsInView());
    else if (this.cursor < this.first) this.makeRows(this.cursor);
    const row = this.rows[this.cursor - this.first];
    row.classList.add("cursor");
    this.element.setAttribute("aria-activedescendant", row.id);
    scrollToShow(this.scroller, row.offsetTop, row.offsetHeight);
  }

  /**
   * Makes the rows that show when that one is at the top, and pads for the others.
   * @param {number} index
   */
  makeRows(index) {
    const first = this.firstAround(index);
    this.first = first;
    this.rows = Array.from({length: this.rowsWanted()}, (_, offset) => this.makeRow(first + offset));
    this.body.replaceChildren(...this.rows);
    this.body.style.padding = `${first * listRowHeight}px 0 ${(this.count - first - this.rows.length) * listRowHeight}px`;
  }

  rowsInView() {
    return Math.floor(this.scroller.clientHeight / listRowHeight);
  }

  /** Enough for the greatest height that the style sheet allows the list's panel. */
  rowsWanted() {
    const panel = /** @type {HTMLElement} */ (this.element.parentElement);
    const room = parseFloat(getComputedStyle(panel).maxHeight) - 2 * listRowHeight;
    return Math.min(Math.ceil(Math.max(room, 0) / listRowHeight) + 2 * spareListRows, this.count);
  }

  /** @param {number} index */
  firstAround(index) {
    return clamp(index - spareListRows, 0, this.count - this.rowsWanted());
  }

  /** @param {number} index */
  makeRow(index) {
    const row = this.client.makeRow(index);
    row.id = `${this.element.id}-${index}`;
    row.classList.toggle("cursor", index === this.cursor);
    row.setAttribute("role", "row");
    row.setAttribute("aria-rowindex", String(index + 2));
    for (const cell of row.children) cell.setAttribute("role", "gridcell");
    row.onclick = () => {
      // The end of a drag that has selected text, to copy it.
      if (getSelection()?.type === "Range" && row.contains(getSelection()?.anchorNode ?? null)) return;
      this.moveCursor(index);
      this.client.choose(index);
    };
    return row;
  }

  followScroll() {
    const {scroller, rows, first, count} = this;
    const top = scroller.scrollTop;
    const last = rows[rows.length - 1];
    if (!last) return;
    const seen = top < rows[0].offsetTop ? -1 : rows.findIndex(row => row.offsetTop + row.offsetHeight > top);
    const isAtEnd = top + scroller.clientHeight >= scroller.scrollHeight - 1;
    const rowsPastLast = (top - last.offsetTop) / listRowHeight;
    const guess = rowsPastLast < 0 ? top / listRowHeight : first + rows.length - 1 + rowsPastLast;
    const index = seen >= 0 ? first + seen : clamp(Math.floor(guess), 0, count - 1);
    const wanted = this.firstAround(index);
    const isAtEdge = wanted === 0 || wanted === count - this.rowsWanted();
    if (rows.length === this.rowsWanted() && Math.abs(wanted - first) < (isAtEdge ? 1 : spareListRows / 2)) return;

    const offset = seen >= 0 ? rows[seen].offsetTop - top : 0;
    this.makeRows(index);
    const newTop = isAtEnd ? scroller.scrollHeight : this.rows[index - this.first].offsetTop - offset;
    // Setting the position ends a smooth scroll, so it is left alone where the padding was right.
    if (Math.abs(newTop - scroller.scrollTop) >= 1) scroller.scrollTop = newTop;
  }

  /** @param {KeyboardEvent} event */
  onKey(event) {
    const page = Math.max(this.rowsInView() - 1, 1);
    /** @type {Record<string, number>} */
    const steps = {ArrowDown: 1, ArrowUp: -1, PageDown: page, PageUp: -page, End: Infinity, Home: -Infinity};
    if (this.count === 0 || !(event.key in steps || event.key === "Enter" || event.key === " ")) return;
    event.preventDefault();
    this.moveCursor(this.cursor + (steps[event.key] ?? 0));
    (event.key in steps ? this.client.move : this.client.choose)?.(this.cursor);
    keepInWindow(this.element);
  }
}
