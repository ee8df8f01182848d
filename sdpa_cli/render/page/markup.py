"""Tables and grids of numbers as HTML. Each colour is given for a light and for a dark page."""

from collections.abc import Iterable, Sequence
from html import escape

from sdpa_cli import formatting
from sdpa_cli.options import RenderOptions
from sdpa_cli.render.colours import Colour, as_hex, ink_on, ramp, scale_for, scale_of
from sdpa_cli.render.measures import bar_span, grid_number, whisker_span
from sdpa_cli.text import captions
from sdpa_cli.types import Map, MapSet
from sdpa_cli.types import blocks as b
from sdpa_cli.types.blocks import places_for

WRITTEN_OUT = 12
"""Vectors up to this long show their numbers, and longer ones only their colours."""


def tag(name: str, *content: str, **attributes: str) -> str:
    """`content` is markup already. class_ gives class, and data_theme gives data-theme."""
    opening = name
    for key, value in attributes.items():
        if value:
            opening += f' {key.rstrip("_").replace("_", "-")}="{escape(value)}"'
    return f"<{opening}>{''.join(content)}</{name}>"


def _either(light: Colour, dark: Colour) -> str:
    return f"light-dark({as_hex(light)},{as_hex(dark)})"


class Markup:
    def __init__(self, render_options: RenderOptions) -> None:
        self._look = render_options

    def colours(self, value: float, extent: b.Extent) -> tuple[Colour, Colour]:
        light, dark = scale_for(extent, self._look, "light"), scale_for(extent, self._look, "dark")
        return int(light.colours(value)), int(dark.colours(value))

    def fill(self, value: float, extent: b.Extent) -> str:
        light, dark = self.colours(value, extent)
        return f"background:{_either(light, dark)};color:{_either(ink_on(light), ink_on(dark))}"

    def legend(self, extent: b.Extent, words: str = "", ends: tuple[str, str] = ("", "")) -> str:
        light, dark = scale_for(extent, self._look, "light"), scale_for(extent, self._look, "dark")
        stops = map(_either, ramp(light.ramp)[::17].tolist(), ramp(dark.ramp)[::17].tolist())
        gradient = f"background:linear-gradient(90deg,{','.join(stops)})"
        bar, (low, high) = tag("span", class_="ramp", style=gradient), map(escape, ends)
        text = f"{low} {light.bottom_label} {bar} {light.top_label} {high} {escape(words)}"
        return tag("p", text, class_="faint legend")

    def shaded_text(self, text: b.ShadedText) -> str:
        messages: list[tuple[str, list[str]]] = []
        for stretch in text.spans:
            if stretch.speaker or not messages:
                pieces: list[str] = []
                messages.append((stretch.speaker, pieces))
            elif stretch.gap.count("\n") > 1:
                pieces.append(tag("i", class_="break"))
            else:
                pieces.append("<br>" if "\n" in stretch.gap else stretch.gap[:1])
            if stretch.value is None:
                pieces.append(tag("span", escape(stretch.text), class_="faint"))
            else:
                fill, number = self.fill(stretch.value, text.extent), f"{stretch.value:+.3f}"
                pieces.append(tag("span", escape(stretch.text), style=fill, title=number))
        size = "large" if sum(len(stretch.text) for stretch in text.spans) < 300 else ""
        size = "" if messages[0][0] else size
        paragraphs = []
        for speaker, pieces in messages:
            words = tag("p", *pieces, class_=f"shaded {size}", dir="auto")
            said = tag("div", tag("b", escape(speaker)), words, class_="message")
            paragraphs.append(said if speaker else words)
        return "".join(paragraphs) + self.legend(text.extent, ends=text.ends)

    def _signed_map(self, result: MapSet, shown: Map, extent: b.Extent) -> str:
        queries, keys = (captions.labels(result, axis) for axis in (result.queries, result.keys))
        is_small, idle = len(keys) > 32, result.idle

        def cell(query: int, key: int) -> str:
            if shown.masked is not None and shown.masked[query, key]:
                return tag("td", "" if is_small else "×", class_="faint")
            number = float(shown.weights[query, key])
            text = grid_number(number, extent)
            if is_small:
                text = text[0] if abs(number) > extent.top / 10 else ""
            return tag(
                "td",
                text,
                class_="faint" if idle[key] else "",
                style="" if idle[key] else self.fill(number, extent),
                title=f"{queries[query]} → {keys[key]}: {number:+.3g}",
            )

        rows = [[cell(query, key) for key in range(len(keys))] for query in range(len(queries))]
        kind = "grid upright small" if is_small else "grid upright"
        return _labelled(rows, queries, keys, kind)

    def signed_maps(self, result: MapSet) -> str:
        """On one scale, each under its name if there are several."""
        about = " ".join([captions.rows_and_columns(result), *captions.notes(result)])
        extent = b.Extent(scale_of(result, self._look, "light").top, "signed")
        tables = [self._signed_map(result, shown, extent) for shown in result.maps]
        body = tables[0]
        if len(tables) > 1:
            panels = [
                tag("div", tag("h2", captions.brief(result, shown)), table)
                for shown, table in zip(result.maps, tables, strict=True)
            ]
            body = tag("div", *panels, class_="panels")
        return (
            tag("p", escape(about), class_="faint") + body + self.legend(extent, ends=result.ends)
        )

    def table(self, table: b.Table) -> str:
        header = []
        for column in table.columns:
            is_left = isinstance(column, b.Words) and column.align == "<"
            header.append(tag("th", escape(column.name.strip()), class_="left" if is_left else ""))
            if isinstance(column, b.Bars):
                header.append(tag("th"))
        rows = [
            tag(
                "tr",
                *(self._cell(column, row, row in table.faint) for column in table.columns),
                class_="faint" if row in table.faint else "",
            )
            for row in range(len(table.columns[0].texts))
        ]
        return tag("table", tag("thead", tag("tr", *header)), tag("tbody", *rows))

    def _cell(self, column: b.Column, row: int, is_faint: bool) -> str:
        text = escape(column.texts[row])
        if isinstance(column, b.Words):
            side = "left" if column.align == "<" else "right"
            return tag("td", tag("bdi", text), class_=f"{column.tone} {side}")
        if row >= len(column.values):
            return tag("td", text) + (tag("td") if isinstance(column, b.Bars) else "")
        if isinstance(column, b.Shades):
            return tag("td", text, style=self.fill(column.values[row], column.extent))
        value = column.values[row]
        start, end = bar_span(value, column.extent)
        colour = "var(--accent)" if value < 0 else "var(--strong)"
        if is_faint or column.quiet:
            colour = "var(--line)"
        bar = tag("span", style=f"left:{start:.1%};width:{end - start:.1%};background:{colour}")
        if column.errors:
            low, high = whisker_span(value, column.errors[row], column.extent)
            bar += tag("span", class_="whisker", style=f"left:{low:.1%};width:{high - low:.1%}")
        return tag("td", text) + tag("td", tag("span", bar, class_="track"))

    def head_grid(self, grid: b.HeadGrid) -> str:
        def cell(layer: int, head: int, score: float) -> str:
            return tag(
                "td",
                "" if grid.small else grid_number(score, grid.extent),
                style=self.fill(score, grid.extent),
                title=f"{layer}.{head}: {score:.3f}",
                class_="marked" if (layer, head) in grid.marked else "",
            )

        rows = [
            [cell(layer, head, score) for head, score in zip(grid.heads, scores, strict=True)]
            for layer, scores in zip(grid.layers, grid.scores.tolist(), strict=True)
        ]
        kind = f"grid {grid.extent.kind} small" if grid.small else f"grid {grid.extent.kind}"
        words = f"{'' if any(grid.ends) else grid.measure} · layers ↓ heads →"
        table = _labelled(rows, map(str, grid.layers), map(str, grid.heads), kind)
        return table + self.legend(grid.extent, words, grid.ends)

    def matrix(self, matrix: b.Matrix) -> str:
        places = places_for(matrix.numbers, matrix.decimals)
        as_strips = matrix.columns is None and matrix.numbers.shape[1] > WRITTEN_OUT

        def cell(number: float) -> str:
            text = formatting.written(number, places)
            if number == float("-inf"):
                return tag("td", text, class_="faint")
            fill = self.fill(number, matrix.extent)
            return tag("td", style=fill, title=text) if as_strips else tag("td", text, style=fill)

        rows = [[cell(number) for number in row] for row in matrix.numbers.tolist()]
        kind = "grid strips" if as_strips else "grid"
        table = _labelled(rows, matrix.rows, matrix.columns or (), kind)
        return tag("div", table, self.legend(matrix.extent) if as_strips else "", class_="scrolls")


def _labelled(
    cells: Sequence[Sequence[str]], rows: Iterable[str], columns: Iterable[str], kind: str
) -> str:
    header = [tag("th", escape(label), style="text-align:center") for label in columns]
    lines = [
        tag("tr", tag("th", escape(label), class_="strong"), *row)
        for label, row in zip(rows, cells, strict=True)
    ]
    top = tag("thead", tag("tr", tag("th"), *header)) if header else ""
    return tag("table", top, tag("tbody", *lines), class_=kind)
