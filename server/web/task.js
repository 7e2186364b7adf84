// Work of which only the latest counts: starting it again abandons the run before.

export class Task {
  #running = null;

  /** `element` is marked busy during a run, and `alert` shows what went wrong. */
  constructor(element, alert) {
    this.element = element;
    this.alert = alert;
  }

  /** `work` is given the signal that abandons it. */
  async run(work) {
    this.stop();
    const { signal } = (this.#running = new AbortController());
    this.alert.textContent = "";
    this.element.ariaBusy = true;
    try {
      await work(signal);
    } catch (error) {
      if (!signal.aborted) this.alert.textContent = error.message;
    }
    if (!signal.aborted) this.element.ariaBusy = false;
  }

  stop() {
    this.#running?.abort();
    this.element.ariaBusy = false;
  }
}
