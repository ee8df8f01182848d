"""Marian, the OPUS translators: BART's layers, with sinusoidal position encodings."""

import numpy as np

from sdpa_cli.checkpoint.config import Config
from sdpa_cli.checkpoint.weights import Weights
from sdpa_cli.models.bart import Bart
from sdpa_cli.models.batch import PackedBatch
from sdpa_cli.types import Array, Ints


class Marian(Bart):
    position_scheme = "sinusoidal"
    takes_pairs = False

    def __init__(self, config: Config) -> None:
        config.expect("share_encoder_decoder_embeddings", True)
        super().__init__(config)

    def embed(self, w: Weights, batch: PackedBatch) -> Array:
        stack = w / batch.stack
        x = self.token_embeddings(w, batch.ids) * self.gain
        if "embed_positions.weight" in stack:  # older files store the sinusoids
            return x + stack.rows("embed_positions", batch.positions)
        return x + _sinusoids(batch.positions, self.sizes.width)


def _sinusoids(positions: Ints, width: int) -> Array:
    """[positions, width]: the sines in the first half, and the cosines in the second."""
    angles = np.outer(positions, 10_000 ** (-np.arange(0, width, 2) / width))
    return np.hstack([np.sin(angles), np.cos(angles[:, : width // 2])], dtype=np.float32)
