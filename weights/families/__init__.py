"""The families, by config.json's `model_type`."""

from .bert import Bert
from .family import Family
from .llama import Llama
from .t5 import T5

FAMILIES: dict[str, type[Family]] = {"bert": Bert, "llama": Llama, "t5": T5}
