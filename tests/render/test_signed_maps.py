"""Maps with negative numbers."""

import numpy as np
import pytest

from sdpa_cli.api import reopen
from tests.figures import Figure
from tests.support import SCHEMA, refused, sdpa

NUMBERS = np.array([[0.5, -2.0, 0.0], [1.5, 0.2, -0.4], [-0.7, 0.1, 0.3]])


@pytest.fixture
def opened(tmp_path):
    def result(array, labels=None, **options):
        np.save(tmp_path / "a.npy", array)
        return reopen(tmp_path / "a.npy", labels=labels, **options)[0]

    return result


@pytest.mark.parametrize("style", ["heatmap", "arcs", "text", "links"])
def test_every_style_writes_the_signs(style, opened):
    result = opened(NUMBERS, "a b c", style=style)
    for name in ("table", "svg"):
        written = result.encode(name).content.decode()
        assert all(number in written for number in ("−2.0", "+1.5", "−0.7"))
    assert (b"<td" if style == "heatmap" else b"<img") in result.encode("html").content


def test_the_scale_is_centred_on_zero(tmp_path):
    np.save(tmp_path / "a.npy", NUMBERS)
    figure = Figure("render", tmp_path / "a.npy")
    (grid,) = figure.grids()
    positive, negative, zero = grid[0]
    assert {"−2", "+2"} <= set(figure.words) and min(zero.colour) > 240
    assert (np.argmax(negative.colour), np.argmax(positive.colour)) == (0, 2)  # red, and blue


def test_cells_without_numbers_show_their_sign_without_colour(opened, tmp_path):
    array = np.ones((40, 40))
    array[3, :7] = -1
    result = opened(array)
    shapes = Figure("render", tmp_path / "a.npy").rectangles
    assert len([s for s in shapes if 5 < s.width < 8 and s.height < 2]) == 7
    assert "▼" * 7 in result.encode("table").content.decode()
    assert result.encode("html").content.decode().count(">−<") == 7


@pytest.mark.parametrize(("factor", "written"), [(1e-6, "−2e-6"), (1e3, "−2000"), (1e7, "−2e7")])
def test_tiny_and_huge_numbers_are_written(factor, written, opened):
    assert f" {written} " in opened(NUMBERS * factor).encode("table").content.decode()


def test_a_signed_array_comes_from_any_file_and_opens_again(tmp_path):
    np.savez(tmp_path / "a.npz", NUMBERS)
    np.savez(tmp_path / "b.npz", attention=NUMBERS, ids=[1, 2, 3])
    np.savetxt(tmp_path / "a.txt", NUMBERS)
    (tmp_path / "a.csv").write_text(",x,y,z\na,0.5,-2,0\nb,1.5,0.2,-0.4\nc,-0.7,0.1,0.3\n")
    for name in ("a.npz", "b.npz", "a.txt", "a.csv"):
        run = sdpa("render", tmp_path / name, "--json")
        SCHEMA.validate(run.json)
        np.testing.assert_array_equal(run.weights, NUMBERS)
    assert (run.json["queries"], run.json["keys"]) == (list("abc"), list("xyz"))
    for name in ("saved.json", "saved.npz"):
        sdpa("render", tmp_path / "a.csv", "-o", tmp_path / name)
        assert sdpa("render", tmp_path / name).out == sdpa("render", tmp_path / "a.csv").out
    np.savez(tmp_path / "c.npz", q=NUMBERS, k=NUMBERS)
    assert "2 arrays: q, k" in refused("render", tmp_path / "c.npz")
    assert "signed" in refused("render", tmp_path / "a.npz", "--view", "rollout")


def test_minus_infinity_is_masked(opened):
    record = opened(np.where(np.tri(3), NUMBERS, -np.inf)).to_dict()
    assert record["maps"][0]["masked"] == [[0, 1, 1], [0, 0, 1], [0, 0, 0]]


def test_many_signed_maps_share_a_scale_and_have_names(opened):
    page = opened(np.stack([NUMBERS, NUMBERS / 4]), each="head").encode("html").content.decode()
    assert page.count('class="colour-bar"') == 1 and "layer 0, head 1" in page
