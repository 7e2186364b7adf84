"""One checkpoint in the sweep: on a server, and in this process."""

from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Any

import httpx
import torch
import transformers as hf
from sentence_transformers import CrossEncoder, SentenceTransformer

from .prompts import Prompts

Call = Callable[[], Any]


class Subject:
    def __init__(self, name: str, http: httpx.Client) -> None:
        self.name = name
        self.text = Prompts(name).text
        self._http = http

    def call(self, route: str, **body: Any) -> Call:
        return lambda: self._http.post(route, json={"model": self.name, **body}).raise_for_status().content

    @cached_property
    def tokenizer(self) -> Any:
        # For a shape's folder, AutoTokenizer may put the family's own tokenizer in place of the one that is there.
        return (hf.PreTrainedTokenizerFast if Path(self.name).is_dir() else hf.AutoTokenizer).from_pretrained(self.name)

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

    def generate(self, prompt: str | list[str], tokens: int, **settings: Any) -> Any:
        ids = self.network.generate(**self.inputs(prompt), min_new_tokens=tokens, max_new_tokens=tokens, **settings)
        return self.tokenizer.batch_decode(ids)
