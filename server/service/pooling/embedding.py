"""One vector for each text."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from pydantic import Field, PositiveInt

from ....model.readout_config import Normalize, Pooling, pooling_of, width_after
from ...errors import BadRequest
from ..catalog import ServedModel
from ..fields import Refused
from ..inputs import Input, checked_size, pack_inputs
from ..replies import expect_reply
from ..service import Service
from ..threads import off_loop_if
from .options import read_out
from .prompts import PromptOptions, chosen_prompt
from .sentences import length_limit, pack_sentences

BASE64_FLOAT = 6  # bytes in a reply

_ONLY_FLOATS = "Vectors are little-endian float32."


class EmbeddingOptions(PromptOptions):
    """None leaves the choice to the checkpoint, or for `truncate` to the server."""

    refused: ClassVar = {
        "embed_dtype": Refused(_ONLY_FLOATS, unless=("float32",)),
        "endianness": Refused(_ONLY_FLOATS, unless=("native", "little")),
        "output_dtype": Refused(_ONLY_FLOATS, unless=("float",)),
        "embedding_type": Refused(_ONLY_FLOATS, unless=("float",)),
        "use_activation": Refused("Use `normalize`."),
        "normalized": Refused("Use `normalize`."),
        "instruction": Refused("Use `prompt`."),
        "task": Refused("Use `prompt_name`.", unless=("embed",)),
        "late_chunking": Refused("Each text is embedded by itself.", unless=(False,)),
    }

    dimensions: PositiveInt | None = Field(None, description="Keep the first values. A unit vector stays one.")
    pooling: Pooling | None = Field(None, description="In place of the checkpoint's pooling.")
    normalize: bool | None = Field(None, description="Scale to unit length. The default is the checkpoint's.")


@dataclass(frozen=True)
class Embeddings:
    vectors: np.ndarray  # [texts, width] in float32
    usage: dict[str, int]


async def embed(
    service: Service, model: ServedModel, inputs: Sequence[Input], options: EmbeddingOptions, value_size: int = 4
) -> Embeddings:
    """`value_size` is how many bytes each value will take in the caller's reply."""
    checked_size(inputs, "input")
    width, prompt = embedding_width(model, options), chosen_prompt(model, inputs, options)
    text_size = max(width * value_size, _whole_width(model, options) * 4)
    expect_reply(len(inputs) * text_size, "input", "Send fewer texts at a time.")
    packed = await pack_sentences(service, model, inputs, "input", options, prompt, length_limit(model, options.role))
    reading = {"pooling": options.pooling, "skipped": await _unpooled(model, prompt), "unit_length": options.normalize}
    vectors = (await read_out(service, model, packed, options, **reading))["vectors"]
    if width < vectors.shape[1]:
        vectors = vectors[:, :width]
        if _rescales_a_cut(model, options):
            vectors = await off_loop_if(len(vectors) > 256, lambda: unit_length(vectors))
    return Embeddings(vectors, packed.usage)


async def similarities(
    service: Service, model: ServedModel, source: str, others: Sequence[str], options: EmbeddingOptions
) -> np.ndarray:
    """Of one text to each of the others, by the measure that the checkpoint declares."""
    vectors = (await embed(service, model, [source, *others], options)).vectors

    def measure() -> np.ndarray:
        name = model.checkpoint.sentences.similarity
        if name in ("euclidean", "manhattan"):
            return -np.linalg.norm(vectors[1:] - vectors[0], ord=1 if name == "manhattan" else 2, axis=1)
        scaled = vectors if name == "dot" else unit_length(vectors)
        return scaled[1:] @ scaled[0]

    return await off_loop_if(len(vectors) > 256, measure)


def embedding_width(model: ServedModel, options: EmbeddingOptions) -> int:
    """How long the vectors will be. Raises if the model cannot pool or cut them as asked."""
    whole = _whole_width(model, options)
    if options.dimensions and options.dimensions > whole:
        raise BadRequest(f"`dimensions` is {options.dimensions}, and {model.name} gives {whole}.", "dimensions")
    return options.dimensions or min(model.checkpoint.sentences.truncate_dim or whole, whole)


def unit_length(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)


def _whole_width(model: ServedModel, options: EmbeddingOptions) -> int:
    readout = model.readouts["embedder"]
    modes, later = pooling_of(readout), readout[1:]
    if options.pooling and len(modes) > 1 and not all(isinstance(step, Normalize) for step in later):
        cause = f"the later modules of {model.name} take {' and '.join(modes)} together"
        raise BadRequest(f"`pooling` cannot be changed: {cause}.", "pooling")
    return width_after(later if options.pooling else readout, model.config.output_width)


def _rescales_a_cut(model: ServedModel, options: EmbeddingOptions) -> bool:
    """`dimensions` keeps a unit vector one, as OpenAI's does. A checkpoint's own cut does not, as in its library."""
    if options.normalize is not None:
        return options.normalize
    return bool(options.dimensions) and model.readouts["embedder"][-1] == Normalize()


async def _unpooled(model: ServedModel, prompt: str) -> int:
    """Where a checkpoint leaves its prompt out of the pooling: the prompt's tokens, less a closing special one."""
    sentences = model.checkpoint.sentences
    if not prompt or sentences.pools_prompt or sentences.messages:
        return 0
    text = prompt.lower() if sentences.lower_case else prompt
    ids = (await pack_inputs(model, [text], "prompt", model.sentence_length, True)).ids
    return len(ids) - int(ids[-1] in model.tokenizer.special_ids)
