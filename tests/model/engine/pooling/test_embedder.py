import numpy as np
import pytest
import torch

from tercet.model.engine.messages.common import OUT_OF_MEMORY, Arrays, Caller, Cancel
from tercet.model.engine.messages.pooling import Embed
from tests.driver import MODEL, flat, run
from tests.model.engine.devices import load_on
from tests.model.engine.requests import DEVICES, request, text
from tests.tiny import oracle, tiny_checkpoint
from tests.weights.compare import their_states


def mean_state(ids):
    with torch.no_grad():
        return oracle("bert")(torch.tensor([ids])).last_hidden_state[0].mean(0).numpy()


def embed(number, texts, key=b""):
    return Embed(number, MODEL, *flat(texts), unit_length=False, caller=Caller(key, number))


@pytest.mark.parametrize("device", DEVICES)
def test_texts_get_the_same_vectors_however_they_are_packed(device):
    batches = [
        [text(length, seed) for length in lengths] for seed, lengths in enumerate([[5], [30, 1, 90, 7, 39, 2], [3, 3]])
    ]
    engine = load_on(device, tiny_checkpoint("bert"), max_batch_tokens=40)
    answers = run(engine, *(embed(number, texts) for number, texts in enumerate(batches)))
    for texts, answer in zip(batches, answers, strict=True):
        np.testing.assert_allclose(answer.arrays["vectors"], [mean_state(ids) for ids in texts], atol=1e-4)


@pytest.mark.parametrize("device", DEVICES)
def test_a_query_overtakes_a_bulk_job_that_can_then_be_cancelled(device):
    engine = load_on(device, tiny_checkpoint("bert"), max_batch_tokens=40)
    engine.submit(embed(0, [text(30)] * 100))
    engine.submit(embed(1, [text(4)]))
    events = [event for _ in range(3) for event in engine.step()]
    assert [event.id for event in events if isinstance(event, Arrays)] == [1]
    engine.submit(Cancel(0))
    assert not engine.busy


def test_a_pass_that_runs_out_of_memory_fails_its_largest_request_only():
    engine = load_on("cpu", tiny_checkpoint("bert"))
    passes = engine.models[MODEL].embedder._passes
    packed_pass = passes.short_pass

    def pass_unless_large(ids, *rest, **options):
        if len(ids) > 100:
            raise MemoryError
        return packed_pass(ids, *rest, **options)

    passes.short_pass = pass_unless_large
    small, large = run(engine, embed(0, [text(4)]), embed(1, [text(200)]))
    assert large.failure == OUT_OF_MEMORY
    np.testing.assert_allclose(small.arrays["vectors"], [mean_state(text(4))], atol=1e-4)


def test_generation_and_a_bulk_job_on_one_model_take_turns():
    engine = load_on("cpu", tiny_checkpoint("llama"), max_batch_tokens=64)
    short = request("llama", text(4), 3)
    engine.submit(embed(-1, [text(60)] * 5000))
    engine.submit(short)
    while engine.models[MODEL].generator.busy:
        engine.step()
    assert engine.models[MODEL].embedder.busy


def steps_until_answered(engine, number):
    steps = 1
    while not any(isinstance(event, Arrays) and event.id == number for event in engine.step()):
        steps += 1
    return steps


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    "family", ["bert", "modernbert", "llama", "mistral", "gemma3", "gpt2", "gemma4", "lfm2", "qwen3.5"]
)
def test_a_long_text_takes_many_steps_lets_a_query_by_and_gets_the_same_states(device, family):
    engine = load_on(device, tiny_checkpoint(family), max_batch_tokens=48, busy_batch_tokens=24)
    long = text(200)
    engine.submit(Embed(0, MODEL, *flat([long]), readout="token_embedder", caller=Caller(call=0)))
    engine.step()
    engine.submit(embed(1, [text(4)]))
    steps = []
    while engine.busy:
        steps.append({event.id: event for event in engine.step() if isinstance(event, Arrays)})
    assert any(1 in answers for answers in steps[: 2 if device == "cpu" else 3])
    (states,) = (answers[0].arrays["vectors"] for answers in steps if 0 in answers)
    np.testing.assert_allclose(states, their_states(oracle(family), [long]), atol=5e-5)


def test_a_step_of_a_long_causal_text_is_a_chunk_and_not_a_whole_block():
    engine = load_on("cpu", tiny_checkpoint("llama"), max_batch_tokens=20, busy_batch_tokens=10)
    engine.submit(embed(0, [text(200)]))
    assert steps_until_answered(engine, 0) >= 20  # 10 chunks through each of 2 blocks


def test_a_key_with_many_calls_gets_no_more_turns_than_a_key_with_one():
    engine = load_on("cpu", tiny_checkpoint("bert"), max_batch_tokens=40)
    for number in range(1, 9):
        engine.submit(embed(number, [text(40)] * 50, b"busy"))
    engine.submit(embed(0, [text(40)] * 10, b"modest"))
    assert 18 <= steps_until_answered(engine, 0) <= 22


def test_only_a_few_long_passes_are_held_at_once_and_all_finish():
    engine = load_on("cpu", tiny_checkpoint("bert"), max_batch_tokens=20)
    for number in range(12):
        engine.submit(embed(number, [text(200)]))
    most, answered = 0, 0
    while engine.busy:
        answered += sum(isinstance(event, Arrays) for event in engine.step())
        most = max(most, engine.models[MODEL].load.running)
    assert (most, answered) == (2, 12)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("family", ["xlm-roberta", "distilbert", "mpnet", "modernbert"])
def test_picked_tokens_get_the_likeliest_words_of_transformers(device, family):
    texts, picked = [text(9), text(30, 1), text(5, 2)], np.arange(44) % 4 == 1
    engine = load_on(device, tiny_checkpoint(family), max_batch_tokens=32)
    (answer,) = run(engine, Embed(0, MODEL, *flat(texts), readout="unmasker", picked=picked, top=3))
    with torch.no_grad():
        logits = torch.cat([oracle(family)(torch.tensor([ids])).logits[0] for ids in texts])[picked]
    values, words = logits.log_softmax(-1).topk(3)
    assert answer.arrays["words"].tolist() == words.tolist()
    np.testing.assert_allclose(answer.arrays["vectors"] - answer.arrays["log_total"][:, None], values, atol=5e-5)


@pytest.mark.parametrize("family", ["bert", "modernbert", "deberta", "llama", "gemma4"])
@pytest.mark.parametrize("reading", ["cls", "lasttoken", "picked"])
def test_only_the_tokens_that_a_readout_reads_go_through_the_last_block(family, reading):
    engine, texts, rows = load_on("cpu", tiny_checkpoint(family)), [text(60), text(1), text(45), text(38)], []
    read = {"cls": [0, 60, 61, 106], "lasttoken": [59, 60, 105, 143], "picked": [3, 4, 60, 143]}[reading]
    fields = {"readout": "token_embedder", "picked": np.isin(range(144), read)}
    fields = fields if reading == "picked" else {"pooling": reading, "unit_length": False}
    last = engine.models[MODEL].model.first_stack.blocks[-1]
    last.feed_forward = lambda x, own=last.feed_forward: rows.append(len(x.x)) or own(x)
    run(engine, Embed(0, MODEL, *flat([text(140)]), pooling="cls"))  # what an earlier pass left must not be read
    (answer,) = run(engine, Embed(1, MODEL, *flat(texts), **fields))
    assert rows == [1, 4]
    np.testing.assert_allclose(answer.arrays["vectors"], their_states(oracle(family), texts)[read], atol=5e-5)
