// Starts the page: the API key, the list of models, and which view is in sight.

import { listModels, useKey } from "./api.js";
import { AttentionView } from "./attention_view.js";
import { EmbeddingsView } from "./embeddings_view.js";
import { GenerateView } from "./generate_view.js";
import { Task } from "./task.js";

const attention = new AttentionView();
const generate = new GenerateView({
  onInspect(answer) {
    attention.open(answer);
    location.hash = "attention";
  },
});
const views = [attention, generate, new EmbeddingsView()];

function showView() {
  const current = views.find((view) => `#${view.section.id}` === location.hash) ?? attention;
  for (const view of views) {
    view.section.hidden = view !== current;
    document.querySelector(`nav [href="#${view.section.id}"]`).ariaCurrent = view === current ? "page" : null;
  }
  current.shown();
}

const access = document.getElementById("access");
const connecting = new Task(access, document.getElementById("access-error"));

function connect() {
  useKey(access.elements.key.value);
  connecting.run(async (signal) => {
    const models = await listModels(signal);
    for (const view of views) view.offer(models);
    showView();
  });
}

access.addEventListener("change", connect);
access.addEventListener("submit", (event) => event.preventDefault());
addEventListener("hashchange", showView);
for (const view of views) view.form.inert = true;
showView();
connect();
