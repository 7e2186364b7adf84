import random
import shutil
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import pytest
import sentencepiece as spm
import tokenizers
import transformers as hf

from tercet.weights.errors import CheckpointError
from tercet.weights.hub import fetch_settings
from tercet.weights.text.tokenizer import Tokenizer, UnknownLanguage
from tests.live_server import CHAT, EMBEDDER, GPT2, RERANKER, TRANSLATOR
from tests.weights.copies import copy_of, edit_json
from tests.weights.text.vocabularies import ENGLISH, GERMAN, LAYOUTS, write_tokenizer

AWKWARD = [
    *ENGLISH,
    *GERMAN,
    "",
    " ",
    " leading space",
    "trailing space \n",
    "two  spaces,\ta tab\nand a line",
    "Tea 🫖 鳩 ﬁne Ａ",
    "the end</s>and <unk> more",
    "[CLS] UPPER [MASK] <|endoftext|> can't",
]
MULTILINGUAL = {
    "Nllb": ("deu_Latn", "fra_Latn"),
    "M2M100": ("de", "fr"),
    "MBart50": ("de_DE", "fr_XX"),
    "MBart": ("de_DE", "fr_XX"),
}


@pytest.fixture(scope="module")
def load(tmp_path_factory):
    """Ours and transformers', for a Hub id or for one of the SentencePiece layouts."""

    @cache
    def both(name):
        folder = write_tokenizer(tmp_path_factory.mktemp(name), name) if name in LAYOUTS else fetch_settings(name)
        return Tokenizer(folder), hf.AutoTokenizer.from_pretrained(folder)

    return both


def ids_of(tokenizer, texts, **options):
    return [encoded.ids for encoded in tokenizer.encode(texts, **options)]


def spell(tokenizer, ids):
    return b"".join(map(tokenizer.token_bytes, ids)).decode()


@pytest.mark.parametrize("name", [CHAT, GPT2, TRANSLATOR, EMBEDDER, *LAYOUTS])
def test_ids_match_auto_tokenizer(name, load):
    ours, theirs = load(name)
    assert ids_of(ours, AWKWARD) == theirs(AWKWARD).input_ids
    assert ids_of(ours, AWKWARD, special=False) == theirs(AWKWARD, add_special_tokens=False).input_ids
    assert ids_of(ours, AWKWARD, max_length=7) == theirs(AWKWARD, max_length=7, truncation=True).input_ids
    assert ids_of(ours, AWKWARD, offsets=True) == ids_of(ours, AWKWARD)
    assert set(theirs.all_special_ids) <= ours.special_ids


@pytest.mark.parametrize("name", [CHAT, GPT2, TRANSLATOR, EMBEDDER, "prepending"])
def test_a_long_text_has_the_ids_that_it_has_in_one_piece(name, tmp_path):
    core = tokenizers.Tokenizer.from_file(
        str(fetch_settings(GPT2 if name == "prepending" else name) / "tokenizer.json")
    )
    core.no_truncation(), core.no_padding()
    if name == "prepending":  # as Llama 2's, so no cut leaves its tokens alone
        core.normalizer = tokenizers.normalizers.Prepend("x")
    core.save(str(tmp_path / "tokenizer.json"))
    texts = ["short", " ".join(random.Random(0).choices(AWKWARD, k=4000)), "a" * 40_000]
    wanted = [core.encode(text, add_special_tokens=False).ids for text in texts]
    assert ids_of(Tokenizer(tmp_path), texts, special=False) == wanted


def test_tokenizer_json_wins_where_transformers_rebuilds_it_differently():
    file = tokenizers.Tokenizer.from_file(str(fetch_settings(CHAT) / "tokenizer.json"))
    assert ids_of(Tokenizer(fetch_settings(CHAT)), [" ½ of 12"]) == [file.encode(" ½ of 12").ids]


