"""A request's result does not depend on how the engine got there."""

from concurrent.futures import Future

import numpy as np
import pytest
import torch
from msgspec.structs import replace

from tercet.model.engine.messages.common import NOT_FINITE, OUT_OF_MEMORY, Cancel
from tercet.model.engine.messages.generation import Beams, Rules, Sampling, Tokens
from tests.driver import MODEL, Answer, run
from tests.model.engine.devices import generator_of, load_on
from tests.model.engine.requests import DEVICES, GENERATORS, generated, oracle_logprobs, request, text
from tests.tiny import VOCAB, tiny_checkpoint

pytestmark = pytest.mark.parametrize("device", DEVICES)


def crowd(family):
    """Greedy, sampled and penalized requests whose lengths straddle pages."""
    styles = [
        {},
        {"sampling": Sampling(1.0, seed=7), "n": 2},
        {"sampling": Sampling(1.3, top_k=30, top_p=0.9, seed=8), "rules": Rules(frequency_penalty=0.5), "logprobs": 2},
    ]
    lengths = [1, 15, 16, 17, 33, 70, 5, 48, 31]
    return [request(family, text(size), 20 + size % 9, **styles[at % 3]) for at, size in enumerate(lengths)]


def alone(family, requests):
    engine = load_on("cpu", tiny_checkpoint(family), prefix_cache=False)
    return [run(engine, one)[0].tokens for one in requests]


def fail_large_steps(engine, error):
    runner = generator_of(engine).runner
    forward = runner.forward

    def forward_unless_large(step):
        if step.size > 100:
            raise error
        forward(step)

    runner.forward = forward_unless_large


def assert_nothing_is_held(engine):
    admission = generator_of(engine).admission
    assert admission.paging.pool.available == admission.paging.pool.size
    assert not admission.rows.in_use and not admission.queue


@pytest.mark.parametrize("family", GENERATORS)
@pytest.mark.parametrize("steps_apart", [0, 3])
def test_a_crowd_gives_what_each_request_gives_alone(device, family, steps_apart):
    requests, engine = crowd(family), load_on(device, tiny_checkpoint(family))
    assert [answer.tokens for answer in run(engine, *requests, steps_apart=steps_apart)] == alone(family, requests)
    assert_nothing_is_held(engine)
    if device == "deferred":
        assert generator_of(engine).runner.most_steps_in_flight == 2


@pytest.mark.parametrize("family", GENERATORS)
def test_preemption_and_small_steps_change_nothing(device, family):
    requests = crowd(family)
    engine = load_on(device, tiny_checkpoint(family), pages=9, max_rows=6, max_batch_tokens=13)
    assert [answer.tokens for answer in run(engine, *requests)] == alone(family, requests)
    assert engine.models[MODEL].load.preemptions > 0
    assert_nothing_is_held(engine)


def test_a_prompt_above_the_budget_is_read_in_chunks(device):
    engine, steps = load_on(device, tiny_checkpoint("llama"), max_rows=4, max_batch_tokens=10), 0
    answer = Answer()
    engine.submit(request("llama", text(95), 6))
    while engine.busy:
        steps += not answer.tokens
        for event in engine.step():
            answer.take(event)
    assert steps >= 10
    assert [answer.tokens[0]] == generated("llama", text(95), 6)


def test_a_late_joiner_gets_the_position_bias_of_its_own_sequence(device):
    first, second = request("t5", text(200), 150), request("t5", text(30), 60)
    answers = run(load_on(device, tiny_checkpoint("t5")), first, second, steps_apart=40)
    assert [answer.tokens[0] for answer in answers] == generated("t5", text(200), 150) + generated("t5", text(30), 60)


def test_a_cached_prefix_is_reused_and_changes_nothing(device):
    engine = load_on(device, tiny_checkpoint("llama"))
    (cold,) = run(engine, request("llama", text(40), 30))
    (again,) = run(engine, request("llama", text(40), 30))
    longer = text(40) + cold.tokens[0] + text(5)
    (continued,) = run(engine, request("llama", longer, 8))
    assert (cold.cached_tokens, again.cached_tokens, continued.cached_tokens) == (0, 32, 64)
    assert again.tokens == cold.tokens
    assert [continued.tokens[0]] == generated("llama", longer, 8)


