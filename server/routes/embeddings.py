import numpy as np
from fastapi import APIRouter, Request, Response

from ...model.engine.messages import Embed
from ..service.inputs import encode_inputs
from .common import Body, json_response, service_of

router = APIRouter()


class EmbeddingBody(Body):
    input: list[str]


@router.post("/v1/embeddings")
async def embed(body: EmbeddingBody, request: Request) -> Response:
    service = service_of(request)
    model = service.catalog.find(body.model, "embeddings")
    encoded = await encode_inputs(model, body.input, "input", model.limits.max_len, False)
    ids = np.concatenate([text.ids for text in encoded]).astype(np.int32)
    lengths = np.array([len(text.ids) for text in encoded])
    answer = await service.engine.arrays(Embed(service.engine.new_id(), model.name, ids, lengths))
    return json_response(
        {"data": [{"index": i, "embedding": v} for i, v in enumerate(answer.arrays["vectors"].tolist())]}
    )
