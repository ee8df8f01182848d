"""Llama and its variants: RMSNorm, rotary embeddings, grouped queries and a gated MLP."""

from collections.abc import Collection
from typing import Any, ClassVar

import numpy as np

from sdpa_cli import ops
from sdpa_cli.checkpoint.config import MAX_HEADS, MAX_WIDTH, Config
from sdpa_cli.checkpoint.weights import Weights
from sdpa_cli.models.attend import Forward, attend
from sdpa_cli.models.batch import PackedBatch
from sdpa_cli.models.layers import Linear, feed_forward, rms_norm, split_heads
from sdpa_cli.models.network import (
    Network,
    Sizes,
    activation,
    is_causal,
    standard_sizes,
    text_config,
)
from sdpa_cli.models.positions import FULL, SLIDING, layer_types
from sdpa_cli.models.rotary import ORIGINAL_LENGTH, Rotary, full_head_rotary, shared_rope
from sdpa_cli.types import Array, AttentionSpec

QKVO = ("q", "k", "v", "o")
MLP = ("gate", "up", "down")


class Llama(Network):
    position_scheme = "rotary"
    table = "embed_tokens"
    activation_key = "hidden_act"
    defaults: ClassVar[dict[str, Any]] = {}
    scale: float | None = None
    softcap: float | None = None
    normed = False  # Q and K are normalised
    residual_scale = 1.0  # multiplies the output of each sublayer
    unrotated: Collection[int] = ()  # the layers that have no rotary embeddings

    def __init__(self, config: Config) -> None:
        config = config.with_defaults(**self.defaults)
        config.expect("rope_interleaved", False)
        layers, heads, width, positions = standard_sizes(config)
        self.key_heads = config.count("num_key_value_heads", heads, most=MAX_HEADS)
        self.sizes = Sizes("decoder", layers, heads, width, positions, self.key_heads)
        self.head_size = config.count("head_dim", width // heads, most=MAX_WIDTH)
        self.eps = config.number("rms_norm_eps", 1e-6)
        self.activate = activation(config, config.get(self.activation_key, "silu"))
        self.tied = config.get("tie_word_embeddings", False)
        self.causal = is_causal(config)
        self.is_interleaved = config.get("gguf_interleaved", False)
        self.types = self.read_layer_types(config)
        self.rotaries = self.read_rotaries(config)
        biased = self.read_biases(config)
        self.unused_tensors = tuple(f"{p}_proj.bias" for p in (*QKVO, *MLP) if p not in biased)

        self.window = None
        if config.get("sliding_window"):
            # A causal window counts the query itself. A bidirectional one doesn't.
            window = config.count("sliding_window")
            self.window = window - 1 if self.causal else window

    def read_layer_types(self, config: Config) -> list[str]:
        """Whether each layer has full or sliding-window attention."""
        return [FULL] * self.sizes.layers

    def read_rotaries(self, config: Config) -> dict[str, Rotary]:
        rotary = full_head_rotary(config, shared_rope(config), self.head_size)
        return {FULL: rotary, SLIDING: rotary}

    def read_biases(self, config: Config) -> tuple[str, ...]:
        """Which projections add a bias."""
        in_attention = QKVO if config.get("attention_bias") else ()
        return in_attention + (MLP if config.get("mlp_bias") else ())

    def block(self, w: Weights, batch: PackedBatch, index: int, x: Array) -> Forward:
        layer = w / f"layers.{index}"
        normed = self.norm(layer / "input_layernorm", x)
        attn_out = yield from self.attention(layer / "self_attn", batch, index, normed)
        x = batch.drop_unread(x + self.residual_scale * attn_out)
        mlp_out = self.mlp(layer / "mlp", self.norm(layer / "post_attention_layernorm", x))
        x += self.residual_scale * batch.hook("mlp_out", index, mlp_out)
        return x

    def final_norm(self, w: Weights, batch: PackedBatch, x: Array) -> Array:
        return self.norm(w / "norm", x)

    def attention(self, w: Weights, batch: PackedBatch, index: int, x: Array) -> Forward:
        rotary = self.rotaries[self.types[index]]
        q, k, v = self.project(w, batch, x)
        gate = None
        if self.gates_heads:  # W_Q gives each head its query, and then its gate
            q, gate = q[..., : self.head_size], ops.sigmoid(q[..., self.head_size :])
        if q.shape[-1] != self.head_size:
            raise ValueError(f"heads of {q.shape[-1]} numbers, for a head_dim of {self.head_size}")
        if self.normed:
            q, k = self.qk_norm(w / "q_norm", q), self.qk_norm(w / "k_norm", k)
        if self.is_interleaved:  # back to the order of transformers
            q, k = (np.concatenate([one[..., ::2], one[..., 1::2]], axis=-1) for one in (q, k))
        if is_rotated := index not in self.unrotated:
            q, k = map(rotary.at(batch), (q, k))
        spec = AttentionSpec(
            "self",
            index,
            Linear(w / "o_proj"),
            self.scale,
            causal=self.causal,
            window=self.window if self.types[index] == SLIDING else None,
            softcap=self.softcap,
            rotated=rotary.size if is_rotated else 0,
            gain=rotary.gain if is_rotated else 1,
            normed=self.normed,
            sinks=w["sinks"] if self.has_learned_sinks else None,
            gate=gate,
        )
        return (yield from attend(batch, spec, x, q, k, v))

    def qk_norm(self, w: Weights, x: Array) -> Array:
        """Normalise Q or K of [tokens, heads, d], head by head."""
        return self.norm(w, x)

    def project(self, w: Weights, batch: PackedBatch, x: Array) -> tuple[Array, Array, Array]:
        """Q, K and V, as [tokens, heads, d]."""
        q = split_heads(Linear(w / "q_proj")(x), self.sizes.heads)
        k, v = (split_heads(Linear(w / name)(x), self.key_heads) for name in ("k_proj", "v_proj"))
        return q, k, v

    def mlp(self, w: Weights, x: Array) -> Array:
        gate, up, down = (Linear(w / f"{name}_proj") for name in MLP)
        return feed_forward(x, up, self.activate, down, gate)

    def norm(self, w: Weights, x: Array) -> Array:
        return rms_norm(w, x, self.eps)


class Mistral(Llama):
    """Ministral is the same, with `layer_types` that leave some layers without the window."""

    defaults: ClassVar = {
        "sliding_window": 4096,
        "num_key_value_heads": 8,
        "max_position_embeddings": 131_072,
    }

    def read_layer_types(self, config: Config) -> list[str]:
        return layer_types(config, self.sizes.layers, lambda index: True)

    def read_biases(self, config: Config) -> tuple[str, ...]:
        return ()


class Qwen2(Llama):
    defaults: ClassVar = {"sliding_window": 4096, "max_position_embeddings": 32_768}

    def read_layer_types(self, config: Config) -> list[str]:
        """With `use_sliding_window`, the layers from `max_window_layers` on have a window."""
        first = config.count("max_window_layers", 28, least=0)
        slides = bool(config.get("use_sliding_window"))
        types = layer_types(config, self.sizes.layers, lambda index: slides and index >= first)
        if SLIDING in types and not slides:
            config.refuse("sliding layer_types without use_sliding_window")
        return types

    def read_biases(self, config: Config) -> tuple[str, ...]:
        return ("q", "k", "v")


class Qwen3(Qwen2):
    defaults: ClassVar = Qwen2.defaults | {"head_dim": 128}
    normed = True

    def read_biases(self, config: Config) -> tuple[str, ...]:
        return QKVO if config.get("attention_bias") else ()


class Qwen2Vl(Qwen2):
    """Its rotary embeddings have three axes, for images. On text they agree, as the usual ones."""

    defaults: ClassVar = Qwen2.defaults | {"rope_theta": 1e6, "rms_norm_eps": 1e-5}

    def __init__(self, config: Config) -> None:
        super().__init__(text_config(config))


class Qwen3Vl(Qwen3):
    defaults: ClassVar = Qwen3.defaults | {"rope_theta": 5e5, "max_position_embeddings": 128_000}

    def __init__(self, config: Config) -> None:
        super().__init__(text_config(config))


class SmolLM3(Llama):
    """Every fourth layer has no rotary embeddings (NoPE)."""

    defaults: ClassVar = {
        "num_key_value_heads": 4,
        "rope_theta": 2_000_000,
        "tie_word_embeddings": True,
        "max_position_embeddings": 32_768,
    }

    def __init__(self, config: Config) -> None:
        config.expect("use_sliding_window", False)
        super().__init__(config)
        layers, interval = range(self.sizes.layers), config.count("no_rope_layer_interval", 4)
        has_rope = config.get("no_rope_layers", [(index + 1) % interval for index in layers])
        if not isinstance(has_rope, list) or len(has_rope) < len(layers):
            config.refuse("no_rope_layers that isn't a list with an entry for each layer")
        self.unrotated = {index for index in layers if not has_rope[index]}


class Granite(Llama):
    """Four constants scale the embeddings, the scores, the sublayers' outputs and the logits."""

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        self.scale = config.number("attention_multiplier", 1)
        self.residual_scale = config.number("residual_multiplier", 1)
        self.embedding_scale = config.number("embedding_multiplier", 1)
        self.logits_divisor = config.number("logits_scaling", 1, above=0)

    def embed(self, w: Weights, batch: PackedBatch) -> Array:
        return self.embedded(w, batch) * self.embedding_scale

    def logits(self, w: Weights, hidden: Array) -> Array:
        return super().logits(w, hidden) / self.logits_divisor


class Ministral3(Mistral):
    """Mistral with YaRN, and queries that are scaled up at large positions."""

    defaults: ClassVar = {
        "num_key_value_heads": 8,
        "head_dim": 128,
        "rms_norm_eps": 1e-5,
        "max_position_embeddings": 262_144,
    }

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        rope = shared_rope(config)
        self.beta, self.trained = rope.number("llama_4_scaling_beta"), rope.count(ORIGINAL_LENGTH)

    def read_layer_types(self, config: Config) -> list[str]:
        return [SLIDING] * self.sizes.layers

    def project(self, w: Weights, batch: PackedBatch, x: Array) -> tuple[Array, Array, Array]:
        """Scale Q by 1 + β·ln(1 + ⌊position / trained length⌋), to keep attention sharp."""
        q, k, v = super().project(w, batch, x)
        q *= 1 + self.beta * np.log1p(batch.positions // self.trained)[:, None, None]
        return q, k, v


def inside_mistral3(config: Config) -> Llama:
    """The text model of Mistral Small 3 or Ministral 3, which also take images."""
    inner = text_config(config.with_defaults(tie_word_embeddings=True))
    inner.expect("model_type", "mistral", "ministral3")
    return Ministral3(inner) if inner.get("model_type") == "ministral3" else Mistral(inner)