def test_prefixes_are_shared_neither_between_salts_nor_between_sources(device):
    engine = load_on(device, tiny_checkpoint("llama"))
    answers = [run(engine, request("llama", text(40), 1, cache_salt=salt))[0] for salt in (b"a", b"b", b"a")]
    assert [answer.cached_tokens for answer in answers] == [0, 0, 32]
    engine = load_on(device, tiny_checkpoint("t5"))
    for seed in range(2):
        (answer,) = run(engine, replace(request("t5", text(9, seed), 1), prompt=text(40)))
        assert answer.cached_tokens == 0


def test_choices_differ_and_repeat_with_their_seed(device):
    engine = load_on(device, tiny_checkpoint("llama"))
    first, again, other = run(
        engine, *(request("llama", text(20), 12, n=4, sampling=Sampling(1.0, seed=seed)) for seed in (1, 1, 2))
    )
    assert len({tuple(tokens) for tokens in first.tokens.values()}) == 4
    assert first.tokens == again.tokens != other.tokens


def test_choices_share_one_encoding_of_their_source_even_if_the_first_leaves(device):
    engine, asked, answer = load_on(device, tiny_checkpoint("t5")), request("t5", text(70), 9, n=4), Answer()
    engine.submit(asked)
    events = engine.step()
    assert engine.models[MODEL].load.kv_usage == (5 + 4) / 256  # the source's pages once, and an output page each
    engine.submit(Cancel(asked.id, 0))
    engine.submit(request("t5", text(80), 9))  # it would take any page that the first choice had freed
    while engine.busy:
        events += engine.step()
    for event in events:
        if event.id == asked.id:
            answer.take(event)
    assert [answer.tokens[choice] for choice in (1, 2, 3)] == generated("t5", text(70), 9) * 3
    assert_nothing_is_held(engine)


@pytest.mark.parametrize("length", [1, 2, 15, 16, 17, 33, 150])
@pytest.mark.parametrize("max_tokens", [0, 1])
def test_every_prompt_token_is_scored_also_on_a_cache_hit(device, length, max_tokens):
    engine, ids = load_on(device, tiny_checkpoint("llama"), max_batch_tokens=140), text(length)
    wanted = oracle_logprobs("llama", ids[:1], [*ids[1:], 0])[:-1]
    for _ in range(2):
        echo = request("llama", ids, max_tokens, prompt_logprobs=True, logprobs=1, sampling=Sampling(0.3))
        (answer,) = run(engine, echo)
        assert [entry.chosen for entry in answer.prompt_logprobs] == pytest.approx(
            wanted[range(length - 1), ids[1:]], abs=5e-5
        )
        assert [entry.top_ids[0] for entry in answer.prompt_logprobs] == wanted.argmax(-1).tolist()
        ranks = [
            row.argsort(descending=True).tolist().index(token) + 1 for row, token in zip(wanted, ids[1:], strict=True)
        ]
        assert [entry.rank for entry in answer.prompt_logprobs] == ranks
        assert (len(answer.tokens[0]), answer.finish[0]) == (max_tokens, "length")


@pytest.mark.parametrize("family", GENERATORS)
def test_logprobs_are_taken_before_rules_and_temperature(device, family):
    fields = {"sampling": Sampling(2.0), "rules": Rules({9: 3.0}, repetition_penalty=1.5), "logprobs": 3}
    _, answer = run(
        load_on(device, tiny_checkpoint(family)), request(family, text(7), 9), request(family, text(11), 9, **fields)
    )
    wanted = oracle_logprobs(family, text(11), answer.tokens[0])
    assert [entry.chosen for entry in answer.logprobs[0]] == pytest.approx(wanted[range(9), answer.tokens[0]], abs=5e-5)
    assert [entry.top_ids for entry in answer.logprobs[0]] == wanted.topk(3).indices.tolist()


def test_a_sequence_may_fill_the_whole_context_and_pool(device):
    engine = load_on(device, tiny_checkpoint("llama"), max_len=64, pages=4)
    assert [run(engine, request("llama", text(40), 24))[0].tokens[0]] == generated("llama", text(40), 24)


