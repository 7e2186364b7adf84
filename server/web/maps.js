// Takes a reply of /v1/attention apart. A map is `{rows, columns, data}`, with a row for each query.

export const STATISTICS = {
  entropy: { name: "Entropy", meaning: "How spread out the attention is, in nats. 0 is all on one token." },
  mean_distance: { name: "Distance", meaning: "How many tokens away the attention goes, on average." },
  previous_token: { name: "Previous token", meaning: "The share of attention on the token just before." },
  first_token: { name: "First token", meaning: "The share of attention on the first token. High in a sink." },
  similarity: { name: "Similarity", meaning: "The cosine with the most similar head of the layer." },
};

/** The tokens along a map's rows and along its columns. They are one array where they are the same tokens. */
export function axesOf({ shape, input_tokens: input, output_tokens: output }, kind) {
  if (kind === "encoder") return { queries: input, keys: input };
  if (kind === "cross") return { queries: output, keys: input };
  if (shape === "encoder-decoder") return { queries: output, keys: [{ text: "⟨start⟩" }, ...output.slice(0, -1)] };
  const tokens = [...input, ...output];
  return { queries: tokens, keys: tokens };
}

/** The map at this place along the reply's first two axes. */
export function mapAt(reply, kind, layer, head) {
  const { weights, keys } = reply.attention[kind];
  const [, heads, rows, columns] = weights.shape;
  const start = (layer * heads + head) * rows * columns;
  const data = weights.data.subarray(start, start + rows * columns);
  if (!keys) return { rows, columns, data };
  const width = axesOf(reply, kind).keys.length;
  const spread = new Float32Array(rows * width);
  data.forEach((weight, cell) => (spread[Math.floor(cell / columns) * width + keys.data[start + cell]] = weight));
  return { rows, columns: width, data: spread };
}

export function rowOf({ columns, data }, query) {
  return data.subarray(query * columns, (query + 1) * columns);
}

/** A part of a map, with the largest weight of each `block` by `block` cells. A mean would hide a lone peak. */
export function peaksOf(map, [top, left], [height, width], block) {
  const [rows, columns] = [Math.ceil(height / block), Math.ceil(width / block)];
  const data = new Float32Array(rows * columns);
  for (let query = 0; query < height; query++) {
    const row = rowOf(map, top + query);
    for (let key = 0; key < width; key++) {
      const cell = Math.floor(query / block) * columns + Math.floor(key / block);
      data[cell] = Math.max(data[cell], row[left + key]);
    }
  }
  return { rows, columns, data };
}

/** A row of tiles for each layer. A tile is one map, with the request fields that ask for just that map. */
export function tilesOf(reply, kind) {
  const { layers, heads, stats } = reply.attention[kind];
  if (reply.reduce === "rollout") return [[{ ...rolloutTile(kind), map: mapAt(reply, kind, 0, 0) }]];
  return layers.map((layer, row) => {
    const reduced = (reduce, map) => ({
      id: `${kind} ${layer} ${reduce}`,
      title: `Layer ${layer}, ${reduce} of heads`,
      column: reduce,
      layer,
      map,
      fields: { kinds: [kind], layers: [layer], reduce },
    });
    if (reply.reduce !== "none") return [reduced(reply.reduce, mapAt(reply, kind, row, 0))];
    const tiles = heads.map((head, column) => ({
      id: `${kind} ${layer} ${head}`,
      title: `Layer ${layer}, head ${head}`,
      column: head,
      layer,
      head: { kind, layer, head },
      map: mapAt(reply, kind, row, column),
      stats: stats && Object.fromEntries(Object.entries(stats).map(([name, table]) => [name, table[row][column]])),
      fields: { kinds: [kind], layers: [layer], heads: [head] },
    }));
    return tiles.length > 1 ? [...tiles, reduced("mean", meanOf(tiles.map((tile) => tile.map)))] : tiles;
  });
}

export function rolloutTile(kind) {
  const fields = { kinds: [kind], reduce: "rollout" };
  return { id: `${kind} rollout`, title: "Rollout through the layers", column: "rollout", fields };
}

function meanOf(maps) {
  const mean = new Float32Array(maps[0].data.length);
  for (const { data } of maps) {
    for (let cell = 0; cell < mean.length; cell++) mean[cell] += data[cell] / maps.length;
  }
  return { ...maps[0], data: mean };
}

/**
 * For each row, how far it departs from the map's average row, which makes a good place to start looking.
 * A sink scores nothing, and in self-attention neither does a look at a neighbour.
 */
export function interestOfRows(map, kind) {
  const rows = Array.from({ length: map.rows }, (_, query) => rowOf(map, query));
  const average = meanOf(rows.map((data) => ({ data }))).data;
  return rows.map((row, query) => {
    let interest = 0;
    for (let key = 0; key < row.length; key++) {
      const counts = row[key] > 0.1 && (kind === "cross" || (key > 0 && Math.abs(key - query) > 2));
      if (counts) interest += row[key] * Math.log(row[key] / average[key]);
    }
    return interest;
  });
}

/** The indices of the values, largest value first. */
export function ranking(values) {
  return [...values.keys()].sort((a, b) => values[b] - values[a]);
}
