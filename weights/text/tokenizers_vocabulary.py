"""The vocabularies that the tokenizers library runs: tokenizer.json, vocab.txt, and vocab.json with merges.txt."""

import json
import re
from collections.abc import Iterator
from itertools import chain, islice
from typing import Any

from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, processors

from ..settings_files import read_json, read_text
from .tokenizer_settings import TokenizerSettings
from .vocabulary import Frame, Offsets, Spelling

_BERT_TOKENS = {"unk": "[UNK]", "cls": "[CLS]", "sep": "[SEP]", "pad": "[PAD]", "mask": "[MASK]"}
_ROBERTA_TOKENS = {"unk": "<unk>", "cls": "<s>", "sep": "</s>", "pad": "<pad>", "mask": "<mask>"}
QWEN_WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
_FEW_CHARACTERS = 2000
_PIECE, _NEARBY = 1 << 14, 256  # characters
_BETWEEN_WORDS = re.compile(r"(?<=\w) (?=\w)")
_OBEY_END_FLAGS = (
    "llama",
    "codellama",
    "gemma",
    "gptneox",
    "cohere",
)  # transformers 4 rebuilt their frames from the flags
_FIRST, _SECOND = 2**31 - 1, 2**31 - 2  # ids that no vocabulary has


class TokenizersVocabulary:
    def __init__(self, core: Tokenizer, settings: TokenizerSettings, defaults: dict[str, str] | None = None) -> None:
        self._core = core
        core.no_padding()
        core.no_truncation()
        _add_declared_tokens(core, settings, [*(defaults or {}).values(), *settings.named.values(), *settings.extra])
        added = core.get_added_tokens_decoder()
        self.size = max(core.get_vocab_size(with_added_tokens=False), max(added, default=0) + 1)
        self.added = {token.content: index for index, token in added.items()}
        self.special_ids = frozenset(index for index, token in added.items() if token.special)
        self.single, self.pair = _with_declared_ends(*_frames(core), core, settings)
        decoder: Any = json.loads(core.decoder.__getstate__()) if core.decoder else {"type": "WordPiece"}
        steps = {step["type"]: step for step in decoder.get("decoders", [decoder])}
        self.spelling: Spelling = "bytes" if "ByteLevel" in steps else "words" if "WordPiece" in steps else "pieces"
        self.byte_fallback = "ByteFallback" in steps
        prepends = steps.get("Metaspace", {}).get("prepend_scheme", "never") != "never"
        self.adds_leading_space = prepends or "Strip" in steps or "WordPiece" in steps

    def split(self, texts: list[str], as_target: bool) -> list[list[int]]:
        if len(texts) > 1 and sum(map(len, texts)) < _FEW_CHARACTERS:
            # A batch waits for the library's one pool of threads, which another caller's large batch may be using.
            return [self._core.encode(text, add_special_tokens=False).ids for text in texts]
        if max(map(len, texts), default=0) < 2 * _PIECE:
            return self._ids_of(texts)
        pieces = [list(self._pieces(text)) for text in texts]
        ids = iter(self._ids_of(list(chain.from_iterable(pieces))))
        return [list(chain.from_iterable(islice(ids, len(own)))) for own in pieces]

    def _ids_of(self, texts: list[str]) -> list[list[int]]:
        return [encoding.ids for encoding in self._core.encode_batch_fast(texts, add_special_tokens=False)]

    def _pieces(self, text: str) -> Iterator[str]:
        """The library slows down as a text grows. So it is cut between words, wherever that changes no token nearby."""
        start = 0
        for place in range(_PIECE, len(text) - _PIECE, _PIECE):
            if gap := _BETWEEN_WORDS.search(text, place, place + _PIECE // 2):
                cut = gap.start()
                left, right = text[cut - _NEARBY : cut], text[cut : cut + _NEARBY]
                before, after, both = self._ids_of([left, right, left + right])
                if before + after == both:
                    yield text[start:cut]
                    start = cut
        yield text[start:]

    def split_with_offsets(self, text: str, as_target: bool) -> tuple[list[int], Offsets]:
        (encoding,) = self._core.encode_batch([text], add_special_tokens=False)  # unlike `encode`, it frees the GIL
        return encoding.ids, encoding.offsets

    def piece(self, token: int) -> str | None:
        return self._core.id_to_token(token)

    def id_of(self, piece: str) -> int | None:
        return self._core.token_to_id(piece)

    def join(self, pieces: list[str]) -> str:
        return self._core.decoder.decode(pieces) if self._core.decoder else " ".join(pieces)


def read_tokenizer_json(settings: TokenizerSettings) -> TokenizersVocabulary:
    return TokenizersVocabulary(Tokenizer.from_str(read_text(settings.folder / "tokenizer.json")), settings)


def read_word_pieces(settings: TokenizerSettings) -> TokenizersVocabulary:
    options, is_mpnet = settings.options, settings.kind == "mpnet"
    tokens = _with_declared(_ROBERTA_TOKENS | {"unk": "[UNK]"} if is_mpnet else _BERT_TOKENS, settings)
    lines = read_text(settings.folder / "vocab.txt").removesuffix("\n").split("\n")
    vocab = {piece: index for index, piece in enumerate(lines)}
    core = Tokenizer(models.WordPiece(vocab, unk_token=tokens["unk"]))
    core.normalizer = normalizers.BertNormalizer(
        handle_chinese_chars=options.get("tokenize_chinese_chars", True),
        strip_accents=options.get("strip_accents"),
        lowercase=options.get("do_lower_case", True),
    )
    core.pre_tokenizer, core.decoder = pre_tokenizers.BertPreTokenizer(), decoders.WordPiece()
    core.post_processor = (processors.RobertaProcessing if is_mpnet else processors.BertProcessing)(
        *_ends(tokens, vocab)
    )
    return TokenizersVocabulary(core, settings, tokens)


def read_byte_pairs(settings: TokenizerSettings) -> TokenizersVocabulary:
    vocab = read_json(settings.folder / "vocab.json")
    lines = read_text(settings.folder / "merges.txt").split("\n")
    merges = (line.split(" ") for line in lines if line and not line.startswith("#version"))
    core = Tokenizer(models.BPE(vocab, [(left, right) for left, right in merges]))
    prefix_space = settings.options.get("add_prefix_space", False)
    core.pre_tokenizer, core.decoder = pre_tokenizers.ByteLevel(prefix_space), decoders.ByteLevel()
    tokens = {"eos": "<|endoftext|>"}
    if settings.kind in ("roberta", "bart"):
        tokens = _with_declared(_ROBERTA_TOKENS, settings)
        core.post_processor = processors.RobertaProcessing(*_ends(tokens, vocab), add_prefix_space=prefix_space)
    elif settings.kind in ("qwen2", "qwen3"):
        core.normalizer = normalizers.NFC()
        words = pre_tokenizers.Split(Regex(QWEN_WORDS), "isolated")
        core.pre_tokenizer = pre_tokenizers.Sequence([words, pre_tokenizers.ByteLevel(prefix_space, use_regex=False)])
    elif settings.kind != "gpt2":
        raise ValueError(f"a {settings.kind} tokenizer needs a tokenizer.json")
    elif settings.options.get("add_bos_token"):
        bos = settings.named.get("bos_token", tokens["eos"])
        core.post_processor = processors.TemplateProcessing([bos, "$A"], [bos, "$A", bos, "$B"], [(bos, vocab[bos])])
    return TokenizersVocabulary(core, settings, tokens)


def _ends(tokens: dict[str, str], vocab: dict[str, int]) -> tuple[tuple[str, int], tuple[str, int]]:
    return (tokens["sep"], vocab[tokens["sep"]]), (tokens["cls"], vocab[tokens["cls"]])


def _with_declared(defaults: dict[str, str], settings: TokenizerSettings) -> dict[str, str]:
    return {role: settings.named.get(f"{role}_token", token) for role, token in defaults.items()}


def _add_declared_tokens(core: Tokenizer, settings: TokenizerSettings, special: list[str]) -> None:
    known = {token.content for token in core.get_added_tokens_decoder().values()}
    if new := [token for token in settings.added.values() if token.content not in known]:
        core.add_tokens(new)
    added = {token.content: token for token in core.get_added_tokens_decoder().values()}
    unmarked = [
        added.get(text, AddedToken(text, normalized=False))
        for text in dict.fromkeys(special)
        if core.token_to_id(text) is not None and not (text in added and added[text].special)
    ]
    if unmarked:
        core.add_special_tokens(unmarked)


def _frames(core: Tokenizer) -> tuple[Frame, Frame]:
    """Found by watching what the post-processor does to texts of one token."""
    probe = Tokenizer(models.WordLevel({"a": _FIRST, "b": _SECOND}, unk_token="a"))
    if core.post_processor:
        probe.post_processor = core.post_processor
    single, pair = probe.encode("a").ids, probe.encode("a", "b")
    only, first, second = single.index(_FIRST), pair.ids.index(_FIRST), pair.ids.index(_SECOND)
    return (
        Frame(single[:only], single[only + 1 :]),
        Frame(pair.ids[:first], pair.ids[second + 1 :], pair.ids[first + 1 : second], pair.type_ids),
    )


def _with_declared_ends(
    single: Frame, pair: Frame, core: Tokenizer, settings: TokenizerSettings
) -> tuple[Frame, Frame]:
    """Models were trained with `add_bos_token` and `add_eos_token` in force, whatever their tokenizer.json adds."""

    def end(role: str, added: list[int]) -> list[int]:
        flag, token = (
            settings.options.get(f"add_{role}_token"),
            core.token_to_id(settings.named.get(f"{role}_token", "")),
        )
        if flag and not added and token is not None:
            return [token]
        return [] if flag is False and settings.kind in _OBEY_END_FLAGS else added

    before, after = end("bos", single.before), end("eos", single.after)
    if (before, after) == (single.before, single.after):
        return single, pair
    return Frame(before, after), Frame(before, after, after + before)
