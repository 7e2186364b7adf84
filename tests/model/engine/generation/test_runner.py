"""What a step asks of a device that has graphs of its own."""

from collections import Counter

import pytest
import torch

from tercet.model.engine.messages.generation import Beams, Sampling
from tercet.model.ops.reference import Ops
from tests.driver import MODEL, load_engine, run
from tests.model.engine.devices import BucketedOps
from tests.model.engine.requests import generated, request, text
from tests.tiny import tiny_checkpoint


class CountingOps(BucketedOps):
    def __init__(self):
        super().__init__()
        self.calls = Counter()

    def capture(self, run):
        replay = super().capture(run)
        return lambda rows: self.calls.update(["replay"]) or replay(rows)

    def upload(self, array, out=None):
        self.calls["upload"] += 1
        return super().upload(array, out)

    def download(self, *tensors):
        self.calls["download"] += len(tensors)
        return super().download(*tensors)


@pytest.mark.parametrize("family", ["llama", "t5", "gemma3", "lfm2"])
@pytest.mark.parametrize(("fields", "graphs"), [({"sampling": Sampling(1.0, 5), "n": 3}, 1), ({"beams": Beams(3)}, 2)])
def test_a_decoding_step_is_one_upload_and_one_replay_and_beams_add_one_more(family, fields, graphs):
    ops = CountingOps()
    engine = load_engine(tiny_checkpoint(family), ops, pages=24)  # few enough that rows take pages one at a time
    engine.submit(request(family, text(60), 50, **fields))
    for _ in range(5):
        engine.step()
    for _ in range(40):
        ops.calls.clear()
        engine.step()
        assert ops.calls == {"upload": graphs, "replay": graphs, "download": 1}


@pytest.mark.parametrize(("family", "tail"), [("llama", 1), ("gemma4", 3)])
def test_a_prompt_goes_through_the_last_layers_only_for_its_pick(family, tail):
    engine, rows = load_engine(tiny_checkpoint(family), Ops(torch.device("cpu"), torch.float32)), []
    blocks = engine.models[MODEL].model.decoder.blocks
    for block in blocks:
        block.feed_forward = lambda x, own=block.feed_forward: rows.append(len(x.x)) or own(x)
    (answer,) = run(engine, request(family, text(40), 1))
    assert rows == [40] * (len(blocks) - tail) + [1] * tail
    assert [answer.tokens[0]] == generated(family, text(40), 1)
