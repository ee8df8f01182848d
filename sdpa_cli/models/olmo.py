"""OLMo 2 and 3: Llama with a norm after each sublayer in place of before, and on all of Q and K."""

from typing import ClassVar

from sdpa_cli.checkpoint.config import Config
from sdpa_cli.checkpoint.weights import Weights
from sdpa_cli.models.attend import Forward
from sdpa_cli.models.batch import PackedBatch
from sdpa_cli.models.llama import QKVO, Llama
from sdpa_cli.models.positions import FULL, SLIDING, layer_types
from sdpa_cli.models.rotary import Rotary, full_head_rotary, layer_rope
from sdpa_cli.types import Array


class Olmo2(Llama):
    defaults: ClassVar = {"rms_norm_eps": 1e-5}
    normed = True

    def read_biases(self, config: Config) -> tuple[str, ...]:
        return QKVO if config.get("attention_bias") else ()

    def qk_norm(self, w: Weights, x: Array) -> Array:
        return self.norm(w, x.reshape(len(x), -1)).reshape(x.shape)

    def block(self, w: Weights, batch: PackedBatch, index: int, x: Array) -> Forward:
        layer = w / f"layers.{index}"
        attn_out = yield from self.attention(layer / "self_attn", batch, index, x)
        x = batch.drop_unread(x + self.norm(layer / "post_attention_layernorm", attn_out))
        mlp_out = self.norm(layer / "post_feedforward_layernorm", self.mlp(layer / "mlp", x))
        x += batch.hook("mlp_out", index, mlp_out)
        return x


class Olmo3(Olmo2):
    """Three layers of four have a sliding window, and only the others scale their RoPE."""

    defaults: ClassVar = Olmo2.defaults | {"sliding_window": 4096}

    def read_layer_types(self, config: Config) -> list[str]:
        return layer_types(config, self.sizes.layers, lambda index: index % 4 < 3)

    def read_rotaries(self, config: Config) -> dict[str, Rotary]:
        base = config.get("rope_theta", 500_000)
        ropes = {kind: layer_rope(config, kind, base, kind == FULL) for kind in (FULL, SLIDING)}
        return {kind: full_head_rotary(config, ropes[kind], self.head_size) for kind in ropes}
