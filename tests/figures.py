"""Read a figure back: positions and text from its SVG, and colours from its PNG."""

import io
import re
from dataclasses import dataclass
from xml.etree import ElementTree

import numpy as np
from PIL import Image

from tests.support import sdpa

SVG = "{http://www.w3.org/2000/svg}"
NUMBER = r"-?[\d.]+(?:e-?\d+)?"


@dataclass(frozen=True)
class Text:
    words: str
    x: float
    y: float  # of the baseline


@dataclass(frozen=True)
class Rectangle:
    left: float
    top: float
    right: float
    bottom: float
    colour: tuple

    def holds(self, x, y):
        return self.left <= x <= self.right and self.top <= y <= self.bottom

    @property
    def width(self):
        return self.right - self.left

    @property
    def height(self):
        return self.bottom - self.top


class Figure:
    """One command's result as JSON, SVG and PNG. Lengths are in points."""

    def __init__(self, *command, stdin=""):
        self.record = sdpa(*command, "--json", stdin=stdin).json
        parser = ElementTree.XMLParser(target=ElementTree.TreeBuilder(insert_comments=True))
        root = ElementTree.fromstring(sdpa(*command, "-f", "svg", stdin=stdin).raw, parser)
        self.texts, self.rectangles = list(_texts(root)), list(_rectangles(root))
        picture = Image.open(io.BytesIO(sdpa(*command, "-f", "png", stdin=stdin).raw))
        self.pixels = np.asarray(picture.convert("RGB")).astype(int)
        self.zoom = picture.width / float(root.get("width").removesuffix("pt"))

    @property
    def words(self):
        return [text.words for text in self.texts]

    def find(self, words):
        """The rightmost such text, since a colour bar's 0.1 reads like the name of a head."""
        assert words in self.words
        return max((text for text in self.texts if text.words == words), key=lambda text: text.x)

    def line_after(self, start):
        """The texts to the right of this one, on its line."""
        line = [t for t in self.texts if abs(t.y - start.y) < 3 and t.x > start.x]
        return [text.words for text in sorted(line, key=lambda text: text.x)]

    def bar_after(self, label):
        """The length in the PNG of the bar to the right of a label."""
        level = [
            r
            for r in self.rectangles
            if r.left > label.x and r.top < label.y - 3 < r.bottom and 5 < r.height < 20
        ]
        return self.painted_length(min(level, key=lambda r: (r.left, -r.width)))

    def painted_length(self, bar):
        """How far from its left edge the PNG has the bar's colour."""
        middle = int((bar.top + bar.bottom) / 2 * self.zoom)
        row = self.pixels[middle, round(bar.left * self.zoom) :]
        painted = np.flatnonzero((row == bar.colour).all(axis=1))
        length = 0
        for place in painted:
            if place - length > 3 * self.zoom:  # a gap too wide to be a baseline tick
                break
            length = place + 1
        return length / self.zoom

    def grids(self):
        """Each block of square cells as rows of rectangles, in reading order."""
        squares = [r for r in self.rectangles if abs(r.width - r.height) < 0.05 and r.width > 10]
        found = []
        for corner in sorted(squares, key=lambda r: (round(r.top), r.left)):
            if any(corner in row for grid in found for row in grid):
                continue
            starts = _run_from(corner, squares, across=0, down=1)
            found.append([_run_from(start, squares, across=1, down=0) for start in starts])
        return found

    def numbers_in(self, grid):
        """What is written in each cell, or NaN."""
        numbers = np.full((len(grid), len(grid[0])), np.nan)
        for row, column in np.ndindex(numbers.shape):
            for text in self.texts:
                if grid[row][column].holds(text.x, text.y):
                    numbers[row, column] = float(text.words.replace("−", "-"))
        return numbers

    def darkness_of(self, grid):
        """How dark each cell is in the PNG, which must give it the colour that the SVG does."""
        darkness = np.zeros((len(grid), len(grid[0])))
        for row, column in np.ndindex(darkness.shape):
            cell = grid[row][column]
            colour = np.median(self._inside(cell).reshape(-1, 3), axis=0)
            assert tuple(colour) == cell.colour
            darkness[row, column] = 255 - colour @ [0.2126, 0.7152, 0.0722]
        return darkness

    def has_ink(self, text):
        """Whether the PNG has glyphs where this text starts."""
        patch = self._inside(Rectangle(text.x, text.y - 5, text.x + 8, text.y, ()))
        return np.ptp(patch.sum(axis=2)) > 100

    def _inside(self, area):
        edges = area.top, area.bottom, area.left, area.right
        top, bottom, left, right = (round(edge * self.zoom) for edge in edges)
        return self.pixels[top:bottom, left:right]


def _run_from(first, squares, across, down):
    """A square and those that follow it without a break, in one direction."""
    run, step = [first], first.width + 1
    while True:
        x = run[-1].left + first.width / 2 + across * step
        y = run[-1].top + first.width / 2 + down * step
        following = [square for square in squares if square.holds(x, y)]
        if not following:
            return run
        run.append(following[0])


def _texts(root):
    """matplotlib draws a string as shapes, after a comment that holds it."""
    for group in root.iter(f"{SVG}g"):
        if group.get("id", "").startswith("text_"):
            comment, shapes = group[0], group.find(f"{SVG}g")
            if shapes is not None:
                x, y = re.findall(NUMBER, shapes.get("transform").removeprefix("translate"))[:2]
                yield Text(comment.text.strip(), float(x), float(y))


def _rectangles(root):
    for path in root.iter(f"{SVG}path"):
        fill = re.search(r"fill: #(\w{6})", path.get("style", ""))
        if not fill:
            continue
        for outline in path.get("d", "").split("M")[1:]:
            numbers = [float(number) for number in re.findall(NUMBER, outline)]
            xs, ys = numbers[0::2], numbers[1::2]
            yield Rectangle(min(xs), min(ys), max(xs), max(ys), tuple(bytes.fromhex(fill[1])))
