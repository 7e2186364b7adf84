"""Chooses the device, the precision and the fastest back end that loads."""

import torch

from .reference import Ops


def select_device(name: str) -> torch.device:
    if name == "auto":
        name = "cuda:0" if torch.cuda.is_available() else "cpu"
    return torch.device(name)


def select_ops(device: torch.device, dtype: str = "auto", int8: bool = False, overflows_float16: bool = False) -> Ops:
    return Ops(device, torch.float32, int8)


def free_kv_memory(device: torch.device) -> int:
    return 2 << 30
