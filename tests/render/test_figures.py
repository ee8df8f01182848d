"""Figures: their layout, colours, size, file formats and fonts."""

import io
import itertools
import math
import xml.etree.ElementTree as ElementTree

import numpy as np
import pytest
from matplotlib import colormaps
from PIL import Image

import sdpa_cli
from sdpa_cli.render import figure
from sdpa_cli.render.figure import fonts
from tests.figures import Figure
from tests.support import BERT, FOX, GPT2, HOSTILE, T5, THOMAS, lacking, refused, sdpa

STYLES = ["heatmap", "arcs", "text", "links"]


def numbered_words(count):
    return " ".join(f"w{n}" for n in range(count))


def pixels(png):
    return np.array(Image.open(io.BytesIO(png)).convert("RGB"))


def corners(label):
    along = np.array([math.cos(math.radians(label.angle)), -math.sin(math.radians(label.angle))])
    up = np.array([along[1], -along[0]]) * label.size
    return np.array(
        [label.origin() + a * label.length * along + u * up for a in (0, 1) for u in (-0.2, 0.76)]
    )


def overlap(one, other):
    """Two rectangles are apart if the direction of some edge separates them."""
    edges = (box[n] - box[0] for box in (one, other) for n in (1, 2))
    return all(
        (one @ e).max() > (other @ e).min() and (other @ e).max() > (one @ e).min() for e in edges
    )


def assert_legible(result):
    """No label is clipped or overlaps another. The scene has their sizes; an SVG doesn't."""
    scene = figure.lay_out(result.document("figure"), result.render_options)
    labels = [label for label in scene.labels() if label.text.strip()]
    boxes = np.array([corners(label) for label in labels])
    assert boxes.min() >= 0 and (boxes.max(axis=(0, 1)) <= (scene.width, scene.height)).all()
    low, high = boxes.min(axis=1), boxes.max(axis=1)
    near = np.triu(((low[:, None] < high) & (low < high[:, None])).all(axis=2), 1)
    assert [
        (labels[a].text, labels[b].text)
        for a, b in np.argwhere(near)
        if overlap(boxes[a], boxes[b])
    ] == []


@pytest.mark.parametrize("style", STYLES)
@pytest.mark.parametrize("count", [1, 5, 13, 30, 60, 120, 512, 700])
def test_no_label_is_clipped_or_overlaps(style, count):
    words = itertools.cycle(["internationalisation", "a", "WWW", ",", "jumpy", "I"])
    text = " ".join(itertools.islice(words, count))
    assert_legible(sdpa_cli.load("textbook").attention(text, style=style))


@pytest.mark.parametrize("style", STYLES)
@pytest.mark.parametrize(
    ("model", "options"),
    [
        (BERT, {"each": "head", "pair": "who?"}),
        (BERT, {"each": "layer", "special": "keep", "level": "token"}),
        (BERT, {"focus": "he"}),
        (BERT, {"focus": "he", "each": "head"}),
        (GPT2, {"generate": 4, "each": "head", "level": "token"}),
        (T5, {"target": "a fox"}),
        (T5, {"target": THOMAS + " again and again"}),
    ],
)
def test_every_kind_of_map_is_legible(style, model, options):
    result = sdpa_cli.load(model).attention(THOMAS, style=style, top=2, dpi=50, **options)
    assert_legible(result)
    picture = pixels(result.encode("png").content)
    assert (picture[[0, -1]] == 255).all() and (picture[:, [0, -1]] == 255).all()


@pytest.mark.parametrize("model", [BERT, GPT2])
def test_the_figures_of_the_other_commands_are_legible(model, tmp_path):
    (tmp_path / "links.csv").write_text(f"text,from,to,relation\n{FOX},a,fox,determiner\n", "utf-8")
    loaded = sdpa_cli.load(model)
    results = [
        loaded.find(THOMAS, "he"),
        loaded.find(THOMAS, "he", "so"),
        loaded.heads(),
        loaded.heads(sort="distance"),
        loaded.probe(tmp_path / "links.csv"),
        loaded.explain(FOX),
    ]
    for result in results:
        assert_legible(result)


def test_each_cell_has_the_number_and_the_colour_of_its_weight(tmp_path):
    weights = np.array([[0.9, 0, 0.1], [0.2, 0.8, 0], [0.6, 0.08, 0.32]])
    np.save(tmp_path / "a.npy", weights)
    drawn = Figure("render", tmp_path / "a.npy", "--cmap", "magma", "--vmax", 0.8)
    (grid,) = drawn.grids()
    np.testing.assert_array_equal(drawn.numbers_in(grid), weights)
    expected = colormaps["magma"](np.minimum(weights / 0.8, 1))[..., :3] * 255
    np.testing.assert_allclose([[cell.colour for cell in row] for row in grid], expected, atol=3)
    assert drawn.darkness_of(grid).argmin() == 0  # which also compares the PNG with the SVG


