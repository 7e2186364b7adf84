// Calls the server. Paths are relative, so the page also works under a proxy's prefix.

import { readReply } from "./safetensors.js";

let key = "";

export function useKey(value) {
  key = value.trim();
}

async function call(path, body, signal) {
  const headers = { "Content-Type": "application/json", ...(key && { Authorization: `Bearer ${key}` }) };
  const response = await fetch(path, { method: body ? "POST" : "GET", headers, body: JSON.stringify(body), signal });
  if (response.ok) return response;
  if (response.status === 401) {
    throw new Error(key ? "The server does not accept this API key." : "This server needs an API key. Enter it above.");
  }
  const refusal = await response.json().catch(() => null); // a proxy's error page is not JSON
  throw new Error(refusal?.error?.message ?? `The server answered ${response.status}.`);
}

export async function listModels(signal) {
  return (await (await call("v1/models", undefined, signal)).json()).data;
}

export async function embed(body, signal) {
  return (await (await call("v1/embeddings", body, signal)).json()).data.map((item) => item.embedding);
}

export async function inspect(body, signal) {
  return readReply(await (await call("v1/attention", { ...body, format: "safetensors" }, signal)).arrayBuffer());
}

/** The chunks of a streamed reply. */
export async function* stream(path, body, signal) {
  const response = await call(path, { ...body, stream: true }, signal);
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  for (;;) {
    const { value, done } = await reader.read();
    if (done) throw new Error("The answer was cut off.");
    const lines = (unfinished + value).split("\n");
    unfinished = lines.pop();
    for (const line of lines.filter((line) => line.startsWith("data: "))) {
      if (line === "data: [DONE]") return;
      const chunk = JSON.parse(line.slice("data: ".length));
      if (chunk.error) throw new Error(chunk.error.message);
      yield chunk;
    }
  }
}
