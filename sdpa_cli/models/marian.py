"""Marian, the OPUS translators: BART's layers, with fixed waves to mark positions."""

import numpy as np

from sdpa_cli.checkpoint.config import Config
from sdpa_cli.checkpoint.weights import Weights
from sdpa_cli.models.bart import Bart
from sdpa_cli.models.pack import PackedBatch
from sdpa_cli.types import Array, Ints


class Marian(Bart):
    position_scheme = "sinusoids"
    takes_pairs = False

    def __init__(self, config: Config) -> None:
        config.expect("share_encoder_decoder_embeddings", True)
        super().__init__(config)

    def embed(self, w: Weights, pack: PackedBatch) -> Array:
        stack = w / self.kinds(pack)[0]
        x = self.look_up(w, pack.ids) * self.gain
        if "embed_positions.weight" in stack:  # older files store the waves
            return x + stack.rows("embed_positions", pack.positions)
        return x + _sinusoids(pack.positions, self.sizes.width)


def _sinusoids(positions: Ints, width: int) -> Array:
    """[positions, width]: the sines in the first half, and the cosines in the second."""
    angles = np.outer(positions, 10_000 ** (-np.arange(0, width, 2) / width))
    return np.hstack([np.sin(angles), np.cos(angles[:, : width // 2])], dtype=np.float32)
