"""What the engine is asked and what it answers. Plain data with no torch, so another process can build it.

The engine trusts these values: whoever builds a request checks its ids and sizes first.
"""

from typing import Literal

import numpy as np
from msgspec import Struct

from ..config import AttentionKind, Pooling

Reduction = Literal["none", "mean", "max", "rollout"]


class Value(Struct, frozen=True, array_like=True):
    pass


class Message(Value, frozen=True, tag=True):
    id: int


class Sampling(Value, frozen=True):
    temperature: float = 0.0  # 0 is greedy
    top_k: int = 0
    top_p: float = 1.0
    min_p: float = 0.0
    seed: int = 0


class Rules(Value, frozen=True):
    """Changes to the logits before a token is picked. Indices count generated tokens from 0."""

    logit_bias: dict[int, float] = {}  # minus infinity bans a token
    repetition_penalty: float = 1.0
    presence_penalty: float = 0.0
    frequency_penalty: float = 0.0
    no_repeat_ngram_size: int = 0
    min_tokens: int = 0  # stop ids are banned until this many tokens are out
    forced_at: dict[int, int] = {}
    banned_at: dict[int, list[int]] = {}


class Beams(Value, frozen=True):
    width: int
    length_penalty: float = 1.0
    early_stopping: bool | Literal["never"] = False
    renormalize: bool = False  # take the log-softmax again after the rules


class Generate(Message, frozen=True):
    model: str
    prompt: list[int]  # what the decoder starts from: for an encoder-decoder, its start token
    max_tokens: int
    source: list[int] = []  # what the encoder reads
    n: int = 1
    stop_ids: list[int] = []
    sampling: Sampling = Sampling()
    rules: Rules | None = None
    beams: Beams | None = None
    grammar: str | None = None
    logprobs: int | None = None  # how many alternatives to report beside each token
    prompt_logprobs: bool = False
    cache_salt: bytes = b""  # requests share cached prefixes only if this is equal


class Embed(Message, frozen=True):
    """Answered by `Arrays` with `vectors`: [texts, width]."""

    model: str
    ids: np.ndarray  # int32, all the texts end to end
    lengths: np.ndarray
    types: np.ndarray | None = None
    classify: bool = False  # give the classifier's logits
    pooling: Pooling | None = None
    skipped: int = 0  # leading tokens left out of the pooling
    unit_length: bool | None = None


class Encode(Message, frozen=True):
    """Answered by `Arrays` with `states`: [layers, tokens, width]."""

    model: str
    ids: np.ndarray
    lengths: np.ndarray
    layers: list[int]  # 0 is the embeddings


class Heads(Value, frozen=True):
    """These heads of each of these layers."""

    kind: AttentionKind
    layers: list[int]
    heads: list[int]


class Inspect(Message, frozen=True):
    """Answered by `Arrays` with `logprobs`: [targets], and for each kind of map what was asked for.

    That is `KIND.weights` and `KIND.keys`: [layers, heads, queries, keys], and `KIND.stats.NAME`: [layers, heads].
    """

    model: str
    source: list[int] = []  # what the encoder reads
    tokens: list[int] = []  # what the decoder reads
    targets: list[int] = []  # the token to score after each of `tokens`; it may end sooner
    maps: list[Heads] = []  # at most one for each kind
    masked: list[Heads] = []
    weights: bool = True
    stats: bool = False
    reduce: Reduction = "none"
    top_k: int | None = None
    resolution: int | None = None  # pool each map into at most this many rows and columns


class Cancel(Message, frozen=True):
    """Stop a request, or one choice of it. Events already on their way may still arrive."""

    choice: int | None = None


class Logprobs(Value, frozen=True):
    """The model's own log-probabilities, before rules and temperature."""

    chosen: float
    top_ids: list[int]
    top: list[float]


class Started(Message, frozen=True):
    """The request has left the queue."""

    cached_tokens: int


class PromptLogprobs(Message, frozen=True):
    """For the next tokens of the prompt, from its second on. Sent for the first choice only."""

    logprobs: list[Logprobs]


class Tokens(Message, frozen=True):
    choice: int
    tokens: list[int]
    logprobs: list[Logprobs] | None = None
    finish: Literal["stop", "length"] | None = None


class Arrays(Message, frozen=True):
    arrays: dict[str, np.ndarray]


class Failed(Message, frozen=True):
    """The whole request is over."""

    message: str
    bad_request: bool = False


class Load(Value, frozen=True):
    """How busy one model is. `preemptions`, `drafted` and `accepted` are running totals."""

    running: int = 0
    waiting: int = 0
    kv_usage: float = 0.0
    preemptions: int = 0
    drafted: int = 0
    accepted: int = 0


Request = Generate | Embed | Encode | Inspect
Event = Started | PromptLogprobs | Tokens | Arrays | Failed

NOT_FINITE = "The model's output was not finite, or the request's settings left no token to pick."
OUT_OF_MEMORY = "The device ran out of memory on this request."
