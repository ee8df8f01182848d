"""A document as the lines of a terminal."""

from itertools import zip_longest

from rich.segment import Segment

from sdpa_cli.formatting import printable
from sdpa_cli.options import RenderOptions
from sdpa_cli.render.formats import Encoded, document_of
from sdpa_cli.render.shell import display
from sdpa_cli.render.terminal.columns import draw_table
from sdpa_cli.render.terminal.map_forms import draw_maps
from sdpa_cli.render.terminal.screen import BOLD, DIM, TONES, Line, Screen, flow, indented, width_of
from sdpa_cli.types import MapSet
from sdpa_cli.types import blocks as b
from sdpa_cli.types.result import AnalysisResult

INDENT = 3


def write(answer: AnalysisResult, render_options: RenderOptions, name: str) -> Encoded:
    """For a file: no colours."""
    return Encoded(for_screen(answer, render_options, Screen()))


def for_screen(answer: AnalysisResult, render_options: RenderOptions, screen: Screen) -> bytes:
    return screen.encode(
        _Printer(render_options).document(document_of(answer, render_options, "terminal"), screen)
    )


class _Printer:
    def __init__(self, render_options: RenderOptions) -> None:
        self._look = render_options
        self._notes: list[str] = []  # that the blocks ask for

    def document(self, document: b.Document, screen: Screen) -> list[Line]:
        title = [b.Prose(document.title, "strong")] if document.title else []
        lines = self.draw(b.Section([*title, *document.lead]), screen)
        is_open = False  # maps come with a headline and a legend, and so need no space around them
        for block in document.blocks:
            is_open = isinstance(block, MapSet)
            if lines and not (is_open and len(document.blocks) == 1):
                lines.append([])
            lines += self.draw(block, screen)

        foot = [b.Prose(document.subject)] if document.subject else []
        foot += [b.Prose(note, "faint") for note in (*dict.fromkeys(self._notes), *document.notes)]
        foot += [b.Prose(printable(notice.text)) for notice in document.notices]
        if foot and not is_open:
            lines.append([])
        lines += self.draw(b.Section(foot), screen)
        if document.preview:
            lines += [[], *self.draw(b.Section(document.preview), screen)]
        if document.suggestion:
            words, command = document.suggestion
            lines += screen.prose(words) if document.preview else [[], *screen.prose(words)]
            lines.append([Segment(f"  {display(command)}", BOLD)])  # unwrapped, to be copied
        return lines

    def draw(self, block: b.Block, screen: Screen) -> list[Line]:
        match block:
            case b.Prose(text, tone):
                return screen.prose(text, TONES[tone])
            case b.Pairs(items):
                pairs = ([Segment(word, BOLD), Segment(f" {note}", DIM)] for word, note in items)
                return flow(pairs, screen.width, "  ")
            case b.ShadedText():
                from sdpa_cli.render.terminal.highlights import draw_shaded_text

                return draw_shaded_text(block, self._look, screen)
            case b.Table():
                return _titled(block.title, draw_table(block, self._look, screen), screen)
            case b.HeadGrid():
                from sdpa_cli.render.terminal.tiles import draw_head_grid

                return _titled(block.title, draw_head_grid(block, self._look, screen), screen)
            case b.Matrix():
                from sdpa_cli.render.terminal.vectors import draw_matrix

                return draw_matrix(block, self._look, screen)
            case b.Chain() | b.HeadConcat():
                return []
            case MapSet():
                lines, notes = draw_maps(block, self._look, screen)
                self._notes += notes
                return lines
            case b.Section(blocks, title, remark):
                inner = screen.narrowed(INDENT) if title else screen
                lines = [line for part in blocks for line in self.draw(part, inner)]
                if not title:
                    return lines
                return [
                    [Segment(title, BOLD), Segment(f"  {remark}", DIM)],
                    *indented(lines, INDENT),
                ]
            case b.Panels(blocks):
                lines = self.draw(blocks[0], screen)
                for part in blocks[1:]:
                    lines = self._joined(lines, part, screen)
                return lines

    def _joined(self, lines: list[Line], block: b.Block, screen: Screen) -> list[Line]:
        """With a block to their right if it fits there, or else under them."""
        left = max(map(width_of, lines)) + 2
        least = max(3 + 2 * len(block.heads), 40) if isinstance(block, b.HeadGrid) else screen.width
        if left + least > screen.width:
            return [*lines, [], *self.draw(block, screen)]
        blank: Line = []
        pairs = zip_longest(lines, self.draw(block, screen.narrowed(left)), fillvalue=blank)
        return [[*one, Segment(" " * (left - width_of(one))), *other] for one, other in pairs]


def _titled(title: str, lines: list[Line], screen: Screen) -> list[Line]:
    return screen.prose(title, BOLD) + lines if title else lines
