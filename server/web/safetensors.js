// Reads a safetensors reply of /v1/attention: 8 bytes of length, a JSON header of that length, and the tensors.

const ARRAYS = { F32: Float32Array, I32: Int32Array };

/** The reply as JSON would give it, but with `{shape, data}` for `weights` and `keys`. Nothing is copied. */
export function readReply(buffer) {
  const length = Number(new DataView(buffer).getBigUint64(0, true));
  const { __metadata__, ...tensors } = JSON.parse(new TextDecoder().decode(new Uint8Array(buffer, 8, length)));
  const reply = JSON.parse(__metadata__.reply);
  for (const [name, { dtype, shape, data_offsets: [start, end] }] of Object.entries(tensors)) {
    const [kind, field] = name.split(".");
    const data = new ARRAYS[dtype](buffer, 8 + length + start, (end - start) / ARRAYS[dtype].BYTES_PER_ELEMENT);
    reply.attention[kind][field] = { shape, data };
  }
  return reply;
}
