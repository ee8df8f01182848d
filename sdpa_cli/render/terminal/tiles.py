"""A grid of layers × heads: with its numbers while they fit, and else as bare cells."""

from rich.segment import Segment

from sdpa_cli.options import RenderOptions
from sdpa_cli.render.colours import scale_for
from sdpa_cli.render.measures import grid_number
from sdpa_cli.render.terminal.screen import DIM, Line, Screen
from sdpa_cli.types.blocks import HeadGrid


def draw_head_grid(grid: HeadGrid, render_options: RenderOptions, screen: Screen) -> list[Line]:
    scale = scale_for(grid.extent, render_options, screen.theme)
    texts = [[grid_number(score, grid.extent) for score in row] for row in grid.scores.tolist()]
    texts = [["·" if text == "0" else text for text in row] for row in texts]
    roomy = 1 + max(len(text) for row in texts for text in row)
    cell = min(max((screen.width - 3) // len(grid.heads), 1), roomy)
    step = {1: 4, 2: 2}.get(cell, 1)  # narrow cells have room for only some numbers above them
    numbers = "".join(f"{head:>{cell}}".ljust(cell * step) for head in grid.heads[::step])

    lines = [[Segment("   " + numbers, DIM)]]
    for layer, row, levels in zip(grid.layers, texts, scale.levels(grid.scores), strict=True):
        line = [Segment(f"{layer:>2} ", DIM)]
        for text, level in zip(row, levels.tolist(), strict=True):
            if cell == roomy:
                line.append(Segment(text.rjust(cell), screen.fill(scale, level)))
            else:
                line.append(screen.swatch(scale, level, cell))
        lines.append(line)
    if any(grid.ends):
        return [[Segment("   layers ↓ heads →", DIM)], *lines, [], *screen.key(scale, grid.ends)]
    return [*lines, [Segment("   "), *screen.legend(scale, 8), Segment("  layers ↓ heads →", DIM)]]
