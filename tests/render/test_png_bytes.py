"""A PNG's bytes don't depend on where the compressor lies in memory."""

import numpy as np
from isal import isal_zlib
from PIL import Image

from sdpa_cli.render.figure import png
from tests.support import BERT, THOMAS, sdpa


def test_the_same_pixels_give_the_same_bytes(tmp_path, monkeypatch):
    """ISA-L's levels 1 and 2 give other bytes at about one address in a thousand."""
    options = "--pair who? --each layer --focus he --view contribution".split()
    sdpa("show", THOMAS, "-m", BERT, *options, "-o", tmp_path / "a.png")
    with Image.open(tmp_path / "a.png") as image:
        pixels = np.array(image).view(np.uint32)[..., 0]
    create, spacers = isal_zlib.compressobj, []

    def at_a_new_address(level):
        spacers.append(create(level))  # takes the place of the last one
        return create(level)

    monkeypatch.setattr(isal_zlib, "compressobj", at_a_new_address)
    assert len({png._png_file(pixels, 100) for _ in range(4000)}) == 1
