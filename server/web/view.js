// What the three views share: a form with a choice of model, a result, and a place for errors.

import { Task } from "./task.js";

export class View {
  #models = [];
  #example = null;

  /** It offers the models that can do `task`. A subclass has `run(signal)`, which answers the form. */
  constructor(id, task) {
    this.section = document.getElementById(id);
    this.form = this.section.querySelector("form");
    this.fields = this.form.elements;
    this.result = this.section.querySelector(".result");
    this.work = new Task(this.form, this.section.querySelector(".error"));
    this.task = task;
    this.form.addEventListener("submit", (event) => {
      event.preventDefault();
      this.work.run((signal) => this.run(signal));
    });
    this.form.addEventListener("keydown", (event) => {
      if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) this.form.requestSubmit();
    });
    this.fields.model.addEventListener("change", () => {
      this.work.stop();
      this.result.hidden = true; // it would pass for the new model's
      this.modelChanged();
    });
  }

  get model() {
    return this.#models.find((model) => model.id === this.fields.model.value);
  }

  /** Whether the model has a chat template to put a message in. */
  get chats() {
    return this.model.shape === "decoder-only" && this.model.tasks.includes("chat");
  }

  offer(models) {
    this.#models = models.filter((model) => model.tasks.includes(this.task));
    const chosen = this.model ?? this.#models.find((model) => this.prefers(model)) ?? this.#models[0];
    this.fields.model.replaceChildren(...this.#models.map(({ id }) => new Option(id, id, false, id === chosen.id)));
    this.form.inert = !chosen;
    this.work.alert.textContent = chosen ? "" : `None of the served models can do ${this.task}.`;
    if (chosen) this.modelChanged();
  }

  /** Puts an example into a field, unless the user has written there. */
  suggest(field, example) {
    if (!field.value || field.value === this.#example) field.value = this.#example = example;
  }

  /** An example for an encoder-decoder. T5 has to be told its task. */
  get sourceExample() {
    const prefix = /t5/i.test(this.model.id) ? "translate English to German: " : "";
    return `${prefix}Yesterday the children found a small black cat in the garden.`;
  }

  prefers() {
    return true;
  }

  modelChanged() {}

  /** Called whenever the view comes into sight. The first time, it runs its example. */
  shown() {
    if (this.model && !this.started) this.form.requestSubmit();
    this.started ||= Boolean(this.model);
  }
}
