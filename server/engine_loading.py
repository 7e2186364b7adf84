"""Builds the engine in the process that owns the device."""

from pathlib import Path

from ..model.engine.engine import Engine, ModelLanes
from ..model.engine.limits import PAGE
from ..model.engine.sizing import default_limits, share_memory
from ..model.ops.selection import free_kv_memory, select_device, select_ops
from ..model.transformer import Transformer
from ..weights.checkpoint import read_checkpoint
from ..weights.tensors import Tensors
from .grammar import grammar_factory
from .link import Ready, Start


def load_engine(start: Start) -> tuple[Engine, Ready]:
    checkpoints = {name: read_checkpoint(Path(folder)) for name, folder in start.folders.items()}
    device = select_device(start.device)
    ops = select_ops(device, start.dtype, start.int8, any(c.config.overflows_float16 for c in checkpoints.values()))
    wanted = {
        name: (checkpoint.config, default_limits(checkpoint.config, start.wishes, on_gpu=device.type == "cuda"))
        for name, checkpoint in checkpoints.items()
    }
    models = {
        name: Transformer(config, Tensors(checkpoints[name]), ops, limits.max_len)
        for name, (config, limits) in wanted.items()
    }
    limits = share_memory(wanted, start.kv_memory or free_kv_memory(device), ops.dtype.itemsize)
    lanes = {
        name: ModelLanes(model, limits[name], grammar_factory(checkpoints[name])) for name, model in models.items()
    }
    for model in lanes.values():
        model.warm_up()
    kv_bytes = {
        name: limits[name].pages * PAGE * model.config.kv_values_per_token * ops.dtype.itemsize
        for name, model in models.items()
    }
    return Engine(lanes), Ready(str(device), ops.name, str(ops.dtype).removeprefix("torch."), limits, kv_bytes)
