"""How an op's arguments reach its kernel: as a record of addresses, sizes and settings."""

from typing import Any

import numpy as np

Arguments = Any  # a record, in compiled code

NORM_FIELDS = "gain shift centered"  # with the float `eps`; `gain` is 0 where there is no norm


def layout(integers: str, floats: str = "") -> np.dtype:
    """Tensors go in as their addresses, and a missing one as 0."""
    fields = [(name, np.int64) for name in integers.split()] + [(name, np.float32) for name in floats.split()]
    return np.dtype(fields, align=True)
