// The Embeddings view: the cosine similarity of every pair of sentences.

import { embed } from "./api.js";
import { onThemeChange, shade } from "./colors.js";
import { clamp, el } from "./dom.js";
import { View } from "./view.js";

const MOST_SENTENCES = 40;

export class EmbeddingsView extends View {
  #compared = null;

  constructor() {
    super("embeddings", "embeddings");
    onThemeChange(() => this.#compared && this.#draw());
  }

  prefers({ shape, tasks }) {
    return shape === "encoder-only" && !tasks.includes("classify");
  }

  modelChanged() {
    this.#compared = null;
  }

  async run(signal) {
    const sentences = this.fields.sentences.value.split("\n").filter((line) => line.trim());
    if (sentences.length > MOST_SENTENCES) throw new Error(`The matrix has room for ${MOST_SENTENCES} sentences.`);
    const vectors = await embed({ model: this.model.id, input: sentences, normalize: true }, signal);
    this.#compared = { sentences, vectors };
    this.#draw();
  }

  #draw() {
    const { sentences, vectors } = this.#compared;
    const cell = (row, column) => {
      const cosine = vectors[row].reduce((sum, value, index) => sum + value * vectors[column][index], 0);
      const text = (Math.round(cosine * 100) / 100).toFixed(2);
      const element = el("td", { title: `${sentences[row]}\n${sentences[column]}` }, text);
      shade(element, clamp(cosine, 0, 1));
      return element;
    };
    const numbers = sentences.map((_, column) => el("th", { scope: "col" }, column + 1));
    const rows = sentences.map((sentence, row) => {
      const name = el("th", { scope: "row" }, sentence, el("b", {}, row + 1));
      return el("tr", {}, name, ...sentences.map((_, column) => cell(row, column)));
    });
    const table = el("table.similarity", {}, el("tr", {}, el("td"), ...numbers), ...rows);
    const hint = el("p.hint", {}, `${vectors[0].length} dimensions`);
    this.result.replaceChildren(el("h2", {}, "Cosine similarity"), hint, el("div.scrolls", { tabindex: 0 }, table));
    this.result.hidden = false;
  }
}