@pytest.mark.parametrize("kind", [kind for kind in LAYOUTS if kind not in ("Marian", "M2M100")])
def test_the_tokenizer_json_that_transformers_writes_reads_the_same(kind, load, tmp_path):
    ours, theirs = load(kind)
    theirs.save_pretrained(tmp_path)
    saved = Tokenizer(tmp_path)
    assert ids_of(saved, AWKWARD) == ids_of(ours, AWKWARD)
    assert (saved.adds_leading_space, sorted(saved.languages)) == (True, sorted(ours.languages))
    assert list(map(saved.token_bytes, range(ours.vocab_size))) == list(map(ours.token_bytes, range(ours.vocab_size)))


@pytest.mark.parametrize(
    ("name", "kind"),
    [(EMBEDDER, "Bert"), (EMBEDDER, "MPNet"), (GPT2, "GPT2"), (GPT2, "Roberta"), (GPT2, "Qwen2")],
)
def test_plain_vocabulary_files_are_enough(name, kind, load, tmp_path):
    model = load(name)[1].backend_tokenizer.model
    model.save(str(tmp_path))
    special = ["<s>", "<pad>", "</s>", "<unk>", "<mask>"]
    if kind == "MPNet":
        (tmp_path / "vocab.txt").write_text(
            "\n".join(special) + "\n" + (tmp_path / "vocab.txt").read_text("utf-8"), "utf-8"
        )
    if kind == "Roberta":
        edit_json(tmp_path / "vocab.json", **{token: 50257 + index for index, token in enumerate(special)})
    edit_json(tmp_path / "config.json", model_type=kind.lower())
    ours, theirs = Tokenizer(tmp_path), hf.AutoTokenizer.from_pretrained(tmp_path)
    assert ids_of(ours, AWKWARD) == theirs(AWKWARD).input_ids
    assert ids_of(ours, [("one", "two")]) == theirs(["one"], ["two"]).input_ids


def test_a_real_sentencepiece_model_agrees_with_its_tokenizer_json(load, tmp_path):
    from huggingface_hub import hf_hub_download

    for file in ("spiece.model", "tokenizer_config.json", "config.json"):
        shutil.copy(hf_hub_download(TRANSLATOR, file), tmp_path)
    texts = [*AWKWARD, "a <extra_id_0> b<extra_id_99>"]
    assert ids_of(Tokenizer(tmp_path), texts) == ids_of(load(TRANSLATOR)[0], texts)


@pytest.mark.parametrize("name", [RERANKER, GPT2, "T5", "XLMRoberta", "Llama"])
def test_pairs_are_framed_and_cut_as_in_transformers(name, load):
    ours, theirs = load(name)
    pairs = [(" ".join(["tea"] * first), " ".join(["the"] * second)) for first in (1, 4, 9) for second in (1, 4, 8)]
    whole = ids_of(ours, pairs)
    for limit in (None, 9, 12, 15):
        expected = theirs(*map(list, zip(*pairs, strict=True)), truncation=bool(limit), max_length=limit)
        encoded = ours.encode(pairs, max_length=limit)
        assert [pair.ids for pair in encoded] == expected.input_ids
        assert [len(pair.ids) + pair.truncated for pair in encoded] == list(map(len, whole))
        zeros = [[0] * len(ids) for ids in expected.input_ids]
        assert [pair.types for pair in encoded] == expected.get("token_type_ids", zeros)


def test_a_tokenizer_may_cut_from_the_left(tmp_path):
    folder = copy_of("llama", tmp_path)
    edit_json(folder / "tokenizer_config.json", truncation_side="left")
    (encoded,) = Tokenizer(folder).encode(["w5 w6 w7"], max_length=2, offsets=True)
    assert (encoded.ids, encoded.offsets, encoded.truncated) == ([6, 7], [(2, 5), (5, 8)], 1)


def test_a_limit_below_the_added_tokens_still_holds(load):
    (encoded,) = load(EMBEDDER)[0].encode(["tea"], max_length=1)
    assert (len(encoded.ids), encoded.truncated) == (1, 2)


def test_padding_and_truncation_saved_in_the_file_are_not_applied(load):
    assert [len(ids) for ids in ids_of(load(EMBEDDER)[0], ["tea", "tea " * 200])] == [3, 202]


