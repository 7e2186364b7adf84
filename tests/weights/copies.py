"""Checkpoints with edited files."""

import json
import shutil
from contextlib import contextmanager

from safetensors.torch import load_file, save_file

from tests.tiny import tiny_checkpoint


def copy_of(name, parent, **settings):
    """A tiny checkpoint with these settings in its config.json."""
    folder = shutil.copytree(tiny_checkpoint(name), parent / name)
    edit_json(folder / "config.json", **settings)
    return folder


def edit_json(path, **changes):
    """A change to `...` removes the setting."""
    settings = (json.loads(path.read_text()) if path.exists() else {}) | changes
    path.write_text(json.dumps({name: value for name, value in settings.items() if value is not ...}))


@contextmanager
def edited_weights(folder):
    tensors = {name: tensor.clone() for name, tensor in load_file(folder / "model.safetensors").items()}
    yield tensors
    save_file(tensors, folder / "model.safetensors")
