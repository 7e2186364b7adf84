"""Index arithmetic for runs of different lengths that lie end to end."""

import numpy as np


def starts(lengths: np.ndarray) -> np.ndarray:
    """[2, 3, 1] -> [0, 2, 5]"""
    return lengths.cumsum() - lengths


def bounds(lengths: np.ndarray) -> np.ndarray:
    """[2, 3, 1] -> [0, 2, 5, 6]"""
    return np.concatenate([[0], lengths.cumsum()])


def end_within(bounds: np.ndarray, first: int, room: int) -> int:
    """The run after the last of those, from `first` on, that fit together in `room`."""
    return int(bounds.searchsorted(bounds[first] + room, side="right")) - 1


def ranges(firsts: np.ndarray | int, lengths: np.ndarray) -> np.ndarray:
    """[10, 20], [2, 3] -> [10, 11, 20, 21, 22]"""
    if len(lengths) == 1:
        return firsts + np.arange(lengths[0])
    shifts = (firsts - starts(lengths)).repeat(lengths)
    return shifts + np.arange(len(shifts))
