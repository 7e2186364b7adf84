// One text's maps: the thumbnails that are at hand, and whole maps, which are fetched when they are looked at.

import { axesOf, mapAt, tilesOf } from "./maps.js";

const KEPT_MAPS = 48;
const PATIENCE_MS = 120; // an arrow key that is held down passes over heads without asking for them

/** The request fields that a first reply should be asked with. Texts no longer than the resolution come whole. */
export const OVERVIEW = { resolution: 48, stats: true };

export class Inspection {
  #fetched = new Map(); // by tile id, oldest first

  /** `ask(fields, signal)` inspects the same tokens again. A saved page has none, and its reply holds every map. */
  constructor(reply, ask = null, switchedOff = new Map(), whole = reply) {
    this.reply = reply;
    this.ask = ask;
    this.switchedOff = switchedOff; // tiles, by id
    this.whole = whole; // the reply with every head on
    this.kinds = Object.keys(reply.attention);
    this.axes = Object.fromEntries(this.kinds.map((kind) => [kind, axesOf(reply, kind)]));
    this.tiles = Object.fromEntries(this.kinds.map((kind) => [kind, tilesOf(reply, kind)]));
  }

  /** The same text with just these heads switched off. */
  async without(switchedOff, signal) {
    const reply = switchedOff.size ? await this.ask({ ...OVERVIEW, ...maskOf(switchedOff) }, signal) : this.whole;
    return new Inspection(reply, this.ask, switchedOff, this.whole);
  }

  async wholeMap(kind, { id, map, fields }, signal) {
    const { queries, keys } = this.axes[kind];
    if (map && (!this.ask || (map.rows === queries.length && map.columns === keys.length))) return map;
    if (!this.#fetched.has(id)) {
      await new Promise((resolve) => setTimeout(resolve, PATIENCE_MS));
      const reply = await this.ask({ ...fields, ...maskOf(this.switchedOff), logprobs: false }, signal);
      if (this.#fetched.size === KEPT_MAPS) this.#fetched.delete(this.#fetched.keys().next().value);
      this.#fetched.set(id, mapAt(reply, kind, 0, 0));
    }
    return this.#fetched.get(id);
  }
}

function maskOf(switchedOff) {
  return { mask_heads: [...switchedOff.values()].map((tile) => tile.head) };
}