@pytest.mark.parametrize("name", [GPT2, EMBEDDER, TRANSLATOR, "T5", "Llama", "Marian", "Nllb"])
def test_offsets_point_into_the_callers_text(name, load):
    tokenizer, text = load(name)[0], "The café made  tea </s> for 鳩 sailors"
    (encoded,) = tokenizer.encode([text], offsets=True)
    spans = [span for span in encoded.offsets if span]
    assert len(spans) == len(ids_of(tokenizer, [text], special=False)[0])
    assert spans == sorted(spans)
    assert {at for start, end in spans for at in range(start, end)} >= {at for at, c in enumerate(text) if c != " "}
    for token, span in zip(encoded.ids, encoded.offsets, strict=True):
        if span and (piece := tokenizer.token_bytes(token).strip()).isalpha() and text[slice(*span)].isascii():
            assert text[slice(*span)].strip().lower() == piece.decode().lower()


@pytest.mark.parametrize("name", [GPT2, CHAT, "Llama"])
def test_token_bytes_join_to_any_text(name, load):
    tokenizer, text = load(name)[0], "Tea 🫖 鳩,\n\ttwo  spaces é"
    assert spell(tokenizer, ids_of(tokenizer, [text], special=False)[0]) == " " * tokenizer.adds_leading_space + text


@pytest.mark.parametrize("name", [TRANSLATOR, EMBEDDER, *LAYOUTS])
def test_token_bytes_keep_the_spaces_between_words(name, load):
    tokenizer, text = load(name)[0], "the lighthouse foxes talked unquickly"
    assert tokenizer.adds_leading_space
    assert spell(tokenizer, ids_of(tokenizer, [text], special=False)[0]) == f" {text}"


def test_added_tokens_spell_themselves_and_unknown_ids_nothing(load, tmp_path):
    theirs = hf.AutoTokenizer.from_pretrained(fetch_settings(GPT2))
    theirs.add_tokens(["<thé>"])
    theirs.save_pretrained(tmp_path)
    tokenizer = Tokenizer(tmp_path)
    assert spell(tokenizer, [50256, 50257, 50258, -1, 2**40]) == "<|endoftext|><thé>"
    assert tokenizer.special_ids == {50256}
    assert load(TRANSLATOR)[0].token_bytes(32127) == b""


def test_tokens_added_beside_a_sentencepiece_model_are_matched_whole(tmp_path):
    write_tokenizer(tmp_path, "Llama")
    size = spm.SentencePieceProcessor(str(tmp_path / "tokenizer.model")).get_piece_size()
    added = {
        size: {"content": "<|turn|>", "special": True, "rstrip": True},
        size + 1: {"content": "<tool>", "special": False},
    }
    edit_json(tmp_path / "tokenizer_config.json", added_tokens_decoder=added)
    texts = ["<|turn|> \nthe tea<tool> and<|turn|>", "<s>the"]
    assert ids_of(Tokenizer(tmp_path), texts) == hf.AutoTokenizer.from_pretrained(tmp_path)(texts).input_ids


@pytest.mark.parametrize("kind", MULTILINGUAL)
def test_languages_frame_the_source_and_start_the_target(kind, tmp_path):
    source, target = MULTILINGUAL[kind]
    ours = Tokenizer(write_tokenizer(tmp_path, kind))
    theirs = hf.AutoTokenizer.from_pretrained(tmp_path, src_lang=source, tgt_lang=target)
    expected = theirs(GERMAN[0], text_target=ENGLISH[0])
    assert ids_of(ours, GERMAN[:1], source_lang=source, target_lang=target) == [expected.input_ids]
    labels = expected.labels
    start, code, rest = (
        ((labels[-1], None), labels[-1], labels[:-1]) if kind == "MBart" else ((None, labels[0]), labels[0], labels)
    )
    assert ours.language_start(target) == start
    assert ids_of(ours, ENGLISH[:1], target_lang=target, as_target=True) == [rest]
    assert code in ours.special_ids


