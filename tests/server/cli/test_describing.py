import re
import shutil

import pytest

from tests.live_server import EMBEDDER
from tests.tiny import oracle, tiny_checkpoint


def facts(text):
    return dict(re.findall(r"^  (\S.*?)  +(\S.*)$", text, re.MULTILINE))


@pytest.mark.parametrize("name", ["llama", "t5"])
def test_parameters_add_up_to_those_of_transformers_without_the_weights(tercet, name):
    shutil.copytree(tiny_checkpoint(name), "model", ignore=shutil.ignore_patterns("*.safetensors"))
    section = tercet("info", "model").stdout.partition("Parameters")[2].partition("\n\n")[0]
    counts = {part: int(value.split()[0].replace(",", "")) for part, value in facts(section).items()}
    assert counts.pop("total") == sum(counts.values()) == oracle(name).num_parameters()


def test_kv_bytes_and_the_context_follow_the_config(tercet):
    config, shown = oracle("llama").config, facts(tercet("info", tiny_checkpoint("llama")).stdout)
    values = 2 * config.num_hidden_layers * config.num_key_value_heads * config.head_dim
    assert shown["KV per token"] == f"{2 * values:,} bytes in 16 bits, {4 * values:,} in float32"
    assert shown["context limit"] == f"{config.max_position_embeddings} tokens"


def test_an_embedder_shows_its_pooling_and_its_own_limit(tercet):
    shown = facts(tercet("info", EMBEDDER).stdout)
    assert (shown["shape"], shown["pooling"], shown["text limit"]) == ("encoder-only", "mean", "256 tokens")
    assert "KV per token" not in shown
