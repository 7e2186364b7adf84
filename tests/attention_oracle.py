"""Attention maps and log-probabilities as eager transformers gives them."""

import numpy as np
import torch


@torch.inference_mode()
def eager_attention(model, source, tokens):
    """{kind: [layers, heads, queries, keys]}, and [tokens, vocab] log-probabilities if the model predicts tokens."""
    if type(model).__name__.endswith("ForSequenceClassification"):
        model = model.base_model
    if model.config.is_encoder_decoder:
        inputs = {"input_ids": torch.tensor([source]), "decoder_input_ids": torch.tensor([tokens])}
        result = model(**inputs, output_attentions=True)
        maps = {kind: result[f"{kind}_attentions"] for kind in ("encoder", "decoder", "cross")}
    else:
        result = model(input_ids=torch.tensor([source or tokens]), output_attentions=True)
        maps = {"encoder" if source else "decoder": result.attentions}
    logprobs = result.logits[0].log_softmax(dim=-1).numpy() if model.can_generate() else None
    return {kind: torch.cat(layers).numpy() for kind, layers in maps.items()}, logprobs


def of_targets(logprobs, targets):
    return logprobs[np.arange(len(targets)), targets]
