"""DeBERTa-v2 and v3: BERT's layers, with disentangled attention (He et al. 2021).

Each relative position has a learned embedding, which is projected to a key and a query.
"""

import math
from dataclasses import replace

import numpy as np

from sdpa_cli.checkpoint.config import Config
from sdpa_cli.checkpoint.weights import Weights
from sdpa_cli.models.attend import Forward
from sdpa_cli.models.batch import PackedBatch
from sdpa_cli.models.bert import Bert
from sdpa_cli.models.layers import Linear, layer_norm, split_heads
from sdpa_cli.models.network import activation_or_tanh
from sdpa_cli.types import Array, AttentionSpec, Ints
from sdpa_cli.types.activations import RelativeEmbeddings


class Deberta(Bert):
    qkv = ("attention.self.query_proj", "attention.self.key_proj", "attention.self.value_proj")

    def __init__(self, config: Config) -> None:
        super().__init__(config.with_defaults(layer_norm_eps=1e-7))
        self.embedding_width = config.count("embedding_size", self.sizes.width)
        self.has_segments = config.count("type_vocab_size", 0, least=0) > 0
        self.is_relative = bool(config.get("relative_attention"))
        self.terms = _read_names(config, "pos_att_type", "c2p", "p2c")
        self.shares_projections = bool(config.get("share_att_key"))
        self.norms_distances = bool(_read_names(config, "norm_rel_ebd", "layer_norm"))
        if not config.get("position_biased_input", True):
            self.position_scheme = "bias"
            if not (self.is_relative and self.terms):
                config.refuse("no positions (neither position_biased_input nor relative_attention)")

        self.max_distance = config.count("max_relative_positions", -1, least=-1)
        if self.max_distance < 1:
            self.max_distance = self.sizes.positions
        self.buckets = max(config.count("position_buckets", -1, least=-1), 0)
        if self.buckets and not 0 < self.buckets // 2 < self.max_distance - 1:
            config.refuse(
                f"{self.buckets} position_buckets for distances up to {self.max_distance}"
            )

        self.kernel = config.count("conv_kernel_size", 0, least=0, most=255)
        if self.kernel:
            if self.kernel % 2 == 0:
                config.refuse(f"an even conv_kernel_size ({self.kernel})")
            self.margin = self.kernel // 2
            self.groups = config.count("conv_groups", 1, most=self.sizes.width)
            self.conv_activation = activation_or_tanh(config, config.get("conv_act", "tanh"))

    def embed(self, w: Weights, batch: PackedBatch) -> Array:
        x = self.embedded(w, batch)
        if self.position_scheme == "learned":  # files have this table even if it is unused
            x += w.rows("embeddings.position_embeddings", batch.positions)
        if self.has_segments:
            x += w.rows("embeddings.token_type_embeddings", batch.segments)
        if self.embedding_width != self.sizes.width:
            x = Linear(w / "embeddings.embed_proj")(x)
        return layer_norm(w / "embeddings.LayerNorm", x, self.eps)

    def block(self, w: Weights, batch: PackedBatch, index: int, x: Array) -> Forward:
        after = yield from super().block(w, batch, index, x)
        if index > 0 or not self.kernel:
            return after
        after += self.conv_activation(self._convolve(w / "encoder.conv.conv", batch, x))
        return layer_norm(w / "encoder.conv.LayerNorm", after, self.eps)

    def spec(self, w: Weights, batch: PackedBatch, index: int) -> AttentionSpec:
        """A score is the sum of up to three dot products, and the scale allows for that."""
        scale = 1 / math.sqrt((1 + len(self.terms)) * (self.sizes.width // self.sizes.heads))
        spec = replace(super().spec(w, batch, index), scale=scale)
        if not (self.is_relative and self.terms):
            return spec
        max_length = max(batch.full_lengths)
        # A short text uses few of the table's rows, and only those are projected.
        used, rows = np.unique(
            self._buckets(np.arange(1 - max_length, max_length)), return_inverse=True
        )
        vectors = w.rows("encoder.rel_embeddings", used)
        if self.norms_distances:
            vectors = layer_norm(w / "encoder.LayerNorm", vectors, self.eps)

        def project(name: str) -> Array:
            name = name if self.shares_projections else f"pos_{name}"
            linear = Linear(self.layer(w, index) / f"attention.self.{name}")
            return split_heads(linear(vectors) * scale, self.sizes.heads).swapaxes(0, 1)

        keys = project("key_proj") if "c2p" in self.terms else None
        queries = project("query_proj") if "p2c" in self.terms else None
        return replace(spec, relative=RelativeEmbeddings(rows, keys, queries))

    def _buckets(self, distances: Ints) -> Ints:
        """The table's row for each distance: one each when near, then on a logarithmic scale."""
        if self.buckets:
            near, size = self.buckets // 2, np.abs(distances)
            growth = np.log(np.maximum(size, near) / near) / np.log((self.max_distance - 1) / near)
            far = near + np.ceil(growth * (near - 1)).astype(int)
            distances = np.where(size <= near, distances, np.sign(distances) * far)
        middle = self.buckets or self.max_distance
        return np.clip(middle + distances, 0, 2 * middle - 1)

    def _convolve(self, w: Weights, batch: PackedBatch, x: Array) -> Array:
        """A grouped 1-D convolution along each text, padded with zeros."""
        windows = []
        for text in np.split(x, np.cumsum(batch.lengths)[:-1]):
            before, after = batch.chunk.margins if batch.chunk else (text[:0], text[:0])
            zeros = (self.margin - len(before), self.margin - len(after)), (0, 0)
            padded = np.pad(np.concatenate([before, text, after]), zeros)
            windows.append(padded[np.arange(len(text))[:, None] + np.arange(self.kernel)].mT)
        around = batch.drop_unread(np.concatenate(windows))  # [tokens, width, kernel]
        inputs = around.reshape(len(around), self.groups, -1).swapaxes(0, 1)
        filters = w["weight"].reshape(self.groups, -1, inputs.shape[-1])
        mixed: Array = (inputs @ filters.mT).swapaxes(0, 1).reshape(len(around), -1)
        return mixed + w["bias"]


def _read_names(config: Config, key: str, *known: str) -> set[str]:
    """Read a setting that is written as "a|b", or as a list."""
    given = config.get(key, [])
    if not isinstance(given, list):
        given = [name.strip() for name in str(given).lower().split("|")]
    names = set(map(str, given)) - {"none", ""}
    for name in sorted(names.difference(known)):
        config.refuse(f"{name} in {key}")
    return names
