"""Llama, Mistral and Qwen: RMS norms, rotary positions, shared key heads, a gated feed-forward."""

from functools import partial
from typing import ClassVar

from sdpa_cli.checkpoint.config import Config
from sdpa_cli.checkpoint.weights import Weights
from sdpa_cli.models.attend import Forward, attend
from sdpa_cli.models.layers import Linear, feed_forward, rms_norm, split_heads
from sdpa_cli.models.network import Network, Sizes, activation, usual_sizes
from sdpa_cli.models.pack import Pack
from sdpa_cli.models.positions import FULL, SLIDING, Rotary, layer_types
from sdpa_cli.records import Array, Site


class Llama(Network):
    position_scheme = "rotary"
    table = "embed_tokens"
    defaults: ClassVar[dict[str, int]] = {}
    scale: float | None = None
    softcap: float | None = None

    def __init__(self, config: Config) -> None:
        config = config.with_defaults(**self.defaults)
        config.expect("rope_interleaved", False)
        self.read_sizes(config)
        self.activate = activation(config, config.get("hidden_act", "silu"))
        self.tied = config.get("tie_word_embeddings", False)
        rotary = Rotary(
            config,
            self.head_size,
            rope_theta=config.get("rope_theta"),
            rope_scaling=config.get("rope_scaling"),
        )
        self.rotaries = {FULL: rotary, SLIDING: rotary}
        self.types = layer_types(config, self.sizes.layers, partial(self.slides, config))

    def slides(self, config: Config, index: int) -> bool:
        """Whether a layer has a window, where the config doesn't list their types."""
        return False

    def read_sizes(self, config: Config) -> None:
        layers, heads, width, positions = usual_sizes(config)
        self.key_heads = config.count("num_key_value_heads", heads)
        self.sizes = Sizes("decoder", layers, heads, width, positions, self.key_heads)
        self.head_size = config.count("head_dim", width // heads)
        self.eps = config.number("rms_norm_eps", 1e-6)
        self.reach = config.count("sliding_window") - 1 if config.get("sliding_window") else None

    def block(self, w: Weights, pack: Pack, index: int, x: Array) -> Forward:
        layer = w / f"layers.{index}"
        normed = self.norm(layer / "input_layernorm", x)
        attended = yield from self.attention(layer / "self_attn", pack, index, normed)
        x = x + attended
        x += self.mlp(layer / "mlp", self.norm(layer / "post_attention_layernorm", x))
        return x

    def finish(self, w: Weights, pack: Pack, x: Array) -> Array:
        return self.norm(w / "norm", x)

    def attention(self, w: Weights, pack: Pack, index: int, x: Array) -> Forward:
        q = split_heads(Linear(w / "q_proj")(x), self.sizes.heads)
        k, v = (split_heads(Linear(w / name)(x), self.key_heads) for name in ("k_proj", "v_proj"))
        normed = "q_norm.weight" in w
        if normed:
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
        rotate = self.rotaries[self.types[index]].at(pack.positions)
        mixed = yield from attend(pack, site, x, rotate(q), rotate(k), v)
        return out(mixed)

    def mlp(self, w: Weights, x: Array) -> Array:
        gate, up, down = (Linear(w / f"{name}_proj") for name in ("gate", "up", "down"))
        return feed_forward(x, gate, self.activate, down, times=up)

    def norm(self, w: Weights, x: Array) -> Array:
        return rms_norm(w, x, self.eps)


class Mistral(Llama):
    defaults: ClassVar = {"sliding_window": 4096, "num_key_value_heads": 8}

    def slides(self, config: Config, index: int) -> bool:
        return True


class Qwen2(Llama):
    defaults: ClassVar = {"sliding_window": 4096}

    def slides(self, config: Config, index: int) -> bool:
        """Only when switched on, and then in the later layers."""
        first: int = config.get("max_window_layers", 28)
        return bool(config.get("use_sliding_window")) and index >= first


class Qwen3(Qwen2):
    defaults: ClassVar = {"sliding_window": 4096, "head_dim": 128}