def test_requests_for_different_languages_share_no_state(load):
    ours, theirs = load("Nllb")
    codes = ["deu_Latn", "fra_Latn", None, "jpn_Jpan"] * 100
    with ThreadPoolExecutor(4) as pool:
        firsts = list(pool.map(lambda code: ids_of(ours, ENGLISH, source_lang=code)[-1][0], codes))
    assert firsts == theirs.convert_tokens_to_ids([code or "eng_Latn" for code in codes])


@pytest.mark.parametrize(
    ("kind", "field", "word", "hint"),
    [
        ("Nllb", "target_lang", "french", "fra_Latn"),
        ("Nllb", "source_lang", "German", "deu_Latn"),
        ("Nllb", "source_lang", "zh-CN", "zho_Hans or zho_Hant"),
        ("Nllb", "target_lang", "zul_latn", "zul_Latn"),
        ("M2M100", "target_lang", "fra_Latn", "mean fr"),
        ("MBart50", "target_lang", "fr", "fr_XX"),
        ("Marian", "target_lang", "de", "deu"),
        ("Marian", "target_lang", "", "such as deu, nld"),
        ("Marian", "source_lang", "deu", "Leave it out"),
        ("T5", "target_lang", "de", "Leave it out"),
    ],
)
def test_an_unknown_language_names_its_field_and_suggests_a_code(kind, field, word, hint, load):
    with pytest.raises(UnknownLanguage, match=f"`{field}`.*{hint}") as raised:
        load(kind)[0].encode(["tea"], **{field: word})
    assert raised.value.field == field


def test_marian_reads_its_target_language_as_one_token_of_the_source(load):
    ours, theirs = load("Marian")
    expected = [theirs(f">>deu<< {ENGLISH[0]}").input_ids]
    assert ids_of(ours, [f">>deu<< {ENGLISH[0]}"]) == expected
    assert ids_of(ours, ENGLISH[:1], source_lang="en", target_lang="deu") == expected
    assert ids_of(ours, [f">>nld<< {ENGLISH[0]}"], target_lang="deu") == expected
    assert expected[0][0] in ours.special_ids
    assert ours.language_start("deu") == (None, None)


def test_marian_targets_use_their_own_model(load):
    ours, theirs = load("Marian")
    (ids,) = ids_of(ours, GERMAN[:1], as_target=True)
    assert ids == theirs(text_target=GERMAN[0]).input_ids
    assert spell(ours, ids[:-1]) == f" {GERMAN[0]}"


def test_special_tokens_are_named_even_where_the_tokenizer_files_are_silent(load):
    assert load(GPT2)[0].special_tokens["eos_token"] == "<|endoftext|>"


def test_an_absent_or_damaged_tokenizer_is_named(tmp_path):
    with pytest.raises(CheckpointError, match="has no tokenizer"):
        Tokenizer(tmp_path)
    (tmp_path / "tokenizer.json").write_text("{")
    with pytest.raises(CheckpointError, match="cannot be read"):
        Tokenizer(tmp_path)


@pytest.mark.parametrize(
    ("declared", "ids"),
    [
        ({}, [1, 7]),
        ({"add_eos_token": True}, [1, 7, 2]),
        ({"add_bos_token": False, "add_eos_token": True, "tokenizer_class": "LlamaTokenizer"}, [7, 2]),
        ({"add_bos_token": False}, [1, 7]),  # only some classes ever read it
    ],
)
def test_the_ends_that_a_model_was_trained_with_are_added_whatever_tokenizer_json_adds(declared, ids, tmp_path):
    folder = copy_of("mistral", tmp_path)
    core = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
    core.post_processor = tokenizers.processors.TemplateProcessing("<s> $A", "<s> $A <s> $B", [("<s>", 1)])
    core.save(str(folder / "tokenizer.json"))
    edit_json(folder / "tokenizer_config.json", **declared)
    assert ids_of(Tokenizer(folder), ["w7"]) == [ids]
    assert ids_of(Tokenizer(folder), [("w7", "w7")]) == [ids * 2]
