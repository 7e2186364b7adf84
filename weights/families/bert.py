from ...model.config import (
    AttentionConfig,
    FeedForwardConfig,
    LayerConfig,
    LearnedPositions,
    ModelConfig,
    NormConfig,
    StackConfig,
)
from .family import ActivationName, Family


class Bert(Family):
    prefixes = ("bert.",)
    ignored = ("embeddings.position_ids", "pooler.*", "cls.*")

    vocab_size: int
    hidden_size: int
    intermediate_size: int
    num_hidden_layers: int
    num_attention_heads: int
    hidden_act: ActivationName = "gelu"
    max_position_embeddings: int = 512
    type_vocab_size: int = 2
    layer_norm_eps: float = 1e-12

    def describe(self) -> ModelConfig:
        heads = self.num_attention_heads
        head_size = self.hidden_size // heads
        encoder = StackConfig(
            (LayerConfig(),) * self.num_hidden_layers,
            AttentionConfig(heads, heads, head_size, head_size**-0.5, qkv_bias=True, output_bias=True),
            FeedForwardConfig(self.intermediate_size, self.hidden_act, bias=True),
            NormConfig("layer", self.layer_norm_eps, "post", bias=True),
            LearnedPositions(self.max_position_embeddings),
            token_types=self.type_vocab_size,
            embedding_norm=True,
        )
        return ModelConfig(self.vocab_size, self.hidden_size, self.max_position_embeddings, encoder)

    def modules(self) -> dict[str, str]:
        return {
            "embedding": "embeddings.word_embeddings",
            "encoder.positions": "embeddings.position_embeddings",
            "encoder.token_types": "embeddings.token_type_embeddings",
            "encoder.embedding_norm": "embeddings.LayerNorm",
            "encoder.{}.attention.query": "encoder.layer.{}.attention.self.query",
            "encoder.{}.attention.key": "encoder.layer.{}.attention.self.key",
            "encoder.{}.attention.value": "encoder.layer.{}.attention.self.value",
            "encoder.{}.attention.output": "encoder.layer.{}.attention.output.dense",
            "encoder.{}.attention.norm": "encoder.layer.{}.attention.output.LayerNorm",
            "encoder.{}.feed_forward.up": "encoder.layer.{}.intermediate.dense",
            "encoder.{}.feed_forward.down": "encoder.layer.{}.output.dense",
            "encoder.{}.feed_forward.norm": "encoder.layer.{}.output.LayerNorm",
        }
