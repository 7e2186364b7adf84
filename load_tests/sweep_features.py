"""Each feature as a pair of calls that do the same job: Tercet's, and the plain way with transformers."""

import json
import subprocess
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import httpx
import torch
import transformers as hf
from sentence_transformers import CrossEncoder, SentenceTransformer

from .cpu import CHAT, EMBEDDER, TRANSLATOR
from .prompts import Prompts

Pair = tuple[Callable[[], object], Callable[[], object]]

_SCHEMA = {"type": "object", "properties": {"story": {"type": "string", "minLength": 2000}}, "required": ["story"]}
_TOOL = {"type": "function", "function": {"name": "tell", "parameters": _SCHEMA}}


class Subject:
    """One checkpoint: on a server, and in this process."""

    def __init__(self, name: str, http: httpx.Client) -> None:
        self.name = name
        self.text = Prompts(name).text
        self._http = http

    def call(self, route: str, **body: Any) -> Callable[[], object]:
        return lambda: self._http.post(route, json={"model": self.name, **body}).raise_for_status().content

    @cached_property
    def tokenizer(self) -> Any:
        return hf.AutoTokenizer.from_pretrained(self.name)

    @cached_property
    def network(self) -> Any:
        config: Any = hf.AutoConfig.from_pretrained(self.name)
        return getattr(hf, config.architectures[0]).from_pretrained(self.name, dtype=torch.float32)

    @cached_property
    def eager_trunk(self) -> Any:
        return hf.AutoModel.from_pretrained(self.name, dtype=torch.float32, attn_implementation="eager")

    @cached_property
    def sentences(self) -> Any:
        is_reranker = self.name.startswith("cross-encoder/")
        return CrossEncoder(self.name, device="cpu") if is_reranker else SentenceTransformer(self.name, device="cpu")

    def inputs(self, text: str | list[str]) -> Any:
        return self.tokenizer(text, padding=not isinstance(text, str), return_tensors="pt")

    def generate(self, prompt: str, tokens: int, **settings: Any) -> Any:
        ids = self.network.generate(**self.inputs(prompt), min_new_tokens=tokens, max_new_tokens=tokens, **settings)
        return self.tokenizer.batch_decode(ids)


def _complete(subject: Subject, read: int, written: int, ours: dict[str, Any], theirs: dict[str, Any]) -> Pair:
    prompt = subject.text(read)
    fields = {"prompt": prompt, "max_tokens": written, "ignore_eos": True, "temperature": 0} | ours
    return subject.call("/v1/completions", **fields), partial(subject.generate, prompt, written, **theirs)


def _writing(ours: dict[str, Any], theirs: dict[str, Any]) -> Callable[[Subject, int], Pair]:
    return lambda subject, size: _complete(subject, 32, size, ours, theirs)


def _context(subject: Subject, size: int) -> Pair:
    return _complete(subject, size, 8, {}, {})


def _beams(subject: Subject, size: int) -> Pair:
    return _complete(subject, 48, 32, {"num_beams": size}, {"num_beams": size})


def _choices(subject: Subject, size: int) -> Pair:
    theirs = {"num_return_sequences": size, "do_sample": True, "top_k": 0}
    return _complete(subject, 128, 16, {"n": size, "temperature": 1}, theirs)


def _guided(**constraint: Any) -> Callable[[Subject, int], Pair]:
    """transformers has no grammars, so its side writes as many tokens freely."""

    def pair(subject: Subject, size: int) -> Pair:
        messages = [{"role": "user", "content": subject.text(32)}]
        ours = subject.call("/v1/chat/completions", messages=messages, max_tokens=size, temperature=0, **constraint)
        return ours, partial(subject.generate, subject.text(62), size)

    return pair


def _chat(subject: Subject, size: int) -> Pair:
    turns = [{"role": ("user", "assistant")[turn % 2], "content": subject.text(40)} for turn in range(2 * size)]
    chats = [turns[: 2 * turn + 1] for turn in range(size)]
    render = partial(subject.tokenizer.apply_chat_template, tokenize=False, add_generation_prompt=True)
    calls = [subject.call("/v1/chat/completions", messages=chat, max_tokens=8, ignore_eos=True) for chat in chats]
    return lambda: [call() for call in calls], lambda: [subject.generate(render(chat), 8) for chat in chats]


