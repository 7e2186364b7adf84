// The Generate view: streams an answer, and hands it to the Attention view.

import { stream } from "./api.js";
import { figure } from "./dom.js";
import { View } from "./view.js";

export class GenerateView extends View {
  #answer = null;
  #text = this.result.querySelector(".answer");
  #figures = this.result.querySelector(".figures");
  #inspect = this.result.querySelector(".inspect");

  constructor({ onInspect }) {
    super("generate", "completions");
    this.fields.stop.addEventListener("click", () => this.work.stop());
    this.#inspect.addEventListener("click", () => {
      this.work.stop();
      onInspect(this.#answer);
    });
  }

  modelChanged() {
    const example = this.chats ? "Why is the sky blue? Answer in two sentences." : "The best thing about the sea is";
    this.suggest(this.fields.prompt, this.model.shape === "encoder-decoder" ? this.sourceExample : example);
  }

  async run(signal) {
    const [prompt, chat] = [this.fields.prompt.value, this.chats];
    const answer = (this.#answer = { model: this.model.id, prompt, chat, text: "", tokens: [] });
    const body = {
      model: answer.model,
      ...(chat ? { messages: [{ role: "user", content: prompt }] } : { prompt }),
      max_tokens: this.fields.tokens.valueAsNumber,
      temperature: this.fields.temperature.valueAsNumber,
      return_token_ids: true,
    };
    this.result.hidden = true;
    this.fields.stop.disabled = false;
    const asked = performance.now();
    let firstToken = null;
    try {
      for await (const { choices: [choice] } of stream(chat ? "v1/chat/completions" : "v1/completions", body, signal)) {
        signal.throwIfAborted();
        answer.text += (chat ? choice?.delta.content : choice?.text) ?? "";
        answer.tokens.push(...(choice?.token_ids ?? []));
        firstToken ??= performance.now() - asked;
        this.#showProgress(firstToken, performance.now() - asked);
      }
    } finally {
      if (answer === this.#answer) this.fields.stop.disabled = true;
    }
  }

  #showProgress(firstTokenMs, elapsedMs) {
    const { text, tokens } = this.#answer;
    this.result.hidden = false;
    this.#text.textContent = text;
    this.#figures.replaceChildren(
      figure("Tokens/s", ((1000 * tokens.length) / elapsedMs).toFixed(1), "Counted from when the request was sent"),
      figure("First token", `${Math.round(firstTokenMs)} ms`),
      figure("Tokens", tokens.length),
    );
  }
}
