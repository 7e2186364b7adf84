from fastapi import APIRouter, Request, Response

from ...model.engine.messages import Generate, Tokens
from ..service.inputs import encode_inputs
from .common import Body, json_response, service_of

router = APIRouter()


class CompletionBody(Body):
    prompt: str
    max_tokens: int = 16


@router.post("/v1/completions")
async def complete(body: CompletionBody, request: Request) -> Response:
    service = service_of(request)
    model = service.catalog.find(body.model, "completions")
    (encoded,) = await encode_inputs(model, [body.prompt], "prompt", model.limits.max_len - body.max_tokens, False)
    start = model.config.decoder_start_token
    prompt, source = (encoded.ids, []) if start is None else ([start], encoded.ids)
    stop_ids = model.checkpoint.generation.eos_token_id
    tokens, finish = [], None
    generate = Generate(service.engine.new_id(), model.name, prompt, body.max_tokens, source, stop_ids=stop_ids)
    with service.engine.submit(generate) as inbox:
        while not finish:
            for event in await inbox.take():
                if isinstance(event, Tokens):
                    tokens += event.tokens
                    finish = event.finish
    text = b"".join(model.tokenizer.token_bytes(t) for t in tokens if t not in model.tokenizer.special_ids)
    return json_response({"choices": [{"index": 0, "text": text.decode(errors="replace"), "finish_reason": finish}]})
