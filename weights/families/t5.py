from ...model.config import (
    AttentionConfig,
    FeedForwardConfig,
    HeadConfig,
    LayerConfig,
    ModelConfig,
    NormConfig,
    RelativePositions,
    StackConfig,
)
from .family import Converted, Family


class T5(Family):
    ignored = ("*.embed_tokens.weight", "*.EncDecAttention.relative_attention_bias.weight")

    vocab_size: int
    d_model: int
    d_kv: int
    d_ff: int
    num_layers: int
    num_decoder_layers: int | None = None
    num_heads: int
    relative_attention_num_buckets: int = 32
    relative_attention_max_distance: int = 128
    layer_norm_epsilon: float = 1e-6
    feed_forward_proj: str = "relu"
    tie_word_embeddings: bool = True
    decoder_start_token_id: int = 0

    def describe(self) -> ModelConfig:
        gated = self.feed_forward_proj == "gated-gelu"
        encoder, decoder = (
            StackConfig(
                (LayerConfig(),) * layers,
                AttentionConfig(self.num_heads, self.num_heads, self.d_kv, scale=1.0),
                FeedForwardConfig(self.d_ff, "gelu_tanh" if gated else "relu", gated),
                NormConfig("rms", self.layer_norm_epsilon),
                RelativePositions(self.relative_attention_num_buckets, self.relative_attention_max_distance),
                final_norm=True,
            )
            for layers in (self.num_layers, self.num_decoder_layers or self.num_layers)
        )
        return ModelConfig(
            self.vocab_size,
            self.d_model,
            None,
            encoder,
            decoder,
            HeadConfig(self.tie_word_embeddings),
            decoder_start_token=self.decoder_start_token_id,
            overflows_float16=True,
        )

    def modules(self) -> dict[str, str | Converted]:
        table: dict[str, str | Converted] = {"embedding": "shared", "head": "lm_head"}
        up = "wi_1" if self.feed_forward_proj == "gated-gelu" else "wi"
        for side, sublayers in {"encoder": ["attention"], "decoder": ["attention", "cross_attention"]}.items():
            for index, role in enumerate([*sublayers, "feed_forward"]):
                ours, theirs = f"{side}.{{}}.{role}", f"{side}.block.{{}}.layer.{index}"
                table[f"{ours}.norm"] = f"{theirs}.layer_norm"
                if role == "feed_forward":
                    inner, parts = "DenseReluDense", {"gate": "wi_0", "up": up, "down": "wo"}
                else:
                    inner = "SelfAttention" if role == "attention" else "EncDecAttention"
                    parts = {"query": "q", "key": "k", "value": "v", "output": "o"}
                table |= {f"{ours}.{part}": f"{theirs}.{inner}.{name}" for part, name in parts.items()}
            table[f"{side}.relative_bias"] = f"{side}.block.0.layer.0.SelfAttention.relative_attention_bias"
            table[f"{side}.final_norm"] = f"{side}.final_layer_norm"
        if self.tie_word_embeddings:
            scale = self.d_model**-0.5
            table["decoder.final_norm"] = Converted("decoder.final_layer_norm", lambda gain: gain.float() * scale)
        return table
