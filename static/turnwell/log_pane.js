// The lines of a log that the page holds. They change around the reader, and never under them.

const MAX_ROWS = 3000;
const NEAR_EDGE = 600; // pixels from either end, within which more lines are wanted

const keyOf = (line) => `${line.worker}:${line.number}`;

function spanFor({ text, color, background, bold, italic, underline, strike }) {
  if (!(color || background || bold || italic || underline || strike)) return text;
  const span = document.createElement("span");
  span.textContent = text;
  Object.assign(span.style, {
    color: color ?? "",
    backgroundColor: background ?? "",
    fontWeight: bold ? "700" : "",
    fontStyle: italic ? "italic" : "",
    textDecoration: `${underline ? "underline" : ""} ${strike ? "line-through" : ""}`.trim(),
  });
  return span;
}

// Where the row's text has `wanted`, which is in lower case.
function rangesIn(row, wanted) {
  const text = row.textContent.toLowerCase();
  if (!text.includes(wanted)) return [];
  const nodes = [];
  for (const walker = document.createTreeWalker(row, NodeFilter.SHOW_TEXT); walker.nextNode(); ) nodes.push(walker.currentNode);
  const pointAt = (offset) => {
    for (const node of nodes) {
      if (offset <= node.length) return [node, offset];
      offset -= node.length;
    }
    return [nodes.at(-1), nodes.at(-1).length];
  };
  const ranges = [];
  for (let at = text.indexOf(wanted); at >= 0 && ranges.length < 50; at = text.indexOf(wanted, at + wanted.length)) {
    const range = new Range();
    range.setStart(...pointAt(at));
    range.setEnd(...pointAt(at + wanted.length));
    ranges.push(range);
  }
  return ranges;
}

export class LogPane {
  #element;
  #addressOf;
  #rows = new Map(); // by worker and number
  #drawn = new WeakMap(); // by row, the spans that it shows, as JSON
  #postponed = new Map(); // by row, the line that it will show once it is no longer selected
  #highlighted = "";
  #isMerged = false;
  #error = null;
  #place = null; // where the reader is, for when the pane changes its size and the lines wrap anew

