"""The families, by config.json's `model_type`."""

from pathlib import Path
from typing import Any

from pydantic import BaseModel

from ..errors import CheckpointError
from ..settings_files import parse
from .bart import M2M100, Bart, Marian, MBart, Pegasus
from .bert import Bert, DistilBert, MPNet, Roberta, XLMRoberta
from .family import Family, Purpose
from .gemma import Gemma2, Gemma3
from .gpt2 import GPT2
from .llama import Llama, Mistral, Qwen2, Qwen3
from .modernbert import ModernBert
from .t5 import MT5, T5

FAMILIES: dict[str, type[Family]] = {
    "bart": Bart,
    "bert": Bert,
    "distilbert": DistilBert,
    "gemma2": Gemma2,
    "gemma3": Gemma3,
    "gemma3_text": Gemma3,
    "gpt2": GPT2,
    "llama": Llama,
    "m2m_100": M2M100,
    "marian": Marian,
    "mbart": MBart,
    "mistral": Mistral,
    "modernbert": ModernBert,
    "mpnet": MPNet,
    "mt5": MT5,
    "pegasus": Pegasus,
    "qwen2": Qwen2,
    "qwen3": Qwen3,
    "roberta": Roberta,
    "t5": T5,
    "xlm-roberta": XLMRoberta,
}


class _Identity(BaseModel):
    model_type: str = ""
    architectures: list[str] | None = None
    auto_map: dict[str, Any] | None = None
    quantization_config: Any = None


def parse_family(settings: dict[str, Any], path: Path, embeds: bool) -> Family:
    """`embeds` is for a checkpoint that declares a pooling: such a one has no use for a vocabulary head."""
    identity = parse(_Identity, settings, path)
    architecture = (identity.architectures or [None])[0]
    if not (family := FAMILIES.get(identity.model_type)):
        named = f"the architecture {architecture or 'unknown'} (`model_type` {identity.model_type!r})"
        raise CheckpointError(f"{path} has {named}, which is not supported. These types are: {', '.join(FAMILIES)}.")
    if identity.quantization_config:
        remedy = "Serve the unquantized model, with --quantize if memory is short."
        raise CheckpointError(f"{path} has a `quantization_config`, which is not supported. {remedy}")
    if any(name.startswith("AutoModel") for name in identity.auto_map or {}):
        remedy = f"If it is a plain {family.__name__}, serve a copy without that setting."
        raise CheckpointError(f"{path} asks for the checkpoint's own code in `auto_map`, which is never run. {remedy}")
    purpose = _purpose(family, architecture, path)
    if embeds and purpose == "generate":
        if "encode" not in family.purposes.values():
            raise CheckpointError(f"{path.parent} has a modules.json, which is not supported on {family.__name__}.")
        purpose = "encode"
    return parse(family, settings | {"purpose": purpose}, path)


def _purpose(family: type[Family], architecture: str | None, path: Path) -> Purpose:
    for ending, purpose in family.purposes.items():
        # A checkpoint may carry the name of the family that its own was derived from.
        if not architecture or architecture.lower() in (f"{kin.__name__}{ending}".lower() for kin in family.__mro__):
            return purpose
    known = ", ".join(family.__name__ + ending for ending in family.purposes)
    raise CheckpointError(f"{path} has the architecture {architecture}, which is not supported. These are: {known}.")
