"""Rasterize a scene and encode it as PNG.

Cells and cached glyphs are copied straight into an array of pixels, because `batch` draws
thousands of figures. For the same reason the file is written here: 1.7 ms against Pillow's 35.
"""

import math
import struct
import threading
import zlib
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sdpa_cli.errors import InputError
from sdpa_cli.options import RenderOptions
from sdpa_cli.render.colours import Colour, channels, text_colour
from sdpa_cli.render.figure import fonts
from sdpa_cli.render.figure.scene import BLANK, HATCH_SPACING, Box, Cells, Curve, Label, Scene
from sdpa_cli.types import Ints

MAX_PIXELS = 250_000_000
MAX_DEFAULT_PIXELS = 64_000_000  # without --dpi; a heatmap of 530 words has about 45 million
MAX_CACHED_LETTER = 40  # the font size in pixels
MAX_KEPT_BYTES = 24_000_000

Bytes = NDArray[np.uint8]
Pixels = NDArray[np.uint32]
"""One number for each pixel, whose bytes are red, green, blue and 255."""


_kept = threading.local()


def limit_dpi(scene: Scene, dpi: int) -> int:
    """The resolution to draw at: `dpi`, or less if it is the default and the figure is huge."""
    height, width = (int(side * dpi / 72 + 0.5) for side in (scene.height, scene.width))
    if height * width > MAX_PIXELS:  # even at half the default resolution, text is barely legible
        raise InputError(
            f"The picture would be {width:,} × {height:,} pixels. Lower --dpi, choose fewer "
            "maps with -l and -H, or write a PDF."
        )
    if dpi == RenderOptions.dpi and height * width > MAX_DEFAULT_PIXELS:
        return int(dpi * math.sqrt(MAX_DEFAULT_PIXELS / (height * width)))
    return dpi


def encode(scene: Scene, background: Colour, dpi: int) -> bytes:
    canvas = Canvas(scene, background, dpi)
    if curves := [shape for shape in scene.shapes if isinstance(shape, Curve)]:
        canvas.curves(curves)
    for shape in scene.shapes:
        if isinstance(shape, Label):
            canvas.label(shape)
        elif isinstance(shape, Cells):
            canvas.cells(shape)
        elif isinstance(shape, Box):
            canvas.box(shape)
    return _png_file(canvas.rows, dpi)


def _reused_memory(size: int) -> Bytes:
    """Fresh memory is slow to fill, so each thread keeps that of one small canvas."""
    if size > MAX_KEPT_BYTES:
        return np.empty(size, np.uint8)
    if not hasattr(_kept, "memory"):
        _kept.memory = np.empty(MAX_KEPT_BYTES, np.uint8)
    memory: Bytes = _kept.memory[:size]
    return memory