  constructor(element, addressOf) {
    this.#element = element;
    this.#addressOf = addressOf;
    document.addEventListener("selectionchange", () => this.#postponed.size && this.update([...this.#postponed.values()]));
    element.addEventListener("scroll", () => this.#place?.size === this.#size && this.#notePlace());
    new ResizeObserver(() => this.#returnToPlace()).observe(element);
  }

  get first() {
    return Number(this.#element.firstElementChild?.dataset.number ?? 0);
  }

  get last() {
    return Number(this.#element.lastElementChild?.dataset.number ?? 0);
  }

  get isFull() {
    return this.#rows.size >= MAX_ROWS;
  }

  get isNearTop() {
    return this.#element.scrollTop < NEAR_EDGE;
  }

  get isNearBottom() {
    return this.#pixelsBelow < NEAR_EDGE;
  }

  get isAtBottom() {
    return this.#pixelsBelow < 8;
  }

  get hasSelection() {
    return this.#isSelected(this.#element);
  }

  get #pixelsBelow() {
    return this.#element.scrollHeight - this.#element.scrollTop - this.#element.clientHeight;
  }

  get #size() {
    return `${this.#element.clientWidth} ${this.#element.clientHeight}`;
  }

  has(line) {
    return this.#rows.has(keyOf(line));
  }

  // `isMerged` labels each line with its worker. `error` has the first and the last of the lines to mark as the error.
  replace(lines, { isMerged, error }) {
    this.#isMerged = isMerged;
    this.#error = error;
    this.#rows.clear();
    this.#postponed.clear();
    this.#element.replaceChildren(...lines.map((line) => this.#newRow(line)));
    this.highlight();
  }

  prepend(lines) {
    this.#holdingStill(() => {
      this.#trim(() => this.#element.lastElementChild);
      this.#element.prepend(...this.#newRows(lines));
    });
  }

  append(lines) {
    this.#holdingStill(() => {
      this.#trim(() => this.#element.firstElementChild);
      this.#element.append(...this.#newRows(lines));
    });
  }

  // Draws again those of the lines that the pane has.
  update(lines) {
    this.#holdingStill(() => {
      for (const line of lines) {
        const row = this.#rows.get(keyOf(line));
        if (row && this.#isSelected(row)) this.#postponed.set(row, line);
        else if (row) this.#draw(row, line);
      }
    });
  }

  removeAfter(number) {
    while (this.last > number) this.#remove(this.#element.lastElementChild);
  }

  scrollToBottom() {
    this.#element.scrollTop = this.#element.scrollHeight;
    this.#notePlace();
  }

  // Centres the lines. If they do not fit, the last is shown, since a traceback ends with its exception.
  reveal(start, end = start) {
    const rows = [...this.#element.children];
    const [top, bottom] = [start, end].map((number) => rows.find((row) => Number(row.dataset.number) >= number) ?? rows.at(-1));
    if (!top) return;
    const height = bottom.offsetTop + bottom.offsetHeight - top.offsetTop;
    const spare = this.#element.clientHeight - height;
    const overflow = top === bottom ? 0 : 24 - spare;
    this.#element.scrollTop = top.offsetTop + (spare >= 48 ? -spare / 2 : overflow);
    this.#notePlace();
  }

  markCurrent(line) {
    this.#element.querySelector("[aria-current]")?.removeAttribute("aria-current");
    this.#rows.get(keyOf(line))?.setAttribute("aria-current", "true");
  }

  // A highlight adds no element, so it disturbs no selection.
  highlight(text = this.#highlighted) {
    this.#highlighted = text.toLowerCase();
    if (!CSS.highlights) return;
    const highlight = new Highlight();
    for (const row of text ? this.#rows.values() : []) rangesIn(row, this.#highlighted).forEach((range) => highlight.add(range));
    CSS.highlights.set("log-match", highlight);
  }

  #newRows(lines) {
    return lines.filter((line) => !this.has(line)).map((line) => this.#newRow(line));
  }

  #newRow(line) {
    const row = document.createElement("div");
    Object.assign(row.dataset, { worker: line.worker, number: line.number });
    if (this.#error && line.number >= this.#error.start && line.number <= this.#error.end) row.className = "error-line";
    // The style sheet writes the number, so that it is never copied. The keyboard has "Go to line" in place of these links.
    const link = Object.assign(document.createElement("a"), { href: this.#addressOf(line), tabIndex: -1, ariaLabel: `Line ${line.number}` });
    link.dataset.number = line.number;
    row.append(link);
    this.#draw(row, line);
    this.#rows.set(keyOf(line), row);
    return row;
  }

  #draw(row, line) {
    this.#postponed.delete(row);
    const spans = JSON.stringify(line.spans);
    if (this.#drawn.get(row) === spans) return;
    this.#drawn.set(row, spans);
    row.replaceChildren(row.firstChild, this.#isMerged ? `[${line.worker}] ` : "");
    for (const span of line.spans) row.append(spanFor(span));
    row.append("\n");
  }

  #remove(row) {
    this.#rows.delete(keyOf(row.dataset));
    this.#postponed.delete(row);
    row.remove();
  }

  // Removes rows at one edge, but none that is selected or near what is in view.
  #trim(edgeRow) {
    if (!this.isFull || this.hasSelection) return;
    const rows = [...this.#element.children];
    const distance = Math.abs(rows.indexOf(edgeRow()) - rows.indexOf(this.#rowInView()));
    for (let count = Math.min(rows.length - MAX_ROWS / 2, distance - 300); count > 0; count--) this.#remove(edgeRow());
  }

  // The first row that reaches beyond so many pixels from the pane's top.
  #rowInView(pixels = 0) {
    const { scrollTop, children, lastElementChild } = this.#element;
    return [...children].find((row) => row.offsetTop + row.offsetHeight > scrollTop + pixels) ?? lastElementChild;
  }

  #notePlace() {
    this.#place = { size: this.#size, isAtBottom: this.isAtBottom, middleRow: this.#rowInView(this.#element.clientHeight / 2) };
  }

  #returnToPlace() {
    if (!this.#place || this.#place.size === this.#size) return;
    const { isAtBottom, middleRow } = this.#place;
    if (isAtBottom) this.#element.scrollTop = this.#element.scrollHeight;
    else if (middleRow?.isConnected) this.#element.scrollTop = middleRow.offsetTop + (middleRow.offsetHeight - this.#element.clientHeight) / 2;
    this.#notePlace();
  }

  #holdingStill(change) {
    const anchor = this.#rowInView();
    const top = anchor?.offsetTop;
    const { scrollTop } = this.#element;
    change();
    if (anchor?.isConnected && anchor.offsetTop !== top) this.#element.scrollTop = scrollTop + anchor.offsetTop - top;
    this.#notePlace();
    if (this.#highlighted) this.highlight();
  }

  #isSelected(node) {
    const selection = getSelection();
    return !selection.isCollapsed && selection.getRangeAt(0).intersectsNode(node);
  }
}
