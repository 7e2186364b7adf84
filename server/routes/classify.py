"""Text classification."""

from typing import Annotated

from fastapi import APIRouter, Request, Response
from pydantic import ConfigDict, Field

from ..service.fields import IdLists, Ids, Texts, Truncate, one_of
from ..service.floats import json_floats
from ..service.inputs import as_inputs
from ..service.scoring import classify
from ..service.threads import off_loop_if
from .common import Body, json_response, service_of

router = APIRouter()

_INLINE_SCORES = 1000  # about a millisecond of printing

Pairs = Annotated[list[tuple[str, str]], Field(fail_fast=True)]


class ClassifyBody(Body):
    model_config = ConfigDict(json_schema_extra={"examples": [{"input": ["A lovely cup of tea.", "Cold and bitter."]}]})

    input: Annotated[
        str | Texts | Pairs | Ids | IdLists,
        one_of("a text, a list of texts, a list of pairs of texts, a list of token ids or a list of such lists"),
        Field(description="As for embeddings, or a list of pairs of texts, such as a premise and a hypothesis."),
    ]
    truncate: Truncate = None


@router.post("/v1/classify", summary="Classify texts")
async def classify_texts(body: ClassifyBody, request: Request) -> Response:
    """Each input's most likely label, and the probability of every label."""
    service = service_of(request)
    model = service.catalog.find(body.model, "classify")
    result = await classify(service, model, as_inputs(body.input), body.truncate)

    def reply() -> Response:
        labels = result.labels
        data = [
            {
                "index": index,
                "label": labels[row.argmax()],
                "scores": dict(zip(labels, map(json_floats, row), strict=True)),
            }
            for index, row in enumerate(result.probabilities)
        ]
        return json_response({"model": model.name, "data": data, "usage": result.usage})

    return await off_loop_if(result.probabilities.size > _INLINE_SCORES, reply)
