"""What a transformer can be. Families differ only in these values."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, ClassVar, Literal

if TYPE_CHECKING:
    from .readout_config import Readouts

Activation = Literal["gelu", "gelu_tanh", "relu", "sigmoid", "silu", "tanh"]
AttentionKind = Literal["encoder", "decoder", "cross"]


@dataclass(frozen=True)
class NormConfig:
    kind: Literal["layer", "rms"]
    eps: float
    # pre: x + f(norm(x))    post: norm(x + f(x))    both: x + norm(f(norm(x)))    output: x + norm(f(x))
    placement: Literal["pre", "post", "both", "output"] = "pre"
    bias: bool = False
    gain: bool = True
    output_eps: float | None = None  # of the norm on f's output, where it has its own


@dataclass(frozen=True)
class LinearScaling:
    factor: float


@dataclass(frozen=True)
class ListedScaling:
    divisors: tuple[float, ...]  # one for each frequency


@dataclass(frozen=True)
class Llama3Scaling:
    factor: float
    original_length: int
    low_freq_factor: float
    high_freq_factor: float


@dataclass(frozen=True)
class YarnScaling:
    factor: float
    original_length: int
    attention_factor: float
    beta_fast: float = 32.0
    beta_slow: float = 1.0
    truncate: bool = True


@dataclass(frozen=True)
class LongScaling:
    """A factor for each frequency: the long ones if the context limit is above the original length."""

    short_factors: tuple[float, ...]
    long_factors: tuple[float, ...]
    original_length: int
    attention_factor: float


@dataclass(frozen=True)
class ProportionalScaling:
    factor: float
    moving: float  # the share of the pairs that turn at all, fastest first


@dataclass(frozen=True)
class RotaryConfig:
    base: float
    scaling: LinearScaling | ListedScaling | Llama3Scaling | YarnScaling | LongScaling | ProportionalScaling | None = (
        None
    )
    share: float = 1.0  # of a head, from its start, that is turned


@dataclass(frozen=True)
class QueryGrowth:
    """A query is multiplied by 1 + rate * log(1 + position // period)."""

    rate: float
    period: int


@dataclass(frozen=True)
class AttentionConfig:
    heads: int
    kv_heads: int
    head_size: int
    scale: float
    qkv_bias: bool = False
    output_bias: bool = False
    qk_norm: NormConfig | None = None  # of each head's query and key
    soft_cap: float | None = None
    rotary: RotaryConfig | None = None
    window: int | None = None  # a query sees the keys fewer than this many positions away
    qk_norm_spans_heads: bool = False  # one norm over all of a token's queries, and one over its keys
    value_norm: NormConfig | None = None  # of each head's value
    query_growth: QueryGrowth | None = None
    sinks: bool = False  # each head has a learned score that takes a share of the softmax and adds no value
    gates: int = 0  # sigmoids of the input that multiply the result: one for each head, or for each value
    kv_layer: int | None = None  # the earlier layer whose keys and values this one reads, having none of its own
    lends_kv: bool = False  # whether a later layer reads this one's
    window_leans_ahead: bool = False  # the farthest key behind a query is hidden too

    @property
    def group(self) -> int:
        """How many query heads share one key and value head."""
        return self.heads // self.kv_heads


@dataclass(frozen=True)
class ConvolutionConfig:
    """A mixer that sees only the last `size` tokens, each channel by itself."""

    name: ClassVar = "convolution"

    width: int
    size: int
    bias: bool = False

    @property
    def state_size(self) -> int:
        """The float32 values that a sequence carries from one token to the next."""
        return (self.size - 1) * self.width


@dataclass(frozen=True)
class DeltaNetConfig:
    """Gated DeltaNet: each head has a matrix from keys to values, which every token fades, corrects and reads."""

    name: ClassVar = "gated DeltaNet"

    heads: int
    key_heads: int
    key_size: int
    value_size: int
    convolution_size: int
    activation: Activation  # after the convolution
    norm: NormConfig  # of each head's result

    @property
    def convolution(self) -> ConvolutionConfig:
        """Of the queries, keys and values."""
        width = 2 * self.key_heads * self.key_size + self.heads * self.value_size
        return ConvolutionConfig(width, self.convolution_size)

    @property
    def state_size(self) -> int:
        return self.convolution.state_size + self.heads * self.key_size * self.value_size


@dataclass(frozen=True)
class FeedForwardConfig:
    width: int
    activation: Activation
    gated: bool = False
    bias: bool = False
    output_bias: bool = False  # for a network that has no other


@dataclass(frozen=True)
class Clamp:
    """A gate of activation(slope * g) / slope * (u + 1), with g and the size of u held to the limit."""

    limit: float
    slope: float


@dataclass(frozen=True, kw_only=True)
class ExpertsConfig(FeedForwardConfig):
    """Many gated networks of this shape, of which a router chooses a few for each token."""

    WIDTH_STEP: ClassVar = 32  # divides the model's width and theirs, so that no two share a kernel's tile

    gated: bool = True
    count: int
    chosen: int
    renormalized: bool = True  # the softmax is over the chosen experts alone
    clamp: Clamp | None = None
    shared: FeedForwardConfig | None = None  # a network that every token goes through as well
    branch_norm: NormConfig | None = None  # with it, norms balance the two; without, a gate weighs the shared one


@dataclass(frozen=True)
class LayerInputConfig:
    """A layer's own small embedding of the token, which gates a last update."""

    width: int
    activation: Activation
    table_rows: int  # it is a projection of the token's embedding, plus its row of a table if there is one


@dataclass(frozen=True)
class LayerConfig:
    """One layer, whatever its neighbours are. The mixer is the sublayer through which tokens see each other."""

    mixer: AttentionConfig | ConvolutionConfig | DeltaNetConfig
    feed_forward: FeedForwardConfig
    norm: NormConfig  # around each sublayer
    cross_attention: AttentionConfig | None = None
    mixer_norm: bool = True  # ModernBERT's embedding norm stands in for its first layer's
    parallel: bool = False  # the mixer and the feed-forward network read the same input
    update_scale: float = 1.0  # multiplies each sublayer's result
    layer_input: LayerInputConfig | None = None
    output_scale: bool = False  # a learned number multiplies the layer's output
    merged_attention: bool = False  # cross-attention has the mixer's weights, and the two share one softmax


@dataclass(frozen=True)
class LearnedPositions:
    rows: int
    offset: int = 0  # the row of the first token


@dataclass(frozen=True)
class SinusoidalPositions:
    offset: int = 0
    inclusive: bool = False  # the slowest frequency is exactly 1/10000, as in fairseq


@dataclass(frozen=True)
class RelativePositions:
    buckets: int
    max_distance: int
    by_layer: bool = False  # each layer has a bias of its own


@dataclass(frozen=True)
class DisentangledPositions:
    """DeBERTa's: each distance has an embedding, from which every layer makes a query and a key."""

    buckets: int  # on each side
    max_distance: int
    norm: NormConfig


@dataclass(frozen=True)
class StackConfig:
    layers: tuple[LayerConfig, ...]
    positions: LearnedPositions | SinusoidalPositions | None = None
    relative_bias: RelativePositions | None = None
    disentangled: DisentangledPositions | None = None
    uncounted_token: int | None = None  # RoBERTa's padding id takes no position, even inside a text
    embedding_scale: float = 1.0
    marker_token: int | None = None  # it is embedded as a vector of its own, while a tied head keeps its row
    token_types: int = 0
    embedding_norm: NormConfig | None = None
    final_norm: NormConfig | None = None
    output_width: int | None = None  # of a projection after the final norm

    @property
    def attentions(self) -> list[AttentionConfig]:
        """Every layer's, cross-attention too."""
        sublayers = (config for layer in self.layers for config in (layer.mixer, layer.cross_attention))
        return [config for config in sublayers if isinstance(config, AttentionConfig)]

    @property
    def largest_group(self) -> int:
        return max((attention.group for attention in self.attentions), default=1)

    @property
    def tail_start(self) -> int:
        """From this layer on, later tokens read nothing of a token but its keys and values in this layer.

        So only the tokens whose output is wanted need go further. A decoder with a source has no prompt to spare.
        """
        for index, layer in reversed([*enumerate(self.layers)]):
            if layer.cross_attention or not isinstance(layer.mixer, AttentionConfig):
                return len(self.layers)
            if layer.mixer.kv_layer is None:
                return index
        raise AssertionError("some layer must have keys to lend")


@dataclass(frozen=True)
class HeadConfig:
    """The projection from the decoder's state onto the vocabulary."""

    tied: bool
    bias: bool = False
    soft_cap: float | None = None
    scale: float = 1.0  # of the state


@dataclass(frozen=True)
class ModelConfig:
    vocab_size: int
    width: int
    max_positions: int | None  # None where positions are relative, so nothing limits them
    encoder: StackConfig | None = None
    decoder: StackConfig | None = None
    head: HeadConfig | None = None
    readouts: "Readouts" = field(default_factory=dict)  # those that the checkpoint declares
    decoder_start_token: int | None = None
    decoder_has_embedding: bool = False  # apart from the encoder's
    encoder_width: int | None = None  # where it is not the decoder's
    default_positions: int | None = None  # the context unless more is asked for, where more changes the results
    overflows_float16: bool = False
    trained_in_bfloat16: bool = False

    @property
    def stacks(self) -> dict[str, StackConfig]:
        named = {"encoder": self.encoder, "decoder": self.decoder}
        return {name: stack for name, stack in named.items() if stack}

    @property
    def input_width(self) -> int:
        """Of the stack that reads the input."""
        return self.encoder_width or self.width

    @property
    def output_width(self) -> int:
        """Of the states that readouts are given."""
        return [*self.stacks.values()][-1].output_width or self.input_width

    @property
    def shape(self) -> str:
        return "encoder-decoder" if len(self.stacks) == 2 else f"{next(iter(self.stacks))}-only"

    @property
    def kv_values_per_token(self) -> int:
        """In all the layers, before any window gives some back."""
        mixers = [layer.mixer for layer in self.decoder.layers] if self.decoder else []
        owners = [mixer for mixer in mixers if isinstance(mixer, AttentionConfig) and mixer.kv_layer is None]
        return sum(2 * mixer.kv_heads * mixer.head_size for mixer in owners)
