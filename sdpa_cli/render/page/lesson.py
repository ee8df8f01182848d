"""The interactive page of `explain` and `compute`. This writes the data for web/lesson.js."""

from sdpa_cli.formatting import printable
from sdpa_cli.options import RenderOptions
from sdpa_cli.render.colours import colour_map
from sdpa_cli.render.page.template import fill_template, script_json
from sdpa_cli.types.blocks import Document, Lesson


def lesson_page(lesson: Lesson, document: Document, options: RenderOptions) -> bytes:
    cmaps = {theme: options.cmap or theme for theme in ("light", "dark")}
    cmaps |= {name: name for name in ("light signed", "dark signed")}
    texts = {"formula": document.title, "subject": document.subject, **lesson.texts}
    data = lesson.data | {
        "texts": texts,
        "notes": [*document.notes, *(printable(notice.text) for notice in document.notices)],
        "theme": options.theme,
        "colourMaps": {name: colour_map(cmap).tolist() for name, cmap in cmaps.items()},
    }
    before, after = fill_template("lesson", ("page-keyboard.js", "lesson.js"), document.title)
    return before + script_json(data) + after
