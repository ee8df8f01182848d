"""A document as a figure."""

from sdpa_cli.formatting import printable
from sdpa_cli.options import RenderOptions
from sdpa_cli.render.figure import frame
from sdpa_cli.render.figure.chain import draw_chain, draw_matrix
from sdpa_cli.render.figure.charts import draw_head_grid, draw_table
from sdpa_cli.render.figure.confluence import draw_confluence
from sdpa_cli.render.figure.map_styles import draw_maps
from sdpa_cli.render.figure.passage import draw_shaded_text
from sdpa_cli.render.figure.scene import Scene, tile
from sdpa_cli.render.formats import Encoded, document_of
from sdpa_cli.types import MapSet
from sdpa_cli.types import blocks as b
from sdpa_cli.types.result import AnalysisResult

PROSE_WIDTH = 440


def write(answer: AnalysisResult, render_options: RenderOptions, name: str) -> Encoded:
    return frame.encode(
        lay_out(document_of(answer, render_options, "figure"), render_options), render_options, name
    )


def lay_out(document: b.Document, render_options: RenderOptions) -> Scene:
    composer = _Composer(render_options)
    lead: list[b.Block] = [b.Section(document.lead)] if document.lead else []
    body = composer.stacked([*lead, *document.blocks], gap=14)
    warnings = [printable(notice.text) for notice in document.notices]
    notes = [*dict.fromkeys(composer.notes), *document.notes, *warnings]
    palette, zoom = composer.palette, composer.zoom
    return frame.framed(body, palette, document.title, document.subject, notes, zoom)


class _Composer:
    def __init__(self, render_options: RenderOptions) -> None:
        self._look, self.palette = render_options, frame.palette_of(render_options)
        self.notes: list[str] = []  # that the blocks ask for
        self.zoom = 1.0  # of the lettering around them

    def stacked(self, blocks: list[b.Block], gap: float) -> Scene:
        first, *others = (self.draw(block) for block in blocks)
        for scene in others:
            first.below(scene, gap)
        return first

    def draw(self, block: b.Block) -> Scene:
        render_options, palette = self._look, self.palette
        match block:
            case b.Prose(text, tone):
                colour = palette.muted if tone == "faint" else palette.ink
                return frame.paragraph(text, PROSE_WIDTH, 9.5, colour, bold=tone == "strong")
            case b.Pairs(items):
                return self.draw(b.Prose(" · ".join(f"{word} {note}" for word, note in items)))
            case b.ShadedText():
                return draw_shaded_text(block, render_options)
            case b.Table():
                return self._titled(block.title, draw_table(block, render_options))
            case b.HeadGrid():
                return self._titled(block.title, draw_head_grid(block, render_options))
            case b.Matrix():
                return draw_matrix(block, render_options)
            case b.Chain():
                self.zoom = 1.3
                return draw_chain(block, render_options)
            case b.HeadConcat():
                self.zoom = 1.4
                return draw_confluence(block, render_options)
            case MapSet():
                scene, notes = draw_maps(block, render_options)
                self.notes += notes
                return scene
            case b.Section(blocks, title):
                return self._titled(title, self.stacked(list(blocks), gap=2))
            case b.Panels(blocks, across):
                scenes = [self.draw(part) for part in blocks]
                if len(scenes) > across:
                    return tile(scenes, across, 16)
                for scene in scenes[1:]:
                    scenes[0].beside(scene, 24)
                return scenes[0]

    def _titled(self, title: str, scene: Scene) -> Scene:
        return frame.heading(title, scene, self.palette) if title else scene