@pytest.mark.parametrize("steps", [0, 1, 9])
def test_a_cancelled_request_frees_its_pages_and_leaves_others_alone(device, steps):
    engine = load_on(device, tiny_checkpoint("llama"), max_rows=4, max_batch_tokens=20)
    leaver, stayer = request("llama", text(70), 100), request("llama", text(70)[:50], 10)
    engine.submit(leaver)
    for _ in range(steps):
        engine.step()
    engine.submit(Cancel(leaver.id))
    assert [run(engine, stayer)[0].tokens[0]] == generated("llama", text(70)[:50], 10)
    assert_nothing_is_held(engine)


def test_a_request_left_with_no_token_fails_alone(device):
    nothing = Rules(dict.fromkeys(range(VOCAB), -np.inf))
    engine = load_on(device, tiny_checkpoint("llama"))
    failed, fine = run(engine, request("llama", text(5), 9, rules=nothing, n=2), request("llama", text(6), 9))
    assert (failed.failure, failed.tokens) == (NOT_FINITE, {})
    assert [fine.tokens[0]] == generated("llama", text(6), 9)


@pytest.mark.parametrize(
    "error",
    [
        torch.OutOfMemoryError(),
        RuntimeError("DefaultCPUAllocator: can't allocate memory: you tried to allocate 1099511627776 bytes"),
        RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`"),
    ],
)
def test_a_step_that_runs_out_of_memory_fails_one_request(device, error):
    engine = load_on(device, tiny_checkpoint("llama"))
    fail_large_steps(engine, error)
    streaming, large = run(engine, request("llama", text(6), 20), request("llama", text(150), 5), steps_apart=4)
    assert large.failure == OUT_OF_MEMORY
    assert [streaming.tokens[0]] == generated("llama", text(6), 20)
    assert_nothing_is_held(engine)


def test_a_long_search_is_not_blamed_for_a_prompt_that_ran_out_of_memory(device):
    engine = load_on(device, tiny_checkpoint("llama"))
    fail_large_steps(engine, MemoryError)
    search = request("llama", text(60), 8, beams=Beams(4))
    searched, large = run(engine, search, request("llama", text(150), 5), steps_apart=4)
    assert large.failure == OUT_OF_MEMORY
    assert [searched.tokens[0]] == generated("llama", text(60), 8, num_beams=4)


def test_an_echo_is_whole_after_the_reading_of_a_step_ran_out_of_memory(device):
    engine = load_on(device, tiny_checkpoint("llama"), max_batch_tokens=140)
    runner = generator_of(engine).runner
    pick = runner.pick

    def read_nothing():
        raise MemoryError

    def pick_unless_large(step, allowed):
        read = pick(step, allowed)
        return read_nothing if any(len(echo.targets) > 40 for echo in step.echoes) else read

    runner.pick = pick_unless_large
    small, large = run(engine, *(request("llama", text(size), 2, prompt_logprobs=True) for size in (10, 60)))
    assert large.failure == OUT_OF_MEMORY
    wanted = oracle_logprobs("llama", text(10)[:1], text(10)[1:])[range(9), text(10)[1:]]
    assert [entry.chosen for entry in small.prompt_logprobs] == pytest.approx(wanted, abs=5e-5)
    assert [small.tokens[0]] == generated("llama", text(10), 2)


class Counting:
    """A grammar that allows one token: 10, then 11, and so on. The one named "slow" is late with each third mask."""

    late = []

    def __init__(self, name):
        self._name = name

    def allowed_after(self, token):
        future, following = Future(), 10 if token is None else token + 1
        if self._name == "broken" and following == 12:
            future.set_exception(ValueError("too complex"))
        elif self._name == "slow" and following % 3 == 1:
            self.late.append(lambda: future.set_result(np.arange(VOCAB) == following))
        else:
            future.set_result(np.arange(VOCAB) == following)
        return future


@pytest.mark.parametrize("family", GENERATORS)
def test_a_slow_or_broken_grammar_holds_up_only_its_own_request(device, family):
    engine = load_on(device, tiny_checkpoint(family), grammars=Counting)
    requests = [request(family, text(16), 8, grammar=name, logprobs=0) for name in ("slow", "quick", "broken", None)]
    answers = {one.id: Answer() for one in requests}
    slow, quick, broken, plain = answers.values()
    for one in requests:
        engine.submit(one)
    steps = 0
    while engine.busy:
        steps += 1
        if Counting.late and (steps == 2 or (plain.finish and steps % 4 == 0)):
            Counting.late.pop()()
        for event in engine.step():
            answers[event.id].take(event)
    assert slow.tokens[0] == quick.tokens[0] == list(range(10, 18))
    assert broken.failure == "too complex"
    assert [plain.tokens[0]] == generated(family, text(16), 8)
    wanted = oracle_logprobs(family, text(16), slow.tokens[0])[range(8), slow.tokens[0]]
    assert [entry.chosen for entry in slow.logprobs[0]] == pytest.approx(wanted, abs=5e-5)


@pytest.mark.parametrize("family", GENERATORS)
@pytest.mark.parametrize("pages", [256, 9])
def test_speculation_changes_no_token_and_no_logprob(device, family, pages):
    few = Rules(dict.fromkeys((20, 21, 22), 9.0), frequency_penalty=0.01)  # so that drafts both hit and miss
    requests = [
        request(family, text(20), 70, rules=few, logprobs=1),
        request(family, text(21), 70, rules=few, sampling=Sampling(0.7, seed=3), n=2),
        request(family, [20, 21, 22] * 9, 70, rules=Rules({20: 9.0, 21: 8.0}, min_tokens=30), stop_ids=[21]),
    ]
    engine = load_on(device, tiny_checkpoint(family), pages=pages, max_draft_rows=16)
    wanted = run(load_on("cpu", tiny_checkpoint(family)), *requests)
    for _ in range(2):  # the second time, on the pages that the first left in the cache
        answers = run(engine, *requests)
        assert [(a.tokens, a.finish) for a in answers] == [(a.tokens, a.finish) for a in wanted]
        assert [e.chosen for e in answers[0].logprobs[0]] == pytest.approx(
            [e.chosen for e in wanted[0].logprobs[0]], abs=5e-5
        )
    load = engine.models[MODEL].load
    assert 0 < load.accepted < load.drafted
    assert (load.preemptions > 0) == (pages == 9)
    assert_nothing_is_held(engine)


class Compiling:
    """A grammar that allows anything, once the test lets its compilation end."""

    def __init__(self, compiled):
        self._compiled = compiled

    def allowed_after(self, token):
        return self._compiled


def test_a_grammar_that_is_compiling_holds_no_rows_and_its_choices_share_their_prompt(device):
    compiled = Future()
    engine = load_on(device, tiny_checkpoint("llama"), grammars=lambda _: Compiling(compiled), max_rows=4)
    guided, leaver = (request("llama", text(70), 3, n=4, grammar="any") for _ in range(2))
    plain = request("llama", text(6), 3)
    answers = {guided.id: Answer(), plain.id: Answer()}

    def advance(steps):
        for event in [event for _ in range(steps) for event in engine.step()]:
            answers[event.id].take(event)

    for message in guided, leaver, plain, Cancel(leaver.id):
        engine.submit(message)
    advance(5)
    assert [answers[plain.id].tokens[0]] == generated("llama", text(6), 3)
    assert engine.models[MODEL].load.waiting == 4
    compiled.set_result(np.ones(VOCAB, dtype=bool))
    advance(1)
    assert engine.models[MODEL].load.kv_usage == (4 + 4) / 256  # the prompt's full pages once, and a last page each
    advance(5)
    assert list(answers[guided.id].tokens.values()) == generated("llama", text(70), 3) * 4
    assert not engine.busy
    assert_nothing_is_held(engine)


def test_a_caller_who_does_not_stream_gets_the_first_token_at_once_and_the_rest_in_batches(device):
    engine, batches = load_on(device, tiny_checkpoint("llama")), []
    engine.submit(request("llama", text(9), 70, incremental=False, logprobs=0))
    while engine.busy:
        batches += [event for event in engine.step() if isinstance(event, Tokens)]
    assert [(len(batch.tokens), len(batch.logprobs)) for batch in batches] == [(1, 1), (32, 32), (32, 32), (5, 5)]
    assert [[token for batch in batches for token in batch.tokens]] == generated("llama", text(9), 70)
