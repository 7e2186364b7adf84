"""Tiny random checkpoints, written by transformers. Their weights are large enough that a wrong detail shows."""

import atexit
import shutil
import tempfile
from functools import cache
from pathlib import Path

import torch
import transformers as hf
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

VOCAB = 211
EOS = 2

_SIZES = {"hidden_size": 48, "intermediate_size": 88, "num_hidden_layers": 2, "num_attention_heads": 4}
_T5 = {"d_model": 48, "d_kv": 20, "d_ff": 88, "num_layers": 2, "num_heads": 3, "decoder_start_token_id": 0}

# name: (model type, auto class, configuration)
FAMILIES = {
    "llama": ("llama", hf.AutoModelForCausalLM, _SIZES | {"num_key_value_heads": 2, "max_position_embeddings": 256}),
    "t5": ("t5", hf.AutoModelForSeq2SeqLM, _T5 | {"relative_attention_max_distance": 24}),
    "bert": ("bert", hf.AutoModel, _SIZES | {"max_position_embeddings": 256}),
}


@cache
def oracle(name):
    """The transformers model, in float32 with eager attention."""
    model_type, auto_class, settings = FAMILIES[name]
    tokens = {"vocab_size": VOCAB, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": EOS}
    torch.manual_seed(0)
    model = auto_class.from_config(
        hf.AutoConfig.for_model(model_type, **tokens | settings), attn_implementation="eager"
    )
    with torch.no_grad():
        for parameter in model.parameters():
            if parameter.dim() == 1:
                parameter.add_(torch.randn_like(parameter) * 0.2)
            else:
                parameter.normal_(std=1.5 * parameter.shape[1] ** -0.5)
    return model.eval()


@cache
def tiny_checkpoint(name):
    """Its folder, which tests must not change. The tokenizer has one token a word: "w17" is id 17."""
    folder = Path(tempfile.mkdtemp(prefix=f"tercet-{name}-"))
    atexit.register(shutil.rmtree, folder)
    oracle(name).save_pretrained(folder)
    special = {"pad_token": "<pad>", "bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>"}
    words = [*special.values(), *(f"▁w{token}" for token in range(len(special), VOCAB))]
    core = Tokenizer(models.WordLevel({word: token for token, word in enumerate(words)}, unk_token="<unk>"))
    core.pre_tokenizer, core.decoder = pre_tokenizers.Metaspace(), decoders.Metaspace()
    hf.PreTrainedTokenizerFast(tokenizer_object=core, **special).save_pretrained(folder)
    return folder
