"""The tensors in a folder's weight files, under the checkpoint's own names."""

from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import torch
from safetensors import safe_open
from torch import Tensor

from .errors import CheckpointError
from .hub import WEIGHT_FORMATS, weight_files


class Header(NamedTuple):
    shape: tuple[int, ...]
    is_float: bool  # of 16 bits or more, so not quantized


class SafetensorsFile:
    def __init__(self, path: Path) -> None:
        self._path = path
        with safe_open(path, "pt") as file:
            slices = {name: file.get_slice(name) for name in file.offset_keys()}
            self.headers = {
                name: Header(tuple(part.get_shape()), part.get_dtype() in ("F16", "BF16", "F32", "F64"))
                for name, part in slices.items()
            }

    def read(self, name: str, last_use: bool = False) -> Tensor:
        # Each tensor has its own mapping of the file, so its pages stop being resident when it is dropped.
        with safe_open(self._path, "pt") as file:
            return file.get_tensor(name)


class PickleFile:
    """Can only be loaded whole, so each tensor is let go after its last use."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._tensors = self._load()
        self.headers = {
            name: Header(tuple(tensor.shape), tensor.is_floating_point() and tensor.itemsize > 1)
            for name, tensor in self._tensors.items()
        }

    def read(self, name: str, last_use: bool = False) -> Tensor:
        if name not in self._tensors:
            self._tensors = self._load()
        return (self._tensors.pop(name) if last_use else self._tensors[name]).detach()

    def _load(self) -> dict[str, Tensor]:
        return torch.load(self._path, map_location="cpu", weights_only=True)


WeightFile = SafetensorsFile | PickleFile


def open_weight_files(folder: Path) -> Iterable[WeightFile]:
    if not (names := weight_files(folder)):
        raise CheckpointError(f"{folder} has no weights. It needs {' or '.join(WEIGHT_FORMATS)}, whole or in shards.")
    return [_open(folder / name) for name in names]


def _open(path: Path) -> WeightFile:
    if not path.is_file():
        raise CheckpointError(f"The shard {path} is missing. Download the checkpoint again.")
    try:
        return SafetensorsFile(path) if path.suffix == ".safetensors" else PickleFile(path)
    except OSError as error:
        raise CheckpointError(f"{path} cannot be read: {error}.") from None
    except Exception as error:  # a damaged pickle can raise anything
        cause = "is cut short, is a Git LFS pointer, or holds more than tensors"
        raise CheckpointError(f"{path} {cause} ({type(error).__name__}). Download or save it again.") from error
