"""T5 and Flan-T5: an encoder and a decoder with a learnt bias by distance, and no scaling."""

from sdpa_cli.checkpoint.config import Config
from sdpa_cli.checkpoint.weights import Weights
from sdpa_cli.models.attend import Forward, Pack, project_and_attend
from sdpa_cli.models.layers import Linear, feed_forward, rms_norm
from sdpa_cli.models.network import EncoderDecoder, Shape, activation
from sdpa_cli.models.positions import distance_bias
from sdpa_cli.records import Array, Kind, Site


class T5(EncoderDecoder):
    def __init__(self, config: Config) -> None:
        layers, heads = config.count("num_layers", 6), config.count("num_heads", 8)
        width, positions = config.count("d_model", 512), config.count("n_positions", 512)
        decoder = config.count("num_decoder_layers", layers), heads
        self.shape = Shape("encoder-decoder", layers, heads, width, positions, decoder=decoder)
        self.eps = config.number("layer_norm_epsilon", 1e-6)
        self.longest = config.count("relative_attention_max_distance", 128)
        self.tied = config.get("tie_word_embeddings", True)
        kind = str(config.get("feed_forward_proj", "relu"))
        self.gated = kind.startswith("gated-")
        name = "gelu_new" if kind == "gated-gelu" else kind.removeprefix("gated-")
        self.activate = activation(config, config.get("dense_act_fn", name))

    def stack(
        self, w: Weights, pack: Pack, kinds: tuple[Kind, ...], memory: Array | None
    ) -> Forward:
        x, stack = self.embed(w, pack.ids), w / kinds[0]
        layers, heads = self.shape.grid(kinds[0])
        # Only the first layer stores the bias, and all use it.
        bias = distance_bias(stack / "block.0.layer.0.SelfAttention", self.longest, memory is None)
        for index in range(layers):
            for step, kind in enumerate(kinds):
                half = stack / f"block.{index}.layer.{step}"
                attention = half / ("EncDecAttention" if kind == "cross" else "SelfAttention")
                *qkv, out = (Linear(attention / name) for name in "qkvo")
                site = Site(
                    kind,
                    index,
                    out.matrix,
                    scale=1.0,
                    causal=kind == "decoder",
                    bias=None if kind == "cross" else bias,
                )
                normed = rms_norm(half / "layer_norm", x, self.eps)
                x += out((yield from project_and_attend(pack, site, heads, qkv, normed, memory)))

            half = stack / f"block.{index}.layer.{len(kinds)}"
            normed, dense = rms_norm(half / "layer_norm", x, self.eps), half / "DenseReluDense"
            up = Linear(dense / ("wi_0" if self.gated else "wi"))
            gated = Linear(dense / "wi_1") if self.gated else None
            x += feed_forward(normed, up, self.activate, Linear(dense / "wo"), gated)
        return rms_norm(stack / "final_layer_norm", x, self.eps)