@pytest.mark.parametrize(("theme", "sign"), [("light", 1), ("dark", -1)])
def test_a_larger_weight_always_stands_out_more_from_the_background(theme, sign, tmp_path):
    np.save(tmp_path / "a.npy", np.linspace(0, 1, 25).reshape(5, 5))
    drawn = Figure("render", tmp_path / "a.npy", "--theme", theme, "--dpi", 200)
    (grid,) = drawn.grids()
    assert (sign * np.diff(drawn.darkness_of(grid).ravel()) > 0).all()


def test_masked_cells_are_hatched():
    drawn = Figure("show", "a b c", "-m", GPT2, "--cmap", "viridis")
    rows = {}
    for cell in drawn.rectangles:
        if round(cell.width) == round(cell.height) == 39:
            rows.setdefault(cell.top, []).append(cell)
    assert [len(rows[top]) for top in sorted(rows)] == [1, 2, 3]
    (first,) = rows[min(rows)]
    x, y = (round(edge * drawn.zoom) for edge in (first.right + 10, first.top + 10))
    assert len(np.unique(drawn.pixels[y : y + 10, x : x + 10].reshape(-1, 3), axis=0)) == 2


def test_a_huge_figure_gets_a_lower_resolution_unless_one_is_chosen():
    show = "show", numbered_words(1900), "-m", "textbook", "--style", "arcs", "-f", "png"
    run = sdpa(*show, "--each", "head")
    picture = Image.open(io.BytesIO(run.raw))
    assert 60e6 < picture.width * picture.height <= 64e6
    assert f"drawn at {round(picture.info['dpi'][0])} dpi" in run.err
    assert "dpi" not in sdpa(*show, "--each", "head", "--dpi", 30).err
    assert "Lower --dpi" in refused(*show, "--dpi", 1200)


@pytest.mark.parametrize("name", ["png", "svg", "pdf", "npz", "html"])
def test_the_same_input_gives_the_same_bytes(name):
    options = "show", FOX, "-m", GPT2, "-f", name
    assert sdpa(*options, SOURCE_DATE_EPOCH=1).raw == sdpa(*options, SOURCE_DATE_EPOCH=9**9).raw


@pytest.mark.parametrize("style", ["heatmap", "arcs"])
def test_svg_and_pdf_hold_no_bitmap_and_text_is_not_parsed_as_math(style):
    title = "$$ \x1b --> $5 and $6"
    options = "show", f"{HOSTILE} <b> --", "-m", GPT2, "--style", style, "--title", title
    svg = sdpa(*options, "-f", "svg").raw
    assert not [tag for tag in ElementTree.fromstring(svg).iter() if tag.tag.endswith("image")]
    assert b"$5 and $6" in svg
    pdf = sdpa(*options, "-f", "pdf").raw
    assert b"/Subtype /Image" not in pdf and b"/Type3" not in pdf


def test_the_svg_looks_like_the_png(visit, tmp_path):
    for name in ("svg", "png"):
        sdpa("show", THOMAS, "-m", BERT, "--dpi", 96, "-o", tmp_path / f"a.{name}")
    expected = Image.open(tmp_path / "a.png").convert("L")
    drawn = Image.open(io.BytesIO(visit(tmp_path / "a.svg").screenshot())).convert("L")
    one, other = (
        np.array(i.crop((0, 0, *expected.size)).reduce(6), int) for i in (expected, drawn)
    )
    assert np.abs(one - other).mean() < 3


@pytest.fixture
def no_fonts(monkeypatch):
    def clear_caches():
        for function in vars(fonts).values():
            getattr(function, "cache_clear", list)()

    monkeypatch.setattr(fonts, "_installed_files", list)
    clear_caches()
    yield
    clear_caches()


def test_with_no_font_there_are_placeholders_and_one_warning(no_fonts):
    content, notices = sdpa_cli.load("textbook").attention("猫 สวัสดี 🦊 القطة").encode("svg")
    svg, warnings = content.decode(), [notice.text for notice in notices]
    assert all(text in svg for text in ("‹Han U+732B›", "‹Thai U+0E2A…›", "‹fox face›", "القطة"))
    (warning,) = warnings
    assert all(
        package in warning for package in ("fonts-noto-cjk", "fonts-noto-core", "fonts-symbola")
    )


def test_other_scripts_use_installed_fonts():
    text = "猫 สวัสดี नमस्ते القطة"
    if fonts.missing_font_warning([text]):
        lacking("fonts-noto-cjk and fonts-noto-core aren't installed")
    for name in ("png", "pdf", "svg"):
        run = sdpa("show", text, "-m", GPT2, "--bos", "-f", name)
        assert run.err == ""
    assert "NotoSansThai" in run.out and "LastResort" not in run.out
