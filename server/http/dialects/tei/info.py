"""What clients of text-embeddings-inference ask before they send texts."""

from importlib.metadata import version
from typing import Any

from fastapi import Request, Response

from .....model.readout_config import pooling_of
from ....service.catalog import ServedModel
from ..common import Router, json_response, service_of

router = Router()

_VERSION = version("tercet")
_BATCH_SIZE = 32  # advice to clients that split their texts: any model's reply to this many short ones is allowed


@router.get("/info", summary="Describe the first encoder, as text-embeddings-inference does")
async def info(request: Request) -> Response:
    service = service_of(request)
    models = list(service.catalog.models.values())
    model = next((model for model in models if not model.config.head), models[0])
    return json_response(
        {
            "model_id": model.name,
            "served_model_name": model.name,
            "model_sha": None,
            "model_dtype": service.ready.dtype,
            "model_type": _kind(model),
            "max_input_length": model.sentence_length,
            "max_batch_tokens": model.limits.max_batch_tokens,
            "max_batch_requests": None,
            "max_client_batch_size": _BATCH_SIZE,
            "max_concurrent_requests": service.settings.max_queue,
            "auto_truncate": service.settings.truncate,
            "tokenization_workers": 1,
            "version": _VERSION,
            "sha": None,
            "docker_label": None,
        }
    )


def _kind(model: ServedModel) -> dict[str, Any]:
    classifier = model.checkpoint.classifier
    if classifier or "rerank" in model.tasks:
        labels = dict(enumerate(classifier.labels if classifier else ["LABEL_0"]))
        names = {"id2label": labels, "label2id": {label: index for index, label in labels.items()}}
        return {"reranker" if "rerank" in model.tasks else "classifier": names}
    pooling = "splade" if "sparse" in model.config.readouts else pooling_of(model.readouts["embedder"])[0]
    return {"embedding": {"pooling": "last_token" if pooling == "lasttoken" else pooling}}
