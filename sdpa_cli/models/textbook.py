"""The formula with no training: one layer, one head, and Q = K = V = the embeddings."""

import zlib
from functools import lru_cache

import numpy as np

from sdpa_cli.checkpoint.weights import Weights
from sdpa_cli.errors import Notice
from sdpa_cli.models.attend import Forward, attend
from sdpa_cli.models.batch import PackedBatch
from sdpa_cli.models.network import Network, Sizes
from sdpa_cli.text.tokenizer import Tokenizer
from sdpa_cli.text.tokenizer_config import TokenizerConfig
from sdpa_cli.text.words import find_words
from sdpa_cli.types import Array, AttentionSpec, Ints, Part, Tokens

WIDTH = 4  # short enough to multiply by hand, and the scale 1/√4 is exactly ½
LEVELS = 21  # each dimension of a word is one of −1.0, −0.9 … 1.0


class Textbook(Network):
    sizes = Sizes("encoder", layers=1, heads=1, width=WIDTH, positions=4096)

    def __init__(self, has_positions: bool = True) -> None:
        self.position_scheme = "textbook" if has_positions else "none"

    def token_embeddings(self, w: Weights, ids: Ints) -> Array:
        """A word's id encodes its vector: one base-21 digit for each dimension."""
        digits = ids[:, None] // LEVELS ** np.arange(WIDTH) % LEVELS
        return np.array((digits - LEVELS // 2) / 10, np.float32)

    def embed(self, w: Weights, batch: PackedBatch) -> Array:
        if self.position_scheme == "none":
            return self.token_embeddings(w, batch.ids)
        angles = batch.positions[:, None] / 10_000 ** (np.arange(0, WIDTH, 2) / WIDTH)
        sinusoids = np.stack([np.sin(angles), np.cos(angles)], axis=-1).reshape(-1, WIDTH)
        # Rounded, so that the numbers on the screen are exactly those used.
        return np.array((self.token_embeddings(w, batch.ids) + sinusoids).round(1), np.float32)

    def block(self, w: Weights, batch: PackedBatch, index: int, x: Array) -> Forward:
        head = x[:, None]
        spec = AttentionSpec("self", index, _Identity())
        return (yield from attend(batch, spec, x, head, head, head))


class _Identity:
    """The textbook model's W_O."""

    def __call__(self, x: Array) -> Array:
        return x

    def matrix(self) -> Array:
        return np.eye(WIDTH, dtype=np.float32)


class WholeWords(Tokenizer):
    """One token per word, with no vocabulary: words that share letters get similar vectors."""

    def __init__(self) -> None:
        self.config, self.roles, self.unknown = TokenizerConfig("", {}, {}), {}, None

    def ambiguity_warnings(self, text: str, template: bool = True) -> list[Notice]:
        return []

    def encode(self, text: str, pair: str | None = None, template: bool = True) -> Tokens:
        spans = [span for span in find_words(text) if text[span[0]].isprintable()]
        ids = [_word_id(text[start:end]) for start, end in spans]
        parts: list[Part] = ["text"] * len(ids)
        return Tokens(ids, [0] * len(ids), parts, list(spans), [""] * len(ids))

    def ordinary_ids(self) -> list[int]:
        return list(range(LEVELS**WIDTH))


@lru_cache(maxsize=4096)
def _word_id(word: str) -> int:
    marked = f"<{word.casefold()}>"
    grams = [marked[start : start + 3] for start in range(len(marked) - 2)]
    hashes = b"".join(zlib.crc32(gram.encode()).to_bytes(WIDTH) for gram in grams)
    vectors = np.frombuffer(hashes, np.uint8).reshape(-1, WIDTH) / 127.5 - 1
    vector = np.clip(vectors.sum(axis=0) / np.sqrt(len(grams)), -1, 1)
    return int((np.rint(vector * 10) + LEVELS // 2) @ LEVELS ** np.arange(WIDTH))
