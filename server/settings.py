"""The server's options. Each is also an environment variable: `max_queue` is TERCET_MAX_QUEUE."""

from pathlib import Path
from typing import Literal

from pydantic import ByteSize, PositiveInt
from pydantic_settings import BaseSettings, SettingsConfigDict

STARTER_MODELS = ["HuggingFaceTB/SmolLM2-135M-Instruct", "google-t5/t5-small", "sentence-transformers/all-MiniLM-L6-v2"]


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="TERCET_")

    models: list[str] = STARTER_MODELS
    host: str = "127.0.0.1"
    port: int = 8000
    device: str = "auto"
    dtype: Literal["auto", "float32", "bfloat16", "float16"] = "auto"
    api_key: list[str] = []
    kv_memory: ByteSize | None = None
    max_model_len: PositiveInt | None = None
    max_running: PositiveInt | None = None
    max_batch_tokens: PositiveInt | None = None
    max_queue: PositiveInt = 4096
    chat_template: Path | None = None
    prefix_cache: bool = True
    truncate: bool = False
    quantize: Literal["int8"] | None = None
    speculate: Literal["ngram"] | None = None