class Canvas:
    """`pixels` is a view of `rows`, which are as PNG has them: each starts with its filter, 0."""

    def __init__(self, scene: Scene, background: Colour, dpi: int) -> None:
        self.dpi, self.zoom = dpi, dpi / 72
        height, width = self.px(scene.height), self.px(scene.width)
        self.rows = _reused_memory(height * (1 + 4 * width)).reshape(height, -1)
        self.rows[:] = np.frombuffer(b"\0" + bytes([*channels(background), 255]) * width, np.uint8)
        self.pixels: Pixels = self.rows[:, 1:].view(np.uint32)

    def px(self, points: float) -> int:
        """Convert points to whole pixels."""
        return int(points * self.zoom + 0.5)

    def box(self, box: Box) -> None:
        left, top, colour = self.px(box.x), self.px(box.y), _pixel(box.colour)
        right, bottom = self.px(box.x + box.width), self.px(box.y + box.height)
        area = self.pixels[top : max(bottom, top + 1), left : max(right, left + 1)]
        if box.kind in ("filled", "minus"):
            area[:] = colour
        elif box.kind == "outline":
            line = max(self.px(1), 1)
            area[:line] = area[-line:] = area[:, :line] = area[:, -line:] = colour
        else:
            period = max(self.px(HATCH_SPACING), 3)
            for row in range(period):
                for thick in range(max(self.px(0.5), 1)):
                    area[row::period, (thick - row - top - left) % period :: period] = colour

    def cells(self, cells: Cells) -> None:
        rows, columns = cells.colours.shape
        xs = ((cells.x + np.arange(columns + 1) * cells.width) * self.zoom + 0.5).astype(int)
        ys = [self.px(cells.y + row * cells.height) for row in range(rows + 1)]
        gap = self.px(cells.gap)
        # Each row of cells is one line of pixels, repeated downwards.
        column_at = np.arange(columns).repeat(np.diff(xs))
        lines = _pixels(cells.colours).take(column_at, axis=1)
        blank = cells.colours == BLANK
        has_blanks = blank.any()
        inside = np.arange(xs[0], xs[-1]) < xs[column_at + 1] - gap
        if gap and not has_blanks:  # the gaps keep the colour that lies beneath the first row
            lines = np.where(inside, lines, self.pixels[ys[0], xs[0] : xs[-1]])
        for row, line in enumerate(lines):
            area = self.pixels[ys[row] : ys[row + 1] - gap, xs[0] : xs[-1]]
            if has_blanks:
                np.copyto(area, line, where=inside & ~blank[row, column_at])
            else:
                area[:] = line

        centres = ((xs[:-1] + xs[1:] - gap) // 2).tolist()
        for row, numbers in enumerate(cells.numbers):
            baseline = (ys[row] + ys[row + 1] - gap) // 2 + self.px(0.365 * cells.size)
            colours = cells.colours[row].tolist()
            for centre, number, colour in zip(centres, numbers, colours, strict=True):
                if colour != BLANK and number:
                    tile, offset = _number_tile(number, cells.size, self.dpi, colour)
                    (height, width), top = tile.shape, baseline + offset
                    left = centre - width // 2
                    self.pixels[top : top + height, left : left + width] = tile

    def label(self, label: Label) -> None:
        if not label.text:
            return
        x, y = label.origin()
        alpha, left, top = _text_bitmap(label.text, label.size, self.dpi, label.bold, label.angle)
        left, top = max(self.px(x) + left, 0), max(self.px(y) + top, 0)
        area = self.pixels[top : top + alpha.shape[0], left : left + alpha.shape[1]]
        if area.size:
            if area.shape != alpha.shape:
                alpha = alpha[: area.shape[0], : area.shape[1]]
            # A flat label may lie on a coloured box. A slanted one is always on the background.
            beneath = self.pixels[0, 0] if label.angle else area[len(area) // 2, 0]
            np.copyto(area, _blends(int(beneath), label.colour).take(alpha), where=alpha > 0)

    def curves(self, curves: list[Curve]) -> None:
        """Draw antialiased curves with matplotlib's Agg. Call this first, as they go underneath."""
        from matplotlib.backends.backend_agg import RendererAgg
        from matplotlib.path import Path
        from matplotlib.transforms import Affine2D

        height, width = self.pixels.shape
        renderer = RendererAgg(width, height, self.dpi)
        shared = np.asarray(renderer.buffer_rgba()).view(np.uint32)[..., 0]
        shared[:] = self.pixels
        flip = Affine2D().scale(self.zoom, -self.zoom).translate(0, height)
        pen = renderer.new_gc()
        pen.set_snap(False)
        for curve in curves:
            red, green, blue = (channel / 255 for channel in channels(curve.colour))
            pen.set_foreground((red, green, blue, curve.opacity), isRGBA=True)
            pen.set_linewidth(curve.width)
            points = curve.points + np.array([curve.x, curve.y])
            renderer.draw_path(pen, Path(points, [Path.MOVETO, *[Path.CURVE4] * 3]), flip)
        self.pixels[:] = shared


def _pixel(colour: Colour) -> int:
    return int.from_bytes(bytes([*channels(colour), 255]), "little")


def _pixels(colours: Ints) -> Pixels:
    return (colours.astype(np.uint32) << 8 | 255).byteswap().view(np.uint32)


class _Bitmap(NamedTuple):
    alpha: Ints  # the text's coverage of each pixel, from 0 to 255
    left: int  # of its corner, from the start of the baseline
    top: int


@lru_cache(maxsize=4096)
def _shaped(text: str, size: float, dpi: int, bold: bool, angle: float) -> _Bitmap:
    """Draw text of any script with FreeType."""
    face = fonts.lay_out(text, size, dpi, bold, angle)
    face.draw_glyphs_to_bitmap()
    image = face.get_image()
    used = np.flatnonzero(image.any(axis=0))
    alpha = image[:, : used.max(initial=0) + 1].copy()  # trimmed on the right, so that it centres
    top = round(face.get_descent() / 64) + 1 - len(alpha)
    return _Bitmap(alpha, face.get_bitmap_offset()[0] // 64, top)


@lru_cache(maxsize=4096)
def _text_bitmap(text: str, size: float, dpi: int, bold: bool, angle: float) -> _Bitmap:
    """Small ASCII text is put together from cached letters, in half the time of shaping it.

    They are placed at three times the resolution, so that their spacing is even.
    """
    if not text.isascii() or size * dpi / 72 > MAX_CACHED_LETTER:
        return _shaped(text, size, dpi, bold, angle)
    em = 3 * size * dpi / 72
    across, down = em * math.cos(math.radians(angle)), -em * math.sin(math.radians(angle))
    letters = []
    for letter, start in zip(text, fonts.letter_positions(text, bold), strict=False):
        alpha, x, y = _shaped(letter, size, 3 * dpi, bold, angle)
        letters.append((alpha, x + round(start * across), y + round(start * down)))
    left, top = min(x for _, x, _ in letters) // 3, min(y for _, _, y in letters) // 3
    right = math.ceil(max(x + alpha.shape[1] for alpha, x, _ in letters) / 3)
    bottom = math.ceil(max(y + alpha.shape[0] for alpha, _, y in letters) / 3)
    large = np.zeros((3 * (bottom - top), 3 * (right - left)), np.uint8)
    for alpha, x, y in letters:
        area = large[y - 3 * top :, x - 3 * left :][: alpha.shape[0], : alpha.shape[1]]
        np.maximum(area, alpha, out=area)
    rows = large[::3].astype(np.uint16) + large[1::3] + large[2::3]
    sums = rows[:, ::3] + rows[:, 1::3] + rows[:, 2::3]
    return _Bitmap((sums // 9).astype(np.uint8), left, top)


@lru_cache(maxsize=1024)
def _blends(beneath: int, colour: Colour) -> Pixels:
    """The 256 blends from the pixel `beneath` to `colour`."""
    start, end = np.array([beneath, _pixel(colour)], np.uint32).view(np.uint8).reshape(2, 4)
    steps = start + np.arange(256)[:, None] / 255 * (end.astype(int) - start)
    blends: Pixels = np.rint(steps).astype(np.uint8).view(np.uint32)[:, 0]
    return blends


@lru_cache(maxsize=4096)
def _number_tile(text: str, size: float, dpi: int, colour: Colour) -> tuple[Pixels, int]:
    """A cell's number, drawn on the cell's `colour`, and its top, from the baseline."""
    alpha, _, top = _shaped(text, size, dpi, False, 0)
    return _blends(_pixel(colour), text_colour(colour)).take(alpha), top


def _png_file(rows: Bytes, dpi: int) -> bytes:
    """ISA-L deflates these pictures in a tenth of zlib's time, and PNG's filters gain nothing.

    At levels 1 and 2, its output depends on the compressor's address in memory. Level 0 gives the
    same bytes every time.
    """
    height, width = len(rows), rows.shape[1] // 4
    per_metre = round(dpi / 0.0254)
    chunks = (
        b"IHDR" + struct.pack(">IIBBBBB", width, height, 8, 6, 0, 0, 0),
        b"pHYs" + struct.pack(">IIB", per_metre, per_metre, 1),
        b"IDAT" + _compress(rows.data),
        b"IEND",
    )
    pieces = [b"\x89PNG\r\n\x1a\n"]
    for chunk in chunks:
        pieces += [
            struct.pack(">I", len(chunk) - 4),
            chunk,
            struct.pack(">I", zlib.crc32(chunk)),
        ]
    return b"".join(pieces)


def _compress(data: memoryview) -> bytes:
    """ISA-L is several times faster than zlib, but has no wheel for Windows on Arm."""
    try:
        from isal import isal_zlib
    except ImportError:
        return zlib.compress(data, 1)
    return bytes(isal_zlib.compress(data, 0))