def _echo(subject: Subject, size: int) -> Pair:
    text = subject.text(size)
    ours = subject.call("/v1/completions", prompt=text, echo=True, logprobs=1, max_tokens=0)
    return ours, lambda: subject.network(**subject.inputs(text)).logits.log_softmax(-1).topk(1).values.tolist()


def _embed(subject: Subject, size: int) -> Pair:
    texts = [subject.text(16 + 7 * index % 48) for index in range(size)]
    return subject.call("/v1/embeddings", input=texts), lambda: json.dumps(subject.sentences.encode(texts).tolist())


def _rerank(subject: Subject, size: int) -> Pair:
    query, documents = subject.text(10), [subject.text(20 + 7 * index % 60) for index in range(size)]
    return subject.call("/v1/rerank", query=query, documents=documents), lambda: subject.sentences.rank(
        query, documents
    )


def _classify(subject: Subject, size: int) -> Pair:
    texts = [subject.text(32) for _ in range(size)]
    return subject.call("/v1/classify", input=texts), lambda: subject.network(**subject.inputs(texts)).logits.softmax(
        -1
    )


def _states(subject: Subject, size: int) -> Pair:
    text = subject.text(size)
    ours = subject.call("/v1/encode", input=text)
    return ours, lambda: json.dumps(subject.network.base_model(**subject.inputs(text)).last_hidden_state.tolist())


def _attention(layer: int, as_json: bool = False) -> Callable[[Subject, int], Pair]:
    def pair(subject: Subject, size: int) -> Pair:
        def theirs() -> object:
            maps = subject.eager_trunk(**subject.inputs(text), output_attentions=True).attentions[layer]
            return json.dumps(maps.tolist()) if as_json else maps

        text, form = subject.text(size), "json" if as_json else "safetensors"
        return subject.call("/v1/attention", input=text, layers=[layer], logprobs=False, format=form), theirs

    return pair


def _tokenize(subject: Subject, size: int) -> Pair:
    text = subject.text(size)
    return subject.call("/tokenize", prompt=text), lambda: json.dumps(subject.tokenizer(text).input_ids)


def _command(arguments: str, script: str) -> Callable[[Subject, int], Pair]:
    """Both sides start from nothing, in a process of their own."""

    def pair(subject: Subject, size: int) -> Pair:
        def run(*command: str) -> None:
            with tempfile.TemporaryDirectory() as folder:
                Path(folder, "in.txt").write_text("\n".join(lines))
                subprocess.run([sys.executable, *command], cwd=folder, check=True, capture_output=True)

        lines = [subject.text(24) for _ in range(size)]
        opening = f"model, lines = {subject.name!r}, open('in.txt').read().splitlines()\n"
        ours = partial(run, "-m", "tercet.server", *arguments.format(model=subject.name).split())
        return ours, partial(run, "-c", opening + script)

    return pair


_EMBED_SCRIPT = """import numpy, sentence_transformers
numpy.save('out.npy', sentence_transformers.SentenceTransformer(model, device='cpu').encode(lines))"""
_GENERATE_SCRIPT = """import transformers as hf
tokenizer, network = hf.AutoTokenizer.from_pretrained(model), hf.AutoModelForSeq2SeqLM.from_pretrained(model)
for first in range(0, len(lines), 64):
    inputs = tokenizer(lines[first : first + 64], padding=True, return_tensors='pt')
    print(tokenizer.batch_decode(network.generate(**inputs, min_new_tokens=24, max_new_tokens=24)))"""


def all_at_once(subjects: list[Subject], size: int) -> Pair:
    """A chat model, a translator and an embedder, each with `size` requests."""
    jobs = (_writing({}, {}), _writing({}, {}), _embed)
    pairs = [job(subject, 16) for _ in range(size) for job, subject in zip(jobs, subjects, strict=True)]

    def ours() -> object:
        with ThreadPoolExecutor(len(pairs)) as clients:
            return list(clients.map(lambda pair: pair[0](), pairs))

    return ours, lambda: [theirs() for _, theirs in pairs]


