"""What a family is: a schema for its config.json, and a table of its tensor names."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any, ClassVar

from pydantic import BaseModel, BeforeValidator

from ...model.config import Activation, ModelConfig

if TYPE_CHECKING:
    from torch import Tensor

_ACTIVATIONS = {"gelu_new": "gelu_tanh", "gelu_pytorch_tanh": "gelu_tanh", "gelu_fast": "gelu_tanh", "swish": "silu"}
ActivationName = Annotated[Activation, BeforeValidator(lambda name: _ACTIVATIONS.get(name, name))]


@dataclass(frozen=True)
class Converted:
    """A module whose tensors need a change on the way in. `convert` gets the weight, and the bias if there is one."""

    module: str
    convert: Callable[["Tensor"], "Tensor"]


class Family(BaseModel):
    """Fields are config.json's, with transformers' defaults."""

    prefixes: ClassVar[tuple[str, ...]] = ()  # that a checkpoint may or may not put before its names
    ignored: ClassVar[tuple[str, ...]] = ()  # glob patterns of tensors that no result depends on

    architectures: list[str] = []
    quantization_config: None = None

    def describe(self) -> ModelConfig:
        raise NotImplementedError

    def modules(self) -> dict[str, Any]:
        """Our module names, with `{}` for the layer, to the checkpoint's."""
        raise NotImplementedError
