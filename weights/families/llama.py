from ...model.config import (
    AttentionConfig,
    FeedForwardConfig,
    HeadConfig,
    LayerConfig,
    ModelConfig,
    NormConfig,
    RotaryConfig,
    StackConfig,
)
from .family import ActivationName, Family


class Llama(Family):
    prefixes = ("model.",)

    vocab_size: int
    hidden_size: int
    intermediate_size: int
    num_hidden_layers: int
    num_attention_heads: int
    num_key_value_heads: int | None = None
    head_dim: int | None = None
    hidden_act: ActivationName = "silu"
    max_position_embeddings: int = 2048
    rms_norm_eps: float = 1e-6
    rope_theta: float = 10000.0
    rope_parameters: dict = {}
    tie_word_embeddings: bool = False

    def describe(self) -> ModelConfig:
        heads = self.num_attention_heads
        head_size = self.head_dim or self.hidden_size // heads
        decoder = StackConfig(
            (LayerConfig(RotaryConfig(self.rope_parameters.get("rope_theta", self.rope_theta))),)
            * self.num_hidden_layers,
            AttentionConfig(heads, self.num_key_value_heads or heads, head_size, head_size**-0.5),
            FeedForwardConfig(self.intermediate_size, self.hidden_act, gated=True),
            NormConfig("rms", self.rms_norm_eps),
            final_norm=True,
        )
        head = HeadConfig(self.tie_word_embeddings)
        return ModelConfig(self.vocab_size, self.hidden_size, self.max_position_embeddings, decoder=decoder, head=head)

    def modules(self) -> dict[str, str]:
        return {
            "embedding": "embed_tokens",
            "decoder.{}.attention.norm": "layers.{}.input_layernorm",
            "decoder.{}.attention.query": "layers.{}.self_attn.q_proj",
            "decoder.{}.attention.key": "layers.{}.self_attn.k_proj",
            "decoder.{}.attention.value": "layers.{}.self_attn.v_proj",
            "decoder.{}.attention.output": "layers.{}.self_attn.o_proj",
            "decoder.{}.feed_forward.norm": "layers.{}.post_attention_layernorm",
            "decoder.{}.feed_forward.gate": "layers.{}.mlp.gate_proj",
            "decoder.{}.feed_forward.up": "layers.{}.mlp.up_proj",
            "decoder.{}.feed_forward.down": "layers.{}.mlp.down_proj",
            "decoder.final_norm": "norm",
            "head": "lm_head",
        }