@dataclass(frozen=True)
class Feature:
    model: str
    counts: str  # what a size is
    sizes: tuple[int, ...]
    pair: Callable[[Subject, int], Pair]
    target: float = 1.0  # Tercet's time over the plain way's


_OUT, _IN = "tokens out", "tokens in"
_SAMPLED = {"temperature": 0.8, "top_p": 0.9, "top_k": 50, "repetition_penalty": 1.1}
_JSON = {"type": "json_schema", "json_schema": {"name": "story", "schema": _SCHEMA}}
_GENERATE_FILE = "generate {model} --input in.txt --output out.txt --min-tokens 24 --max-tokens 24"

FEATURES = {
    "plain": Feature(CHAT, _OUT, (32, 320), _writing({}, {})),
    "sampling": Feature(CHAT, _OUT, (32,), _writing(_SAMPLED, _SAMPLED | {"do_sample": True})),
    "logprobs": Feature(CHAT, _OUT, (32,), _writing({"logprobs": 20}, {})),
    "stop": Feature(CHAT, _OUT, (32,), _writing({"stop": ["@@@", "%%%"], "stream": True}, {})),
    "schema": Feature(CHAT, _OUT, (32, 128), _guided(response_format=_JSON)),
    "tools": Feature(CHAT, _OUT, (32,), _guided(tools=[_TOOL], tool_choice="required")),
    "context": Feature(CHAT, _IN, (400, 4000), _context),
    "chat": Feature(CHAT, "turns", (2, 12), _chat),
    "n": Feature(CHAT, "choices", (2, 16), _choices),
    "echo": Feature(CHAT, _IN, (100, 1000), _echo),
    "tokenize": Feature(CHAT, _IN, (5000, 50_000), _tokenize),
    "attention-first": Feature(CHAT, _IN, (512,), _attention(0), 0.5),
    "attention-middle": Feature(CHAT, _IN, (512,), _attention(15), 0.5),
    "attention-last": Feature(CHAT, _IN, (512,), _attention(-1), 0.5),
    "attention-json": Feature(CHAT, _IN, (50, 500), _attention(-1, as_json=True)),
    "beams": Feature(TRANSLATOR, "beams", (2, 4, 16), _beams),
    "generate-file": Feature(TRANSLATOR, "lines", (20, 400), _command(_GENERATE_FILE, _GENERATE_SCRIPT)),
    "embeddings": Feature(EMBEDDER, "texts", (1, 100, 1000), _embed),
    "encode": Feature(EMBEDDER, _IN, (50, 500), _states),
    "attention-encoder": Feature(EMBEDDER, _IN, (512,), _attention(-1), 0.5),
    "embed-file": Feature(
        EMBEDDER, "lines", (400, 4000), _command("embed {model} in.txt --output o.npy", _EMBED_SCRIPT)
    ),
    "rerank": Feature("cross-encoder/ms-marco-MiniLM-L6-v2", "documents", (10, 1000), _rerank),
    "classify": Feature("distilbert/distilbert-base-uncased-finetuned-sst-2-english", "texts", (1, 64), _classify),
    "gpt2": Feature("openai-community/gpt2", _OUT, (32,), _writing({}, {})),
    "attention-gpt2": Feature("openai-community/gpt2", _IN, (512,), _attention(-1), 0.5),
    "flan-t5": Feature("google/flan-t5-base", _OUT, (32,), _writing({}, {})),
    "bart": Feature("facebook/bart-large-cnn", _OUT, (32,), _writing({}, {"min_length": 0})),
    "mpnet": Feature("sentence-transformers/all-mpnet-base-v2", "texts", (1, 64), _embed),
    "xlm-roberta": Feature("FacebookAI/xlm-roberta-base", _IN, (256,), _states),
    "modernbert": Feature("answerdotai/ModernBERT-base", _IN, (100, 1000), _states),
}
