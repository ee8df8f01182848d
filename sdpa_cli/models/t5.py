"""T5, Flan-T5 and mT5: an encoder-decoder with a relative position bias and unscaled scores."""

from sdpa_cli.checkpoint.config import Config
from sdpa_cli.checkpoint.weights import Weights
from sdpa_cli.models.attend import Forward, project_and_attend
from sdpa_cli.models.batch import PackedBatch
from sdpa_cli.models.layers import Linear, feed_forward, rms_norm
from sdpa_cli.models.network import (
    EncoderDecoder,
    Sizes,
    activation,
    read_layers_and_heads,
    read_width,
)
from sdpa_cli.models.positions import relative_position_bias
from sdpa_cli.types import Array, AttentionSpec


class T5(EncoderDecoder):
    position_scheme = "bias"
    layer_list = "block"

    def __init__(self, config: Config) -> None:
        config.expect("is_causal", None)
        config = config.with_defaults(num_layers=6, num_heads=8, d_model=512)
        config = config.with_settings(
            num_decoder_layers=config.get("num_decoder_layers", config.get("num_layers"))
        )
        config = config.with_aliases(
            num_layers="num_hidden_layers", num_heads="num_attention_heads", d_model="hidden_size"
        )
        layers, heads = read_layers_and_heads(config, "num_layers", "num_heads")
        decoder = read_layers_and_heads(config, "num_decoder_layers", "num_heads")
        width, positions = read_width(config, "d_model", 1), config.count("n_positions", 512)
        self.sizes = Sizes("encoder-decoder", layers, heads, width, positions, decoder=decoder)
        self.eps = config.number("layer_norm_epsilon", 1e-6)
        self.max_distance = config.count("relative_attention_max_distance", 128)
        self.tied = config.get("tie_word_embeddings", True)
        # Only a tied T5 scales its outputs, but transformers 5 calls all tied and adds a key.
        self.scales = config.get("scale_decoder_outputs", self.tied)
        if not self.scales and "ConditionalGeneration" not in str(config.get("architectures")):
            self.tied = False  # a Flan-T5 saved as T5Model has lost its language-model head
        kind = str(config.get("feed_forward_proj", "relu"))
        self.gated = config.get("is_gated_act", kind.startswith("gated-"))
        name = "gelu_new" if kind == "gated-gelu" else kind.removeprefix("gated-")
        self.activate = activation(config, config.get("dense_act_fn", name))

    def block(self, w: Weights, batch: PackedBatch, index: int, x: Array) -> Forward:
        kinds, stack = self.kinds(batch), w / batch.stack
        _, heads = self.sizes.grid(batch.stack)
        # Only the first layer stores the bias, and all use it.
        table = stack["block.0.layer.0.SelfAttention.relative_attention_bias.weight"]
        bias = relative_position_bias(
            table, self.max_distance, bidirectional=batch.stack == "encoder"
        )
        for step, kind in enumerate(kinds):
            sublayer = stack / f"block.{index}.layer.{step}"
            attention = sublayer / ("EncDecAttention" if kind == "cross" else "SelfAttention")
            *qkv, out = (Linear(attention / name) for name in "qkvo")
            spec = AttentionSpec(
                kind,
                index,
                out,
                scale=1.0,
                causal=kind == "decoder",
                bias=None if kind == "cross" else bias,
            )
            normed = rms_norm(sublayer / "layer_norm", x, self.eps)
            x = x + (yield from project_and_attend(batch, spec, heads, qkv, normed))

        x, sublayer = batch.drop_unread(x), stack / f"block.{index}.layer.{len(kinds)}"
        normed, dense = rms_norm(sublayer / "layer_norm", x, self.eps), sublayer / "DenseReluDense"
        up, down = Linear(dense / ("wi_1" if self.gated else "wi")), Linear(dense / "wo")
        gate = Linear(dense / "wi_0") if self.gated else None
        x += batch.hook("mlp_out", index, feed_forward(normed, up, self.activate, down, gate))
        return x

    def final_norm(self, w: Weights, batch: PackedBatch, x: Array) -> Array:
        return rms_norm(w / batch.stack / "final_layer_norm", x, self.eps)

    def logits(self, w: Weights, hidden: Array) -> Array:
        """With tied embeddings, T5 divides the hidden states by √width first."""
        return super().logits(w, hidden * self.sizes.width**-0.5 if self.scales else hidden)


class MT5(T5):
    """Multilingual T5 has Flan-T5's gated layers, and never scales its outputs."""

    def __init__(self, config: Config) -> None:
        config = config.with_defaults(num_layers=8, num_heads=6, feed_forward_proj="gated-gelu")
        super().__init__(config.with_settings(scale_decoder_outputs=False))
