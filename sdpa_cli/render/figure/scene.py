"""A scene: the four kinds of shape that every figure is made of.

Units are points (1/72 inch), and y runs downwards.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from sdpa_cli.render.colours import Colour
from sdpa_cli.render.figure import fonts
from sdpa_cli.types import Array, Ints

BLANK = -1
"""The colour of a cell that is left unpainted."""

HATCH_SPACING = 4.0
"""The horizontal distance between the diagonal lines that mark masked cells."""


class Box(NamedTuple):
    x: float
    y: float
    width: float
    height: float
    colour: Colour
    kind: Literal["filled", "outline", "hatched", "minus"] = "filled"


class Cells(NamedTuple):
    """A grid of coloured cells, optionally with a number in each."""

    x: float
    y: float
    width: float  # of one cell
    height: float
    colours: Ints  # [rows, columns]
    gap: float = 0  # left unpainted at the right and bottom of each cell
    numbers: Sequence[Sequence[str]] = ()
    size: float = 0  # the font size of the numbers


class Label(NamedTuple):
    """One line of text. (x, y) lies on its middle line, at its start, centre or end."""

    x: float
    y: float
    text: str
    size: float
    colour: Colour
    align: float = 0  # 0 for left, 0.5 for centred, 1 for right
    angle: float = 0  # degrees, anticlockwise
    bold: bool = False

    @property
    def length(self) -> float:
        return fonts.width(self.text, self.size, self.bold)

    def origin(self) -> tuple[float, float]:
        """The start of the text's baseline."""
        cos, sin = math.cos(math.radians(self.angle)), math.sin(math.radians(self.angle))
        back = self.align * self.length if self.align else 0  # avoid measuring if possible
        down = fonts.MIDDLE * self.size
        return self.x - back * cos + down * sin, self.y + back * sin + down * cos


class Curve(NamedTuple):
    x: float
    y: float
    points: Array  # the four control points of a Bézier curve, from (x, y)
    width: float
    colour: Colour
    opacity: float = 1


Shape = Box | Cells | Label | Curve


@dataclass
class Scene:
    width: float = 0
    height: float = 0
    shapes: list[Shape] = field(default_factory=list)

    def add(self, *shapes: Shape) -> None:
        self.shapes += shapes

    def put(self, other: "Scene", x: float, y: float) -> None:
        """Copy the shapes of `other` to (x, y), and grow to contain them."""
        move: Any = tuple.__new__  # four times as fast as `_replace`. Each shape starts with x, y
        self.shapes += [move(type(s), (s.x + x, s.y + y, *s[2:])) for s in other.shapes]
        self.width = max(self.width, x + other.width)
        self.height = max(self.height, y + other.height)

    def below(self, other: "Scene", gap: float = 0) -> None:
        self.put(other, 0, self.height + gap)

    def beside(self, other: "Scene", gap: float = 0, y: float = 0) -> None:
        self.put(other, self.width + gap, y)

    def scaled(self, zoom: float) -> "Scene":
        lengths = {"x", "y", "width", "height", "size", "gap", "points"}
        shapes = []
        for shape in self.shapes:
            changes = {name: zoom * getattr(shape, name) for name in lengths & set(shape._fields)}
            shapes.append(shape._replace(**changes))
        return Scene(zoom * self.width, zoom * self.height, shapes)

    def mirror(self) -> None:
        """Flip a scene of boxes and centred labels, so that it reads from right to left."""
        self.shapes = [
            shape._replace(x=self.width - shape.x - (shape.width if isinstance(shape, Box) else 0))
            for shape in self.shapes
        ]

    def has(self, kind: str) -> bool:
        return any(isinstance(shape, Box) and shape.kind == kind for shape in self.shapes)

    def labels(self) -> Iterator[Label]:
        return (shape for shape in self.shapes if isinstance(shape, Label))


def tile(scenes: Sequence[Scene], across: int, gap: float) -> Scene:
    """Arrange scenes in a grid of equal cells, `across` to a row."""
    width, height = max(s.width for s in scenes) + gap, max(s.height for s in scenes) + gap
    whole = Scene()
    for index, scene in enumerate(scenes):
        whole.put(scene, index % across * width, index // across * height)
    return whole
