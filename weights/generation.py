"""A checkpoint's defaults for generating."""

from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, Field, NonNegativeInt, PositiveInt

from .errors import CheckpointError
from .settings_files import parse

# Settings that would change the text and that the engine does not have, each with the value that turns it off.
_UNSUPPORTED = {
    "constraints": [],
    "diversity_penalty": 0,
    "dola_layers": [],
    "encoder_no_repeat_ngram_size": 0,
    "encoder_repetition_penalty": 1,
    "epsilon_cutoff": 0,
    "eta_cutoff": 0,
    "exponential_decay_length_penalty": [],
    "force_words_ids": [],
    "forced_decoder_ids": [],
    "guidance_scale": 1,
    "num_beam_groups": 1,
    "penalty_alpha": 0,
    "sequence_bias": [],
    "stop_strings": [],
    "token_healing": False,
    "top_h": 1,
    "typical_p": 1,
    "watermarking_config": {},
}

_Ids = Annotated[list[int], BeforeValidator(lambda ids: [ids] if isinstance(ids, int) else ids)]
_Id = Annotated[NonNegativeInt, BeforeValidator(lambda ids: ids[0] if isinstance(ids, list) and len(ids) == 1 else ids)]
_Share = Annotated[float, Field(ge=0, le=1)]


class GenerationDefaults(BaseModel, allow_inf_nan=False):
    """generation_config.json. None is unset, and lengths without `new` count the prompt or the start token."""

    eos_token_id: _Ids = []
    max_length: PositiveInt | None = None
    max_new_tokens: PositiveInt | None = None
    min_length: NonNegativeInt | None = None
    min_new_tokens: NonNegativeInt | None = None
    do_sample: bool | None = None
    temperature: Annotated[float, Field(ge=0)] | None = None
    top_k: NonNegativeInt | None = None
    top_p: _Share | None = None
    min_p: _Share | None = None
    repetition_penalty: Annotated[float, Field(gt=0)] | None = None
    no_repeat_ngram_size: NonNegativeInt | None = None
    num_beams: PositiveInt | None = None
    length_penalty: float | None = None
    early_stopping: bool | Literal["never"] | None = None
    renormalize_logits: bool = False  # beams take the log-softmax again after bans and penalties
    forced_bos_token_id: _Id | None = None
    forced_eos_token_id: _Id | None = None
    suppress_tokens: _Ids = []  # with the one-token entries of `bad_words_ids`
    begin_suppress_tokens: _Ids = []


class _BadWords(BaseModel):
    bad_words_ids: list[Annotated[list[int], Field(min_length=1, max_length=1)]] = []


def parse_generation(settings: dict[str, Any], path: Path, vocab_size: int) -> GenerationDefaults:
    """Every id in the result is inside the vocabulary, as the engine trusts it to be."""
    settings = {name: value for name, value in settings.items() if value is not None}
    if unsupported := [f"`{name}`" for name, off in _UNSUPPORTED.items() if settings.get(name, off) != off]:
        names = ", ".join(unsupported)
        raise CheckpointError(f"{path} sets {names}, which Tercet cannot honour. Serve a copy without that.")
    defaults = parse(GenerationDefaults, settings, path)
    for name in ("forced_bos_token_id", "forced_eos_token_id"):
        if (getattr(defaults, name) or 0) >= vocab_size:
            raise CheckpointError(f"{path} has a `{name}` beyond the model's {vocab_size} tokens.")
    banned = [token for (token,) in parse(_BadWords, settings, path).bad_words_ids]
    defaults.suppress_tokens += [token for token in banned if token not in defaults.eos_token_id]
    for ids in (defaults.eos_token_id, defaults.suppress_tokens, defaults.begin_suppress_tokens):
        ids[:] = [token for token in ids if 0 <= token < vocab_size]  # the model could never write the others
    return defaults
