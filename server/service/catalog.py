"""The served models, and which of them answers a request."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

from ...model.config import ModelConfig
from ...model.engine.cache_layout import CacheLayout, cache_layout
from ...model.engine.limits import Limits
from ...model.readout_config import ReadoutName, Readouts, all_readouts
from ...weights.checkpoint import Checkpoint
from ...weights.sentence_modules import Verdict
from ...weights.sentence_template import SentenceTemplate, read_sentence_template, read_verdict
from ...weights.text.chat_template import ChatTemplate
from ...weights.text.tokenizer import Tokenizer
from ..errors import BadRequest, UnknownModel

Task = Literal[
    "completions",
    "chat",
    "translate",
    "embeddings",
    "sparse-embeddings",
    "late-interaction",
    "encode",
    "rerank",
    "classify",
    "zero-shot",
    "token-classification",
    "question-answering",
    "fill-mask",
    "attention",
    "tokenize",
]

_READOUT_TASKS: dict[ReadoutName, Task] = {
    "tagger": "token-classification",
    "answerer": "question-answering",
    "unmasker": "fill-mask",
}
_TRANSLATORS = {"Marian": 0, "M2M100": 0, "MBart": 0, "T5": 1, "MT5": 1, "UMT5": 1}  # each family's rank
_EXAMPLES: dict[Task, str] = {
    "completions": "openai-community/gpt2",
    "chat": "HuggingFaceTB/SmolLM2-135M-Instruct",
    "translate": "google-t5/t5-small",
    "embeddings": "sentence-transformers/all-MiniLM-L6-v2",
    "sparse-embeddings": "naver/splade-v3",
    "late-interaction": "colbert-ir/colbertv2.0",
    "zero-shot": "facebook/bart-large-mnli",
    "token-classification": "dslim/bert-base-NER",
    "question-answering": "distilbert/distilbert-base-cased-distilled-squad",
    "fill-mask": "distilbert/distilbert-base-uncased",
    "rerank": "cross-encoder/ms-marco-MiniLM-L6-v2",
    "classify": "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
}


@dataclass(frozen=True)
class ServedModel:
    name: str
    checkpoint: Checkpoint
    tokenizer: Tokenizer
    chat_template: ChatTemplate | None
    limits: Limits

    @property
    def config(self) -> ModelConfig:
        return self.checkpoint.config

    @cached_property
    def readouts(self) -> Readouts:
        return all_readouts(self.config)

    @cached_property
    def cache_layout(self) -> CacheLayout:
        return cache_layout(self.config)

    @property
    def sentence_length(self) -> int:
        """A checkpoint may declare fewer tokens than it has positions, because it was trained on no more."""
        return min(self.checkpoint.sentences.max_length or self.limits.max_len, self.limits.max_len)

    @property
    def max_model_len(self) -> int:
        """The limit that callers are told: the one for the job that the model was made for."""
        return self.limits.max_len if self.config.head else self.sentence_length

    @cached_property
    def sentence_template(self) -> SentenceTemplate | None:
        return read_sentence_template(self.checkpoint, self.tokenizer, self.chat_template)

    @cached_property
    def verdict(self) -> Verdict | None:
        """How it scores a pair, if it does so by the next word."""
        declared = self.checkpoint.sentences.verdict
        return declared or (self.sentence_template and read_verdict(self.checkpoint, self.tokenizer))

    @cached_property
    def tasks(self) -> dict[Task, int]:
        """What it can do, each with a rank: the lower, the more the model was made for it."""
        config, classifier, sentences = self.config, self.checkpoint.classifier, self.checkpoint.sentences
        tasks: dict[Task, int] = {task: 0 for name, task in _READOUT_TASKS.items() if name in config.readouts}
        has_another_job = config.head or config.readouts.keys() & {"classifier", "tagger", "answerer"}
        embeds = 0 if "embedder" in config.readouts else 2 if has_another_job else 1
        if sentences.late_interaction:
            tasks["late-interaction"] = 0
        elif "sparse" not in config.readouts:
            tasks["embeddings"] = embeds
        if "unmasker" in config.readouts:
            tasks["sparse-embeddings"] = int("sparse" not in config.readouts)
        tasks |= {"encode": embeds, "attention": 0, "tokenize": 0}
        judges = self.verdict and not (self.sentence_template and self.sentence_template.is_assumed)
        if config.head:
            tasks["completions"] = int(bool(sentences.declared or judges))
            if self.chat_template or config.encoder:
                tasks["chat"] = int(bool(sentences.declared or judges) or not self.chat_template)
            if (rank := _TRANSLATORS.get(type(self.checkpoint.family).__name__)) is not None:
                tasks["translate"] = rank
        if classifier:
            tasks["classify"] = int(len(classifier.labels) == 1)
            if classifier.entailment:
                tasks["zero-shot"] = 0
        if judges or (classifier and len(classifier.labels) == 1):
            tasks["rerank"] = 0
        return tasks


class Catalog:
    def __init__(self, models: list[ServedModel]) -> None:
        self.models = {model.name: model for model in models}

    def resize(self, limits: dict[str, Limits]) -> None:
        """An engine that starts again may find less free memory than the first did."""
        self.models = {name: replace(model, limits=limits[name]) for name, model in self.models.items()}

    def find(self, name: str | None, task: Task) -> ServedModel:
        if name and name not in self.models:
            message = f"The model {name[:200]!r} is not served here. These are: {', '.join(self.models)}."
            raise UnknownModel(message, "model", "model_not_found")
        candidates = [self.models[name]] if name else list(self.models.values())
        if name and task == "rerank" and candidates[0].verdict:  # naming it says that it was trained for this
            return candidates[0]
        if able := [model for model in candidates if task in model.tasks]:
            return min(able, key=lambda model: model.tasks[task])
        if task == "chat" and (plain := [model.name for model in candidates if "completions" in model.tasks]):
            remedy = f"Use /v1/completions, give --chat-template, or serve a chat model such as {_EXAMPLES[task]}."
            raise BadRequest(f"{plain[0]} has no chat template. {remedy}", "model")
        if others := [model.name for model in self.models.values() if task in model.tasks]:
            raise BadRequest(f"{name} cannot do {task}. Of the served models, {' and '.join(others)} can.", "model")
        subject = f"{name} cannot" if name else "No served model can"
        raise BadRequest(f"{subject} do {task}. Serve one that can, such as {_EXAMPLES[task]}.", "model")
