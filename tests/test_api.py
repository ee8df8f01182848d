import numpy as np
import pytest

import sdpa_cli
from tests.support import BERT, FOX, sdpa


def test_exports():
    assert sorted(sdpa_cli.__all__) == ["SdpaError", "load", "scaled_dot_product_attention"]
    assert all(callable(getattr(sdpa_cli, name)) for name in sdpa_cli.__all__)
    assert not hasattr(sdpa_cli, "no_such_name")


def test_gives_what_show_prints(tmp_path):
    result = sdpa_cli.load(BERT).attention(FOX, layer=-1, head=[0, 2], top=2)
    show = "show", FOX, "-m", BERT, "-l", -1, "-H", "0,2", "--top", 2
    assert result.to_dict() == sdpa(*show, "--json").json
    assert (result.queries, result.weights.shape, result.weights.dtype) == (
        FOX.split(),
        (4, 5),
        np.float32,
    )
    assert "attends most to" in repr(result)
    for name in ("png", "html", "npz"):
        result.save(tmp_path / f"a.{name}", theme="dark")
        assert (tmp_path / f"a.{name}").read_bytes() == sdpa(
            *show, "--theme", "dark", "-f", name
        ).raw


def test_takes_one_text_and_numpy_indices():
    model = sdpa_cli.load(BERT)
    assert model.attention(FOX, layer=np.int64(1), head=np.arange(2)).maps[0].heads == [0, 1]
    with pytest.raises(sdpa_cli.SdpaError, match="one string"):
        model.attention([FOX, FOX])


def test_each_stacks_the_maps():
    assert sdpa_cli.load(BERT).attention(FOX, each="head").weights.shape == (8, 4, 5)


@pytest.mark.parametrize(
    "options",
    [
        {"layer": 9},
        {"level": "words"},
        {"each": "all"},
        {"layr": 1},
        {"head": []},
        {"pair": 3},
        {"focus": 1},
    ],
)
def test_mistakes_raise_the_one_error(options):
    with pytest.raises(sdpa_cli.SdpaError):
        sdpa_cli.load(BERT).attention(FOX, **options)
