"""A document as a page, or as a piece of a notebook."""

import base64
from collections.abc import Iterable
from html import escape

from sdpa_cli.formatting import printable
from sdpa_cli.options import RenderOptions
from sdpa_cli.render.formats import Encoded, document_of, needs_of
from sdpa_cli.render.page.assets import assemble, read
from sdpa_cli.render.page.interactive import interactive_page
from sdpa_cli.render.page.markup import Markup, tag
from sdpa_cli.render.shell import display
from sdpa_cli.types import MapSet
from sdpa_cli.types import blocks as b
from sdpa_cli.types.result import AnalysisResult

TABLED = 20_000  # cells of signed maps, beyond which they are a picture


def write(answer: AnalysisResult, render_options: RenderOptions, name: str) -> Encoded:
    document = document_of(answer, render_options, "page")
    if result := _lone_maps(document):
        return Encoded(interactive_page(result, document, render_options))
    before, after = assemble("report", (), document.title or "sdpa")
    return Encoded(
        before + _fragment(document, render_options).encode(errors="backslashreplace") + after
    )


def for_notebook(answer: AnalysisResult, render_options: RenderOptions) -> str:
    """The interactive page needs a frame of its own. Other blocks stand in the notebook itself."""
    document = document_of(
        answer.for_output(needs_of(["html"], render_options)), render_options, "page"
    )
    if result := _lone_maps(document):
        page = escape(interactive_page(result, document, render_options).decode())
        style = "width:100%;height:780px;border:0"
        return (
            f'<iframe title="Attention" sandbox="allow-scripts" style="{style}" '
            f'srcdoc="{page}"></iframe>'
        )
    return _fragment(document, render_options)


def _lone_maps(document: b.Document) -> MapSet | None:
    first, *others = document.blocks
    return first if isinstance(first, MapSet) and not first.signed and not others else None


def _fragment(document: b.Document, render_options: RenderOptions) -> str:
    style = read("palette.css").replace(":root", ".sdpa") + read("blocks.css")
    parts = [f"<style>{style}</style>"]
    if document.title:
        parts.append(tag("h1", escape(document.title), dir="auto"))
    parts += _all([b.Prose(document.subject, "faint"), *document.lead], render_options)
    parts += [tag("div", part) for part in _all(document.blocks, render_options)]
    if document.suggestion:
        words, command = document.suggestion
        parts.append(tag("div", tag("p", escape(words)), tag("pre", escape(display(command)))))
    notes = [tag("p", escape(note), class_="faint") for note in document.notes]
    notes += [tag("p", escape(printable(one.text)), class_="warning") for one in document.notices]
    parts.append(tag("footer", *notes))
    return tag("div", *parts, class_="sdpa", data_theme=render_options.theme or "auto")


def _all(blocks: Iterable[b.Block], render_options: RenderOptions) -> list[str]:
    return [_draw(block, render_options) for block in blocks]


def _draw(block: b.Block, render_options: RenderOptions) -> str:
    match block:
        case b.Prose(text, tone):
            return tag("p", escape(text), class_=tone)
        case b.Pairs(items):
            pairs = (
                tag("span", tag("bdi", escape(word), class_="strong"), " ", _faint(remark))
                for word, remark in items
            )
            return tag("div", *pairs, class_="pairs")
        case b.ShadedText():
            return Markup(render_options).shaded_text(block)
        case MapSet() if (
            block.signed and render_options.style == "heatmap" and _cells(block) <= TABLED
        ):
            return _titled("", Markup(render_options).signed_maps(block))
        case b.Table():
            return _titled(block.title, Markup(render_options).table(block))
        case b.HeadGrid():
            return _titled(block.title, Markup(render_options).head_grid(block))
        case b.Matrix():
            return Markup(render_options).matrix(block)
        case b.Chain() | b.HeadConcat() | MapSet():
            return _picture(block, render_options)
        case b.Section(blocks, title, remark):
            heading = tag("h2", escape(title), _faint(remark)) if title else ""
            return tag("section", heading, *_all(blocks, render_options))
        case b.Panels(blocks):
            return tag("div", *_all(blocks, render_options), class_="panels")


def _cells(result: MapSet) -> int:
    return len(result.maps) * len(result.queries) * len(result.keys)


def _faint(text: str) -> str:
    return tag("small", escape(text), class_="faint")


def _titled(title: str, content: str) -> str:
    return tag("div", tag("h2", escape(title)) if title else "", content, class_="scrolls")


def _picture(block: b.Block, render_options: RenderOptions) -> str:
    """What is a picture and nothing else is drawn as in a figure."""
    from sdpa_cli.render.figure import frame
    from sdpa_cli.render.figure.to_scene import lay_out

    scene = lay_out(b.Document("", [block]), render_options)
    png = base64.b64encode(frame.encode(scene, render_options, "png").content).decode()
    words = " ".join(dict.fromkeys(label.text for label in scene.labels() if label.bold))
    width = round(scene.width * 96 / 72)  # from points to the pixels of CSS
    return f'<img alt="{escape(words)}" width="{width}" src="data:image/png;base64,{png}">'
