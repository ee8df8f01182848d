"""ModernBERT: an encoder with rotary positions, where two layers in three see only a window."""

import numpy as np

from sdpa_cli.checkpoint.config import Config
from sdpa_cli.checkpoint.weights import Weights
from sdpa_cli.models.attend import Forward, Pack, attend
from sdpa_cli.models.layers import Linear, layer_norm, split_heads
from sdpa_cli.models.network import Network, Shape, activation, usual_sizes
from sdpa_cli.models.positions import FULL, SLIDING, Rotary, layer_types
from sdpa_cli.records import Site


class ModernBert(Network):
    table = "embeddings.tok_embeddings"
    takes_pairs = True

    def __init__(self, config: Config) -> None:
        config.expect("is_causal", False)
        self.shape = Shape("encoder", *usual_sizes(config))
        self.head_size = self.shape.width // self.shape.heads
        self.eps = config.number("norm_eps", 1e-5)
        self.activate = activation(config, config.get("hidden_activation", "gelu"))
        period = config.count("global_attn_every_n_layers", 3)
        self.types = layer_types(config, self.shape.layers, lambda index: index % period > 0)
        self.reach = {FULL: None, SLIDING: config.count("local_attention", 128) // 2}
        far = config.get("global_rope_theta", 160_000)
        near = config.with_defaults(local_rope_theta=10_000).get("local_rope_theta", far)
        scaling = config.get("rope_scaling")
        self.rotaries = {
            kind: Rotary(config, self.head_size, kind, rope_theta=base, rope_scaling=scaling)
            for kind, base in ((FULL, far), (SLIDING, near))
        }

    def forward(self, w: Weights, pack: Pack) -> Forward:
        x = layer_norm(w / "embeddings.norm", self.embed(w, pack.ids), self.eps)
        rotate = {kind: rotary.at(pack.positions) for kind, rotary in self.rotaries.items()}
        for index in range(self.shape.layers):
            block, kind = w / f"layers.{index}", self.types[index]
            # The first layer has no norm of its own: the embeddings have just had one.
            normed = layer_norm(block / "attn_norm", x, self.eps) if index else x
            qkv = split_heads(Linear(block / "attn.Wqkv")(normed), 3 * self.shape.heads)
            q, k, v = np.split(qkv, 3, axis=1)
            out, turn = Linear(block / "attn.Wo"), rotate[kind]
            site = Site("self", index, out.matrix, reach=self.reach[kind], rotated=self.head_size)
            x = x + out((yield from attend(pack, site, normed, turn(q), turn(k), v)))

            wide = Linear(block / "mlp.Wi")(layer_norm(block / "mlp_norm", x, self.eps))
            gate, gated = np.split(wide, 2, axis=1)
            x += Linear(block / "mlp.Wo")(self.activate(gate) * gated)
        return layer_norm(w / "final_norm", x, self.eps)
