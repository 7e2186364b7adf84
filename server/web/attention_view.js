// The Attention view: a text goes in, and the viewer shows its maps.

import { inspect } from "./api.js";
import { Inspection, OVERVIEW } from "./inspection.js";
import { View } from "./view.js";
import { Viewer } from "./viewer.js";

const EXAMPLE =
  "The owl taught the fox a riddle about the moon. Years later, the fox taught the crow a riddle about the moon.";
const MOST_GENERATED = 64;

export class AttentionView extends View {
  #viewer = new Viewer({ live: true });

  constructor() {
    super("attention", "attention");
    this.fields.chat.addEventListener("change", () => this.#fitForm());
  }

  modelChanged() {
    this.suggest(this.fields.input, this.model.shape === "encoder-decoder" ? this.sourceExample : EXAMPLE);
    this.#fitForm();
  }

  /** Shows an answer of the Generate view. Its token ids are sent, since its text might split into others. */
  open({ model, prompt, chat, text, tokens }) {
    this.started = true;
    this.result.hidden = true;
    this.fields.model.value = model;
    this.fields.chat.checked = chat;
    this.fields.input.value = prompt;
    this.fields.output.value = text;
    this.#fitForm();
    this.work.run((signal) => this.run(signal, tokens));
  }

  async run(signal, output = this.fields.output.value) {
    const { id: model, shape } = this.model;
    const input = this.fields.input.value;
    const body = {
      model,
      ...(this.#asChat ? { messages: [{ role: "user", content: input }] } : { input }),
      ...(shape !== "encoder-only" && output.length ? { output } : this.#asChat && { max_tokens: MOST_GENERATED }),
    };
    const reply = await inspect({ ...body, ...OVERVIEW }, signal);
    const [inputIds, outputIds] = [reply.input_tokens, reply.output_tokens].map((tokens) => tokens.map(({ id }) => id));
    const same = { model, input: inputIds, ...(outputIds.length && { output: outputIds }) };
    this.result.replaceChildren(this.#viewer.element);
    this.result.hidden = false;
    this.#viewer.show(new Inspection(reply, (fields, signal) => inspect({ ...same, ...fields }, signal)));
  }

  get #asChat() {
    return this.chats && this.fields.chat.checked;
  }

  #fitForm() {
    const generates = this.#asChat || this.model.shape === "encoder-decoder";
    this.fields.chat.parentElement.hidden = !this.chats;
    this.fields.output.parentElement.hidden = this.model.shape === "encoder-only";
    this.fields.output.placeholder = generates ? "Leave empty for the model's own" : "A continuation, if you like";
  }
}
