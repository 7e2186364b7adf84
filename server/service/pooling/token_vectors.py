"""A vector for each token: a late-interaction checkpoint's own, or else the model's last states."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ....model import ragged
from ....model.readout_config import width_after
from ....weights.late_interaction import LateInteraction
from ....weights.sentence_files import Expansion
from ...errors import BadRequest
from ..catalog import ServedModel
from ..inputs import Input, Packed
from ..replies import expect_reply
from ..service import Service
from ..threads import off_loop_if
from .embedding import unit_length
from .options import read_out
from .prompts import PromptOptions, chosen_prompt
from .sentences import length_limit, pack_sentences

_INLINE_TOKENS = 4096


@dataclass(frozen=True)
class TokenVectors:
    vectors: np.ndarray  # [tokens, width], all the texts end to end
    counts: np.ndarray  # how many each text has
    usage: dict[str, int]

    def by_text(self) -> list[np.ndarray]:
        return np.split(self.vectors, self.counts.cumsum()[:-1])


async def embed_tokens(
    service: Service, model: ServedModel, inputs: Sequence[Input], options: PromptOptions, value_size: int
) -> TokenVectors:
    """`value_size` is how many bytes each value will take in the caller's reply."""
    sentences = model.checkpoint.sentences
    if late := sentences.late_interaction:
        packed, reading = await _pack_late(service, model, late, inputs, options)
    else:
        prompt = chosen_prompt(model, inputs, options)
        packed, reading = await pack_sentences(service, model, inputs, "input", options, prompt), {}
    width = width_after(model.readouts["token_embedder"], model.config.output_width)
    expect_reply(len(packed.ids) * width * value_size, "input", "Send fewer texts at a time.")
    vectors = (await read_out(service, model, packed, options, readout="token_embedder", **reading))["vectors"]

    def finish() -> TokenVectors:
        counts = packed.lengths
        if "picked" in reading:
            counts = np.add.reduceat(reading["picked"], ragged.starts(counts), dtype=int)
        cut = late and sentences.truncate_dim
        return TokenVectors(unit_length(vectors[:, :cut]) if cut else vectors, counts, packed.usage)

    return await off_loop_if(len(vectors) > _INLINE_TOKENS, finish)


async def _pack_late(
    service: Service, model: ServedModel, late: LateInteraction, inputs: Sequence[Input], options: PromptOptions
) -> tuple[Packed, dict[str, Any]]:
    """A text is a document unless it is called a query. Gives the other fields of the engine's request too."""
    role, vocabulary = options.role or "document", model.tokenizer.vocabulary
    if inputs and isinstance(inputs[0], list):
        raise BadRequest(f"{model.name} marks and pads its texts, so `input` cannot be token ids.", "input")
    own_name = None if options.prompt_name == role else options.prompt_name
    prompt = chosen_prompt(model, inputs, options.model_copy(update={"input_type": role, "prompt_name": own_name}))
    limit, expansion = length_limit(model, role), late.expansion if role == "query" else None
    if expansion:
        limit = min(
            expansion.length if expansion.strategy == "fixed" else max(limit, expansion.length), model.limits.max_len
        )
    # A marker such as [unused0] is in the vocabulary, yet the tokenizer would spell it out.
    piece = late.markers.get(role, "").strip()
    is_whole = piece in vocabulary.added or late.markers.get(role) in vocabulary.added
    marker = vocabulary.id_of(piece) if piece and prompt.startswith(piece) and not is_whole else None
    if marker is not None:
        prompt, limit = prompt.removeprefix(piece), limit - 1
    plain = await pack_sentences(service, model, inputs, "input", options, prompt, limit)

    def finish() -> tuple[Packed, dict[str, Any]]:
        packed, reading = plain, {}
        if marker is not None:
            places = ragged.starts(packed.lengths) + len(vocabulary.single.before)
            packed = replace(packed, ids=np.insert(packed.ids, places, marker), lengths=packed.lengths + 1)
        if expansion:
            reading = {} if expansion.attend else {"visible": packed.lengths}
            packed = _expanded(model, packed, expansion)
        if skipped := [token for token in map(vocabulary.id_of, late.skipped_words.get(role, ())) if token is not None]:
            reading["picked"] = ~np.isin(packed.ids, skipped)
        return packed, reading

    return await off_loop_if(len(plain.ids) > _INLINE_TOKENS, finish)


def _expanded(model: ServedModel, packed: Packed, expansion: Expansion) -> Packed:
    named = model.tokenizer.special_tokens
    token = model.tokenizer.vocabulary.id_of(expansion.token or named.get("mask_token") or named.get("eos_token", ""))
    if token is None:
        raise BadRequest(f"{model.name} pads a query with a token that its tokenizer lacks.", "model")
    lengths = np.maximum(packed.lengths, min(expansion.length, model.limits.max_len))
    ids = np.full(lengths.sum(), token, dtype=np.int32)
    ids[ragged.ranges(ragged.starts(lengths), packed.lengths)] = packed.ids
    return replace(packed, ids=ids, lengths=lengths)
