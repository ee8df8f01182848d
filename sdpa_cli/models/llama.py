"""Llama, Mistral and Qwen: RMS norms, rotary positions, shared key heads, a gated feed-forward."""

from collections.abc import Callable

from sdpa_cli.checkpoint.config import Config
from sdpa_cli.checkpoint.weights import Weights
from sdpa_cli.models.attend import Forward, Pack, attend
from sdpa_cli.models.layers import Linear, feed_forward, rms_norm, split_heads
from sdpa_cli.models.network import Network, Shape, activation, usual_sizes
from sdpa_cli.models.positions import SLIDING, Rotary, layer_types
from sdpa_cli.records import Array, Site

DEFAULTS = {
    "mistral": {"sliding_window": 4096, "num_key_value_heads": 8},
    "qwen2": {"sliding_window": 4096},
    "qwen3": {"sliding_window": 4096, "head_dim": 128},
}


class Llama(Network):
    table = "embed_tokens"
    scale: float | None = None
    softcap: float | None = None

    def __init__(self, config: Config) -> None:
        family = config.get("model_type")
        config = config.with_defaults(**DEFAULTS.get(family, {}))
        config.expect("rope_interleaved", False)
        self.read_sizes(config)
        self.activate = activation(config, config.get("hidden_act", "silu"))
        self.tied = config.get("tie_word_embeddings", False)
        self.rotary = Rotary(
            config,
            self.head_size,
            rope_theta=config.get("rope_theta"),
            rope_scaling=config.get("rope_scaling"),
        )
        # Mistral has its window in every layer; Qwen only when switched on, and in later layers.
        if family == "mistral":
            first_window = 0
        elif family != "llama" and config.get("use_sliding_window"):
            first_window = config.get("max_window_layers", 28)
        else:
            first_window = self.shape.layers
        self.types = layer_types(config, self.shape.layers, lambda index: index >= first_window)

    def read_sizes(self, config: Config) -> None:
        layers, heads, width, positions = usual_sizes(config)
        self.key_heads = config.count("num_key_value_heads", heads)
        self.shape = Shape("decoder", layers, heads, width, positions, self.key_heads)
        self.head_size = config.count("head_dim", width // heads)
        self.eps = config.number("rms_norm_eps", 1e-6)
        self.reach = config.count("sliding_window") - 1 if config.get("sliding_window") else None

    def forward(self, w: Weights, pack: Pack) -> Forward:
        x, rotate = self.embed(w, pack.ids), self.rotary.at(pack.positions)
        for index in range(self.shape.layers):
            block = w / f"layers.{index}"
            normed = self.norm(block / "input_layernorm", x)
            x += yield from self.attention(block / "self_attn", pack, index, normed, rotate)
            x += self.mlp(block / "mlp", self.norm(block / "post_attention_layernorm", x))
        return self.norm(w / "norm", x)

    def attention(
        self, w: Weights, pack: Pack, index: int, x: Array, rotate: Callable[[Array], Array]
    ) -> Forward:
        q = split_heads(Linear(w / "q_proj")(x), self.shape.heads)
        k, v = (split_heads(Linear(w / name)(x), self.key_heads) for name in ("k_proj", "v_proj"))
        if normed := "q_norm.weight" in w:
            q, k = self.norm(w / "q_norm", q), self.norm(w / "k_norm", k)
        out = Linear(w / "o_proj")
        site = Site(
            "self",
            index,
            out.matrix,
            self.scale,
            causal=True,
            reach=self.reach if self.types[index] == SLIDING else None,
            softcap=self.softcap,
            rotated=self.head_size,
            normed=normed,
        )
        return out((yield from attend(pack, site, x, rotate(q), rotate(k), v)))

    def mlp(self, w: Weights, x: Array) -> Array:
        gate, up, down = (Linear(w / f"{name}_proj") for name in ("gate", "up", "down"))
        return feed_forward(x, gate, self.activate, down, times=up)

    def norm(self, w: Weights, x: Array) -> Array:
        return rms_norm(w, x, self.eps)
