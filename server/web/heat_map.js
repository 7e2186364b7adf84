// One map, large: a row for each query and a column for each key, with their tokens and the value under the pointer.

import { largestOf, paintMap, themeColor } from "./colors.js";
import { arrowStep, clamp, el, tokenLabel } from "./dom.js";
import { peaksOf } from "./maps.js";

const MARGIN = 84; // for the labels, in CSS pixels
const LABEL_PITCH = 14;
const LABEL_CHARACTERS = 11;
const LARGEST_CELL = 44;
const SMALLEST_DOT = 2.5; // smaller cells are drawn in blocks
const FEWEST_IN_VIEW = 16;

export class HeatMap {
  #map = null;
  #labels = null; // [the queries', the keys']
  #cursor = [0, 0]; // every pair here is [query, key]
  #pointed = null;
  #origin = [0, 0];
  #zoom = 1;
  #cell = 1; // its side, in CSS pixels
  #largest = 1;
  #image = el("canvas");
  #painted = null; // which part of the map the image holds
  #canvas = el("canvas", {
    tabindex: 0,
    role: "application",
    "aria-label": "Heat map. The arrow keys move between cells, and plus and minus zoom.",
    onpointermove: (event) => this.#point(this.#cellAt(event)),
    onpointerleave: () => this.#point(null),
    onblur: () => this.#point(null),
    onclick: (event) => this.#moveTo(this.#cellAt(event)),
    onkeydown: (event) => this.#press(event),
  });
  #tip = el("div.tip", { role: "status" });
  #frame = el("div.frame", {}, this.#canvas, this.#tip);
  #legendEnd = el("span");
  #zoomOut = el("button", { type: "button", "aria-label": "Zoom out", onclick: () => this.#zoomBy(0.5) }, "−");
  #zoomIn = el("button", { type: "button", "aria-label": "Zoom in", onclick: () => this.#zoomBy(2) }, "+");

  constructor({ onChoose }) {
    this.onChoose = onChoose;
    const legend = el("span.legend", { title: "On a square-root scale" }, "0", el("i"), this.#legendEnd);
    const footer = el("footer", {}, el("span.hint", {}, "Each row attends to the columns."), legend);
    footer.append(this.#zoomOut, this.#zoomIn);
    this.element = el("div.heat-map", {}, this.#frame, footer);
    new ResizeObserver(() => requestAnimationFrame(() => this.#draw())).observe(this.#frame);
  }

  show(map, { queries, keys }) {
    if (map.rows !== this.#map?.rows || map.columns !== this.#map.columns) {
      [this.#zoom, this.#cursor, this.#pointed] = [1, [0, 0], null];
    }
    this.#map = map;
    this.#labels = [queries.map(tokenLabel), keys.map(tokenLabel)];
    this.#largest = largestOf(map.data);
    this.#legendEnd.textContent = this.#largest.toFixed(2);
    this.#painted = null;
  }

  /** `key` is where to look if the cursor is not in this row already. */
  mark(query, key) {
    if (query !== this.#cursor[0]) this.#cursor = [query, key];
    this.#follow();
  }

  get #size() {
    return [this.#map.rows, this.#map.columns];
  }

  get #inView() {
    const most = Math.ceil(Math.max(...this.#size) / this.#zoom);
    return this.#size.map((count) => Math.min(count, most));
  }

  /** Keeps the cursor in view. */
  #follow(center = false) {
    this.#origin = this.#inView.map((count, axis) => {
      const [first, at] = [this.#origin[axis], this.#cursor[axis]];
      const stays = !center && first <= at && at < first + count;
      return clamp(stays ? first : at - (count >> 1), 0, this.#size[axis] - count);
    });
    this.#draw();
  }

  #zoomBy(factor) {
    if (!this.#map || (factor > 1 ? this.#zoomIn : this.#zoomOut).disabled) return;
    this.#zoom *= factor;
    this.#follow(true);
  }

  #cellAt({ offsetX, offsetY }) {
    if (!this.#map) return null;
    const steps = [offsetY, offsetX].map((offset) => Math.floor((offset - MARGIN) / this.#cell));
    const inside = steps.every((step, axis) => 0 <= step && step < this.#inView[axis]);
    return inside ? steps.map((step, axis) => step + this.#origin[axis]) : null;
  }

  #point(cell) {
    this.#pointed = cell;
    this.#draw();
  }

  #moveTo(cell) {
    if (!cell) return;
    this.#cursor = this.#pointed = cell;
    this.onChoose(cell[0]);
  }

  #press(event) {
    const step = this.#map && arrowStep(event);
    if (step) this.#moveTo(this.#cursor.map((at, axis) => clamp(at + step[axis], 0, this.#size[axis] - 1)));
    else if (event.ctrlKey || event.metaKey) return;
    else if ("+=".includes(event.key)) this.#zoomBy(2);
    else if (event.key === "-") this.#zoomBy(0.5);
  }

  /** Where a row's top edge (axis 0) or a column's left edge (axis 1) lies. */
  #edge(axis, index) {
    return MARGIN + (index - this.#origin[axis]) * this.#cell;
  }

  #draw() {
    const room = this.#frame.clientWidth - MARGIN - 2;
    if (!this.#map || room <= 0) return;
    const [rows, columns] = this.#inView;
    this.#cell = Math.min(room / Math.max(rows, columns), LARGEST_CELL);
    const [height, width] = [rows * this.#cell, columns * this.#cell];
    const pen = this.#clearedTo(MARGIN + width + 2, MARGIN + height + 2);
    const block = Math.ceil(SMALLEST_DOT / this.#cell);
    const part = [this.#origin, this.#inView, block];
    if (String(part) !== this.#painted) paintMap(this.#image, peaksOf(this.#map, ...part), this.#largest);
    this.#painted = String(part);
    pen.imageSmoothingEnabled = false;
    pen.drawImage(this.#image, 0, 0, columns / block, rows / block, MARGIN, MARGIN, width, height);
    pen.strokeStyle = themeColor("line");
    pen.strokeRect(MARGIN - 0.5, MARGIN - 0.5, width + 1, height + 1);
    pen.strokeStyle = themeColor("marker");
    const top = this.#edge(0, this.#cursor[0] - ((this.#cursor[0] - this.#origin[0]) % block));
    pen.strokeRect(MARGIN - 0.5, top - 0.5, width + 1, block * this.#cell + 1);
    if (this.#pointed) {
      pen.strokeStyle = themeColor("ink");
      pen.strokeRect(this.#edge(1, this.#pointed[1]), this.#edge(0, this.#pointed[0]), this.#cell, this.#cell);
    }
    this.#drawLabels(pen, 0, (this.#pointed ?? this.#cursor)[0]);
    this.#drawLabels(pen, 1, this.#pointed?.[1]);
    this.#placeTip();
    this.#zoomOut.disabled = this.#zoom === 1;
    this.#zoomIn.disabled = Math.max(rows, columns) < 2 * FEWEST_IN_VIEW;
  }

  #clearedTo(width, height) {
    Object.assign(this.#canvas, { width: width * devicePixelRatio, height: height * devicePixelRatio });
    Object.assign(this.#canvas.style, { width: `${width}px`, height: `${height}px` });
    const pen = this.#canvas.getContext("2d");
    pen.scale(devicePixelRatio, devicePixelRatio);
    return pen;
  }

  /** As many labels as fit, and always the one at `marked`. */
  #drawLabels(pen, axis, marked) {
    const stride = Math.ceil(LABEL_PITCH / this.#cell);
    const [font, strong, faint] = ["font", "ink", "muted"].map(themeColor);
    pen.save();
    if (axis) pen.rotate(-Math.PI / 2);
    Object.assign(pen, { textAlign: axis ? "left" : "right", textBaseline: "middle" });
    for (let index = this.#origin[axis]; index < this.#origin[axis] + this.#inView[axis]; index++) {
      const isMarked = index === marked;
      if (!isMarked && (index % stride || Math.abs(index - marked) < stride)) continue;
      const characters = [...this.#labels[axis][index]];
      if (characters.length > LABEL_CHARACTERS) characters.splice(LABEL_CHARACTERS - 1, Infinity, "…");
      Object.assign(pen, { font: `${isMarked ? 700 : 400} 12px ${font}`, fillStyle: isMarked ? strong : faint });
      pen.fillText(characters.join(""), (MARGIN - 7) * (axis ? -1 : 1), this.#edge(axis, index + 0.5), MARGIN - 8);
    }
    pen.restore();
  }

  #placeTip() {
    if (!this.#pointed) return this.#tip.replaceChildren();
    const [query, key] = this.#pointed;
    const value = this.#map.data[query * this.#map.columns + key];
    const pair = `${this.#labels[0][query]} → ${this.#labels[1][key]} `;
    this.#tip.replaceChildren(pair, el("b", {}, value.toFixed(4)), el("small", {}, ` row ${query}, column ${key}`));
    const left = this.#edge(1, key + 0.5) - this.#tip.offsetWidth / 2;
    this.#tip.style.left = `${clamp(left, 0, this.#frame.clientWidth - this.#tip.offsetWidth)}px`;
    this.#tip.style.top = `${this.#edge(0, query) - this.#tip.offsetHeight - 8}px`;
  }
}
