import tracemalloc

import numpy as np

from tercet.server.service.floats import json_floats


def test_many_small_values_take_little_more_memory_than_their_text():
    scores = np.linspace(0, 1, 2000, dtype=np.float32)
    tracemalloc.start()
    printed = [json_floats(score) for score in scores]
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert [np.float32(float(bytes(text))) for text in printed] == list(scores)
    assert held < 200 * len(scores)
