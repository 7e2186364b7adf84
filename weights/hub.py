"""Finds a checkpoint's files, and downloads only those that are needed."""

from pathlib import Path

from huggingface_hub import snapshot_download

_SETTINGS = ["*.json", "*.jinja", "*.model", "*.spm", "vocab.txt"]


def fetch_settings(model: str) -> Path:
    """A folder with everything but the weights. `model` is a folder, a Hub id or `id@revision`."""
    return _fetch(model, _SETTINGS)


def fetch_weights(model: str) -> Path:
    return _fetch(model, ["model.safetensors"])


def _fetch(model: str, patterns: list[str]) -> Path:
    if Path(model).is_dir():
        return Path(model)
    repo, _, revision = model.partition("@")
    return Path(snapshot_download(repo, revision=revision or None, allow_patterns=patterns))
