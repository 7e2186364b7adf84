// The attention viewer: holds what is chosen (a kind of map, a head, a token) and keeps the panels in step.

import { Alignment } from "./alignment.js";
import { onThemeChange } from "./colors.js";
import { el, figure } from "./dom.js";
import { Effects } from "./effects.js";
import { HeadGrid } from "./head_grid.js";
import { HeatMap } from "./heat_map.js";
import { STATISTICS, interestOfRows, ranking, rolloutTile, rowOf } from "./maps.js";
import { ShadedText } from "./shaded_text.js";
import { Task } from "./task.js";

const KIND_NAMES = { encoder: "Encoder", decoder: "Decoder", cross: "Cross" };

export class Viewer {
  #inspection = null;
  #switchedOff = new Map(); // what the switches say, which `#inspection` follows
  #kind = null;
  #tile = null;
  #map = null;
  #query = null;

  #alert = el("p.error", { role: "alert" });
  #kinds = el("div.segments", { role: "group", "aria-label": "Kind of attention" });
  #rollout = el("button", { type: "button", onclick: () => this.#chooseTile(rolloutTile(this.#kind)) }, "Rollout");
  #size = el("span.hint");
  #title = el("h2");
  #switch = el("input", { type: "checkbox", role: "switch", onchange: () => this.#flip(this.#tile) });
  #switchLabel = el("label.check", {}, "Enabled", this.#switch);
  #figures = el("dl.figures");
  #heatMap = new HeatMap({ onChoose: (query) => this.#chooseQuery(query) });
  #text = new ShadedText({ onChoose: (query) => this.#chooseQuery(query) });
  #alignment = new Alignment({ onChoose: (query) => this.#chooseQuery(query) });
  #effects = new Effects({ onSwitch: (tile) => this.#flip(tile) });
  #grid;
  #loadingMap;
  #masking;

  /** Only a viewer that is `live`, with a server behind it, can switch heads off or roll out. */
  constructor({ live }) {
    this.live = live;
    const onSwitch = live ? (tile) => this.#flip(tile) : null;
    this.#grid = new HeadGrid({ onChoose: (tile) => this.#chooseTile(tile), onSwitch });
    this.#effects.element.hidden = !live;
    const head = el("section.card.head", {}, this.#title, this.#switchLabel, this.#figures, this.#heatMap.element);
    const left = el("div.left", {}, this.#grid.element, this.#alignment.element);
    const right = el("div.right", {}, this.#text.element, this.#effects.element);
    const toolbar = el("div.toolbar", {}, this.#kinds, this.#rollout, this.#size);
    this.element = el("div.viewer", {}, toolbar, this.#alert, el("div.panels", {}, left, head, right));
    this.#loadingMap = new Task(head, this.#alert);
    this.#masking = new Task(this.#effects.element, this.#alert);
    onThemeChange(() => this.#inspection && this.#showTiles());
  }

  show(inspection) {
    this.#masking.stop();
    this.#inspection = inspection;
    this.#switchedOff = new Map();
    const button = (kind) =>
      el("button", { type: "button", value: kind, onclick: () => this.#chooseKind(kind) }, KIND_NAMES[kind]);
    this.#kinds.replaceChildren(...inspection.kinds.map(button));
    this.#effects.show(inspection.whole, inspection.reply, []);
    this.#chooseKind(inspection.kinds.includes("cross") ? "cross" : inspection.kinds[0]);
  }

  #chooseKind(kind) {
    const [layers, { queries, keys }] = [this.#inspection.tiles[kind], this.#inspection.axes[kind]];
    // Early cross-attention tends to follow the token before, and only later layers the one being written.
    const tiles = layers.slice(kind === "cross" ? layers.length >> 1 : 0).flat();
    const interest = tiles.map((tile) => interestOfRows(tile.map, kind).reduce((sum, value) => sum + value));
    [this.#kind, this.#tile, this.#query] = [kind, tiles[ranking(interest)[0]], null];
    for (const button of this.#kinds.children) button.ariaPressed = button.value === kind;
    this.#rollout.hidden = !this.live || kind === "cross";
    const { layers: numbers, heads } = this.#inspection.reply.attention[kind];
    const sizes = { Layers: numbers.length, Heads: heads.length, Tokens: `${queries.length} × ${keys.length}` };
    this.#size.textContent = Object.entries(sizes).map((pair) => pair.join(" ")).join(" · ");
    this.#alignment.element.hidden = kind !== "cross";
    this.#showTiles();
  }

  #showTiles() {
    const layers = this.#inspection.tiles[this.#kind];
    this.#grid.show(layers);
    this.#chooseTile(layers.flat().find((tile) => tile.id === this.#tile.id) ?? this.#tile);
  }

  #chooseTile(tile) {
    const [inspection, kind] = [this.#inspection, this.#kind];
    this.#tile = tile;
    this.#title.textContent = tile.title;
    this.#figures.replaceChildren(...figuresOf(tile.stats ?? {}));
    this.#markHeads();
    this.#loadingMap.run(async (signal) => {
      const map = await inspection.wholeMap(kind, tile, signal);
      signal.throwIfAborted();
      this.#map = map;
      for (const panel of this.#mapPanels) panel.show(map, inspection.axes[kind]);
      this.#chooseQuery(this.#query ?? ranking(interestOfRows(map, kind))[0]);
    });
  }

  get #mapPanels() {
    return [this.#heatMap, this.#text, this.#alignment].filter((panel) => !panel.element.hidden);
  }

  #chooseQuery(wanted) {
    const query = Math.min(wanted, this.#map.rows - 1); // it may have been chosen in the map before this one
    const strongestKey = ranking(rowOf(this.#map, query))[0];
    this.#query = query;
    for (const panel of this.#mapPanels) panel.mark(query, strongestKey);
  }

  #markHeads() {
    this.#grid.mark(this.#tile, this.#switchedOff);
    this.#rollout.ariaPressed = this.#tile.column === "rollout";
    this.#switchLabel.hidden = !(this.live && this.#tile.head);
    this.#switch.checked = !this.#switchedOff.has(this.#tile.id);
  }

  #flip(tile) {
    this.#switchedOff = new Map(this.#switchedOff);
    if (!this.#switchedOff.delete(tile.id)) this.#switchedOff.set(tile.id, tile);
    this.#markHeads();
    this.#masking.run(async (signal) => {
      try {
        this.#inspection = await this.#inspection.without(this.#switchedOff, signal);
      } catch (error) {
        if (!signal.aborted) this.#switchedOff = this.#inspection.switchedOff;
        this.#markHeads();
        throw error;
      }
      this.#effects.show(this.#inspection.whole, this.#inspection.reply, [...this.#switchedOff.values()]);
      this.#showTiles();
    });
  }
}

function figuresOf(stats) {
  return Object.entries(STATISTICS)
    .filter(([statistic]) => statistic in stats)
    .map(([statistic, { name, meaning }]) => {
      const shown = statistic === "similarity" ? `Most like head ${stats.similar_head}` : name;
      return figure(shown, stats[statistic].toFixed(2), meaning);
    });
}
