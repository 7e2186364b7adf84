"""What is sent and how it is counted, with no server."""

import numpy as np
import pytest
import transformers as hf

from load_tests.card import least_bytes_read
from load_tests.checkpoints import SHAPES, resolve
from load_tests.client import poisson_arrivals
from load_tests.cpu import ROWS
from load_tests.gpu import GOALS
from load_tests.measurement import Timing, summarize
from load_tests.prompts import Prompts
from load_tests.report import Comparison
from load_tests.workloads import WORKLOADS, Request, Workload
from tercet.model.parameters import parameter_count
from tercet.weights.checkpoint import read_checkpoint


def config_of(shape, folder):
    hf.AutoConfig.for_model(**SHAPES[shape]).save_pretrained(folder)
    return read_checkpoint(folder).config


@pytest.mark.parametrize("model", sorted({row.model for row in ROWS.values()}))
def test_a_prompt_has_exactly_its_tokens_with_a_real_tokenizer(model):
    prompts, lengths = Prompts(model), [3, 16, 64, 250] * 50
    encoded = hf.AutoTokenizer.from_pretrained(model)([prompts.text(length) for length in lengths]).input_ids
    assert list(map(len, encoded)) == lengths


def test_each_draw_has_the_same_lengths_and_new_words():
    prompts = Prompts(resolve("tiny-decoder"))
    first, second = (WORKLOADS["team"].draw(prompts) for _ in range(2))
    assert [(r.tokens_in, r.tokens_out) for r in first] == [(r.tokens_in, r.tokens_out) for r in second]
    assert len({tuple(request.texts[0].split()[:16]) for request in first + second}) == 2 * WORKLOADS["team"].requests


def test_arrivals_have_the_rate_and_the_spread_of_a_poisson_process():
    gaps = np.diff(poisson_arrivals(rate=50, count=20_000))
    assert (gaps.mean(), gaps.std()) == pytest.approx((1 / 50, 1 / 50), rel=0.03)


def test_figures_follow_from_the_timings():
    requests = [Request(["a"], 10, 3), Request(["b"], 30, 3)]
    figures = summarize(requests, [Timing(0, [0.1, 0.2, 0.3]), Timing(1, [1.3, 1.4, 2])])
    assert (figures.throughput, figures.prompt_throughput) == (3, 20)
    assert (figures.first_token_ms, figures.reply_ms) == pytest.approx((200, 650))
    assert (figures.gap_ms, figures.gap_max_ms) == pytest.approx((100, 600))


def test_replies_that_are_not_streamed_have_no_first_token_time():
    figures = summarize([Request(["a", "b", "c"], 9, 0)], [Timing(1, [1.5])])
    assert (figures.throughput, figures.first_token_ms, figures.gap_ms) == (6, None, None)


def test_a_target_is_met_in_its_own_direction():
    assert Comparison("", "", "tokens/s", 90, 1.8, "peer", 50, target_is_ratio=True).met
    assert not Comparison("", "", "ms", 6, 0.4, "peer", 13, target_is_ratio=True, lower_is_better=True).met
    assert not Comparison("", "", "tokens/s", 2000, 2100, "peer", 535).met


@pytest.mark.parametrize(
    ("shape", "millions"),
    [("smollm2-135m", 135), ("qwen3-0.6b", 596), ("llama-1b", 1236), ("llama-8b", 8030), ("flan-t5-large", 783)],
)
def test_a_shape_has_its_models_size(shape, millions, tmp_path):
    assert round(parameter_count(config_of(shape, tmp_path)) / 1e6) == millions


@pytest.mark.parametrize("shape", GOALS)
def test_every_workload_of_the_gpu_table_fits_its_shape(shape, tmp_path):
    config = config_of(shape, tmp_path)
    for workload in map(WORKLOADS.get, GOALS[shape]):
        assert workload.tokens_in[1] + workload.tokens_out[1] <= (config.max_positions or 512)
        assert bool(workload.texts) == (config.head is None)


def test_a_full_step_reads_the_weights_once_and_every_rows_context(tmp_path):
    config, requests = config_of("smollm2-135m", tmp_path), [Request([""], 100, 10)] * 4
    expected = 2 * (10 * parameter_count(config) + 4 * 10 * 105 * config.kv_values_per_token)
    assert least_bytes_read(config, Workload(4, 4, (100, 100), (10, 10)), requests) == expected
