"""All that a checkpoint says of itself without its weights. Reading it does not import torch."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel

from ..model.config import ModelConfig
from .families import FAMILIES, Family


class GenerationDefaults(BaseModel):
    """generation_config.json. None is unset, and lengths without `new` count the prompt or the start token."""

    eos_token_id: list[int] = []
    max_length: int | None = None
    max_new_tokens: int | None = None
    min_length: int | None = None
    min_new_tokens: int | None = None
    do_sample: bool | None = None
    temperature: float | None = None
    top_k: int | None = None
    top_p: float | None = None
    min_p: float | None = None
    repetition_penalty: float | None = None
    no_repeat_ngram_size: int | None = None
    num_beams: int | None = None
    length_penalty: float | None = None
    early_stopping: bool | Literal["never"] | None = None
    forced_bos_token_id: int | None = None
    forced_eos_token_id: int | None = None
    suppress_tokens: list[int] = []  # with the one-token entries of `bad_words_ids`
    begin_suppress_tokens: list[int] = []


@dataclass(frozen=True)
class SentenceSettings:
    """How sentence-transformers prepares a text for this checkpoint."""

    max_length: int | None = None
    lower_case: bool = False
    prompts: dict[str, str] = field(default_factory=dict)
    default_prompt_name: str | None = None
    pools_prompt: bool = True


@dataclass(frozen=True)
class ClassifierSettings:
    labels: tuple[str, ...]
    multi_label: bool  # each label has its own sigmoid, in place of one softmax
    score_activation: Literal["identity", "sigmoid"]  # what CrossEncoder.predict applies


@dataclass(frozen=True)
class Checkpoint:
    folder: Path
    family: Family
    config: ModelConfig
    generation: GenerationDefaults
    sentences: SentenceSettings
    classifier: ClassifierSettings | None


def read_checkpoint(folder: Path) -> Checkpoint:
    settings = read_json(folder / "config.json")
    family = FAMILIES[settings["model_type"]].model_validate(settings)
    generation = read_json(folder / "generation_config.json") or settings
    eos = generation.get("eos_token_id")
    generation["eos_token_id"] = [eos] if isinstance(eos, int) else eos or []
    sentences = SentenceSettings(read_json(folder / "sentence_bert_config.json").get("max_seq_length"))
    return Checkpoint(folder, family, family.describe(), GenerationDefaults.model_validate(generation), sentences, None)


def read_json(path: Path) -> Any:
    return json.loads(path.read_bytes()) if path.is_file() else {}
