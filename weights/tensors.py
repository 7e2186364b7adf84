"""A checkpoint's tensors under our names, each read when it is asked for."""

import re
from collections.abc import Iterator, Mapping

from safetensors import safe_open
from torch import Tensor

from ..model.parameters import parameter_shapes
from .checkpoint import Checkpoint
from .families.family import Converted


class Tensors(Mapping[str, Tensor]):
    def __init__(self, checkpoint: Checkpoint) -> None:
        self._file = safe_open(checkpoint.folder / "model.safetensors", "pt")
        self._shapes = parameter_shapes(checkpoint.config)
        self._modules = checkpoint.family.modules()
        prefixes = "|".join(map(re.escape, checkpoint.family.prefixes))
        self._stored = {re.sub(f"^({prefixes})", "", name): name for name in self._file.keys()}

    def __getitem__(self, name: str) -> Tensor:
        module, _, kind = name.rpartition(".")
        source = self._modules[re.sub(r"\d+", "{}", module)]
        pattern = source.module if isinstance(source, Converted) else source
        tensor = self._file.get_tensor(self._stored[f"{pattern.format(*re.findall(r'[0-9]+', module))}.{kind}"])
        return source.convert(tensor) if isinstance(source, Converted) else tensor

    def __contains__(self, name: object) -> bool:
        return name in self._shapes

    def __iter__(self) -> Iterator[str]:
        return iter(self._shapes)

    def __len__(self) -> int:
        return len(self._shapes)
