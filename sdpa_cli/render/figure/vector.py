"""Encode a scene as SVG or PDF with matplotlib. Cells are shapes, never an embedded bitmap."""

import io
import logging
from collections.abc import Iterator
from functools import cache
from typing import Any

import matplotlib
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties, fontManager
from matplotlib.patches import PathPatch
from matplotlib.path import Path
from matplotlib.text import Text
from matplotlib.transforms import Affine2D

from sdpa_cli.render.colours import Colour, as_hex, text_colour
from sdpa_cli.render.figure import fonts
from sdpa_cli.render.figure.scene import BLANK, HATCH_SPACING, Box, Cells, Label, Scene, Shape
from sdpa_cli.types import Array

_SETTINGS: Any = {
    "text.parse_math": False,  # "$5 and $6" isn't a formula
    "text.hinting": "none",
    "svg.hashsalt": "sdpa",  # the same input gives the same bytes
    "pdf.fonttype": 42,  # many publishers refuse Type 3
    "path.snap": False,
}
_NO_DATE = {"svg": {"Date": None}, "pdf": {"CreationDate": None}}
_CORNERS = [Path.MOVETO, Path.LINETO, Path.LINETO, Path.LINETO, Path.CLOSEPOLY]


def encode(scene: Scene, background: Colour, name: str) -> bytes:
    logging.getLogger("fontTools").setLevel(logging.ERROR)
    buffer = io.BytesIO()
    with matplotlib.rc_context():
        matplotlib.rcdefaults()  # ignore the user's matplotlibrc
        matplotlib.rcParams.update(_SETTINGS)
        files = (fonts.files_for(label.text, label.bold) for label in scene.labels())
        if not all(file.lower().endswith(".ttf") for group in files for file in group):
            matplotlib.rcParams["pdf.fonttype"] = 3  # Type 42 is valid only for TrueType outlines
        figure = Figure((scene.width / 72, scene.height / 72), dpi=72, facecolor=as_hex(background))
        flip = Affine2D().scale(1, -1).translate(0, scene.height)
        for shape in scene.shapes:
            for artist in _artists(shape):
                artist.set_transform(flip)
                figure.add_artist(artist)
        figure.savefig(buffer, format=name, metadata=_NO_DATE[name])
    return buffer.getvalue()


def draw_into(ax: Axes, scene: Scene, background: Colour) -> None:
    """Fill a user's Axes with the scene, in data units of one point."""
    ax.set(xlim=(0, scene.width), ylim=(scene.height, 0), aspect="equal")
    ax.set_axis_off()
    shapes = Box(0, 0, scene.width, scene.height, background), *scene.shapes
    ax.add_artist(_Scaled([artist for shape in shapes for artist in _artists(shape)], ax))


class _Scaled(Artist):
    """Draws artists with their text and lines scaled to the current size of an Axes."""

    def __init__(self, artists: list[Any], ax: Axes) -> None:
        super().__init__()
        self._ax = ax
        self._sizes = {
            one: one.get_fontsize() if isinstance(one, Text) else one.get_linewidth()
            for one in artists
        }
        for artist in artists:
            artist.set(figure=ax.figure, transform=ax.transData, clip_box=ax.bbox)

    def draw(self, renderer: Any) -> None:
        scale = self._ax.transData.get_matrix()[0, 0] / renderer.points_to_pixels(1)
        for artist, size in self._sizes.items():
            if isinstance(artist, Text):
                artist.set(fontsize=size * scale, parse_math=False, usetex=False)
            else:
                artist.set_linewidth(size * scale)
        with matplotlib.rc_context({"text.hinting": "none"}):  # as the text was measured
            for artist in self._sizes:
                artist.draw(renderer)


def _artists(shape: Shape) -> Iterator[Artist]:
    if isinstance(shape, Label):
        yield _text(shape)
    elif isinstance(shape, Cells):
        yield from _cells(shape)
    elif isinstance(shape, Box):
        yield _box(shape)
    else:
        points = shape.points + np.array([shape.x, shape.y])
        path, colour = Path(points, [Path.MOVETO, *[Path.CURVE4] * 3]), as_hex(shape.colour)
        yield PathPatch(path, fill=False, ec=colour, lw=shape.width, alpha=shape.opacity)


@cache
def _family(file: str) -> str:
    fontManager.addfont(file)
    return fonts.font((file,)).family_name


def _text(label: Label) -> Text:
    files = fonts.files_for(label.text, label.bold)
    if len(files) == 1:
        face = FontProperties(fname=files[0], size=label.size)
    else:  # other scripts seldom have a bold face
        face = FontProperties([_family(file) for file in files], size=label.size, weight=400)
    return Text(
        *label.origin(),
        fonts.drawable(label.text),
        color=as_hex(label.colour),
        fontproperties=face,
        rotation=label.angle,
        rotation_mode="anchor",
    )


def _rectangles(left: Array, top: Array, width: Array | float, height: float) -> Path:
    right, bottom = left + width, top + height
    corners = np.stack([left, top, right, top, right, bottom, left, bottom, left, top], axis=1)
    return Path(corners.reshape(-1, 2).round(2), _CORNERS * len(left))


def _box(box: Box) -> PathPatch:
    colour = as_hex(box.colour)
    if box.kind == "hatched":  # lines of x + y = constant, cut to the box
        first = HATCH_SPACING - (box.x + box.y) % HATCH_SPACING
        steps = np.arange(first, box.width + box.height, HATCH_SPACING)
        low, high = np.maximum(steps - box.height, 0), np.minimum(steps, box.width)
        ends = np.stack([low, steps - low, high, steps - high], axis=1).reshape(-1, 2)
        lines = Path(ends + np.array([box.x, box.y]), [Path.MOVETO, Path.LINETO] * len(steps))
        return PathPatch(lines, fill=False, ec=colour, lw=0.35)
    inset = 0.5 if box.kind == "outline" else 0
    corner = np.array([box.x + inset]), np.array([box.y + inset])
    path = _rectangles(*corner, box.width - 2 * inset, box.height - 2 * inset)
    return PathPatch(path, fill=not inset, color=colour, lw=2 * inset)


def _cells(cells: Cells) -> Iterator[Artist]:
    """One path for each colour. If there are no gaps, a row's runs of one colour are merged."""
    colours = cells.colours
    starts = np.ones(colours.shape, bool)
    if not cells.gap:
        starts[:, 1:] = colours[:, 1:] != colours[:, :-1]
    first = np.flatnonzero(starts)
    lengths, shades = np.diff(first, append=colours.size), colours.ravel()[first]
    rows, columns = np.divmod(first, colours.shape[1])
    for colour in np.unique(shades[shades != BLANK]).tolist():
        runs = shades == colour
        path = _rectangles(
            cells.x + columns[runs] * cells.width,
            cells.y + rows[runs] * cells.height,
            lengths[runs] * cells.width - cells.gap,
            cells.height - cells.gap,
        )
        # Viewers show hairlines between shapes that only touch.
        seam = 0 if cells.gap else min(0.3, cells.width / 4, cells.height / 4)
        yield PathPatch(path, color=as_hex(colour), lw=seam)

    for row, numbers in enumerate(cells.numbers):
        y = cells.y + (row + 0.5) * cells.height - cells.gap / 2 + 0.045 * cells.size
        for column, (number, colour) in enumerate(zip(numbers, colours[row].tolist(), strict=True)):
            if colour != BLANK and number:
                x = cells.x + (column + 0.5) * cells.width - cells.gap / 2
                yield _text(Label(x, y, number, cells.size, text_colour(colour), 0.5))
