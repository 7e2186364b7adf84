// What the switched-off heads did: each token's probability with them and without them.

import { card, el, tokenLabel } from "./dom.js";
import { ranking } from "./maps.js";

const INVITATION = "Weights show where a head looks, not what it causes. Switch one off to see each probability change.";
const NO_PREDICTIONS = "This model predicts no tokens. The maps of later layers show what changed.";

export class Effects {
  #body = el("div", { "aria-live": "polite" });

  constructor({ onSwitch }) {
    this.onSwitch = onSwitch;
    this.element = card("effects", "Heads switched off", this.#body);
  }

  /** Both replies are for the same tokens. */
  show(whole, masked, tiles) {
    if (!tiles.length) return this.#body.replaceChildren(el("p.hint", {}, INVITATION));
    const [before, after] = [whole, masked].map((reply) =>
      [...reply.input_tokens, ...reply.output_tokens].filter((token) => token.logprob !== null),
    );
    const chips = el("p.chips", {}, ...tiles.map((tile) => this.#chipFor(tile)));
    if (!before.length) return this.#body.replaceChildren(chips, el("p.hint", {}, NO_PREDICTIONS));
    const perplexity = (tokens) => Math.exp(-tokens.reduce((sum, token) => sum + token.logprob, 0) / tokens.length);
    const [from, to] = [before, after].map((tokens) => perplexity(tokens).toFixed(2));
    const summary = el("p.hint", {}, "Perplexity ", el("b", {}, `${from} → ${to}`));
    const table = el("div.scrolls", { tabindex: 0, "aria-live": "off" }, changeTable(before, after));
    this.#body.replaceChildren(chips, summary, table);
  }

  #chipFor(tile) {
    const { kind, layer, head } = tile.head;
    const name = `${kind} L${layer} H${head}`;
    const onclick = () => this.onSwitch(tile);
    return el("button", { type: "button", "aria-label": `Switch ${name} back on`, onclick }, `${name} ×`);
  }
}

/** The largest change comes first, so each token has the one before it for context. */
function changeTable(before, after) {
  const changes = before.map((token, index) => Math.exp(after[index].logprob) - Math.exp(token.logprob));
  const scale = Math.max(0.05, ...changes.map(Math.abs)); // so that a change of nothing does not fill a bar
  const percent = (token) => el("td", {}, `${(100 * Math.exp(token.logprob)).toFixed(1)}%`);
  const rows = ranking(changes.map(Math.abs)).map((index) => {
    const bar = el(changes[index] < 0 ? "i.loss" : "i.gain");
    bar.style.width = `${(50 * Math.abs(changes[index])) / scale}%`;
    const context = el("span", {}, index ? tokenLabel(before[index - 1]).slice(-8) : "");
    const name = el("th", { scope: "row" }, context, " ", tokenLabel(before[index]));
    return el("tr", {}, name, el("td.bar", {}, bar), percent(before[index]), percent(after[index]));
  });
  const headings = ["Token", "Change", "On", "Off"].map((text) => el("th", { scope: "col" }, text));
  return el("table.bars", {}, el("thead", {}, el("tr", {}, ...headings)), el("tbody", {}, ...rows));
}
