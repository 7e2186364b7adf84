// Starts the viewer in a saved page, from the reply that the page carries.

import { Inspection } from "./inspection.js";
import { readReply } from "./safetensors.js";
import { Viewer } from "./viewer.js";

const encoded = atob(document.getElementById("reply").textContent);
const bytes = new Uint8Array(encoded.length);
for (let index = 0; index < bytes.length; index++) bytes[index] = encoded.charCodeAt(index);

const viewer = new Viewer({ live: false });
document.querySelector("main").append(viewer.element);
viewer.show(new Inspection(readReply(bytes.buffer)));
