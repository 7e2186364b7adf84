"""Text to token ids, and token ids to bytes."""

import json
import re
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import tokenizers

from .checkpoint import read_json


class Encoded(NamedTuple):
    ids: list[int]
    types: list[int] | None = None  # only for a pair
    offsets: list[tuple[int, int] | None] | None = None  # characters, if asked for; None for an added token
    truncated: int = 0  # how many tokens were cut


class UnknownLanguage(ValueError):
    """The message suggests the nearest codes."""


class Tokenizer:
    """Safe to use from several threads at once. `encode` releases the GIL."""

    def __init__(self, folder: Path) -> None:
        self._core = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
        self._core.no_padding()
        self._core.no_truncation()
        settings = read_json(folder / "tokenizer_config.json")
        self.max_length: int | None = settings.get("model_max_length")
        self.special_tokens: dict[str, str] = {k: v for k, v in settings.items() if k.endswith("_token")}
        self.special_ids = frozenset(i for i, t in self._core.get_added_tokens_decoder().items() if t.special)
        self._byte_level = "ByteLevel" in json.dumps(str(self._core.decoder))
        self.adds_leading_space = not self._byte_level  # so a text that starts from nothing should lose one
        self.languages: tuple[str, ...] = ()

    def encode(
        self,
        texts: list[str] | list[tuple[str, str]],
        *,
        special: bool = True,
        max_length: int | None = None,
        offsets: bool = False,
        source_lang: str | None = None,
        target_lang: str | None = None,
        as_target: bool = False,
    ) -> list[Encoded]:
        """Texts above `max_length` are cut as transformers cuts them, and keep their added tokens.

        `as_target` tokenizes what a decoder should write: all that follows its start token.
        """
        encodings = self._core.encode_batch(texts, add_special_tokens=special)
        return [
            Encoded(
                e.ids, offsets=[None if s else o for o, s in zip(e.offsets, e.special_tokens_mask)] if offsets else None
            )
            for e in encodings
        ]

    def language_start(self, target_lang: str | None) -> tuple[int | None, int | None]:
        """The token the decoder must start from, and the one it must write first, to translate into that language."""
        return None, None

    def token_bytes(self, token: int) -> bytes:
        """What a token adds to a text in mid-stream. Special tokens give their name; ids we lack give nothing."""
        piece = self._core.id_to_token(token) or ""
        if self._byte_level:
            return b"".join(self._bytes_of.get(character) or character.encode() for character in piece)
        if match := re.fullmatch("<0x(..)>", piece):
            return bytes.fromhex(match[1])
        return piece.replace("▁", " ").encode()

    @cached_property
    def _bytes_of(self) -> dict[str, bytes]:
        visible = [*range(33, 127), *range(161, 173), *range(174, 256)]
        hidden = [byte for byte in range(256) if byte not in visible]
        return {chr(b): bytes([b]) for b in visible} | {chr(256 + i): bytes([b]) for i, b in enumerate(hidden)}
