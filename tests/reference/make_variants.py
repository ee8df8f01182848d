"""Remake tests/tiny/variants.npz: head 1 of each variant's last layer, as transformers has it.

python -m tests.reference.make_variants
"""

import tempfile
from pathlib import Path

import numpy as np

from tests.internals import load, passage_of
from tests.reference import peer
from tests.reference.recipes import TEXT
from tests.reference.variants import VARIANTS
from tests.support import TINY, altered


def last_head(base, settings):
    passage = passage_of(load(TINY / base), TEXT)
    with tempfile.TemporaryDirectory() as scratch:
        model = peer.load(altered(base, Path(scratch), **settings))
        return peer.attentions(model, passage)["self"][-1, 1]


if __name__ == "__main__":
    heads = {name: last_head(*variant) for name, variant in VARIANTS.items()}
    np.savez_compressed(TINY / "variants.npz", **heads)
