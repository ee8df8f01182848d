"""A saved answer of `predict`, `why` or `find`, drawn from its rows alone."""

import json
from itertools import accumulate

import numpy as np

from sdpa_cli.errors import InputError, Notice
from sdpa_cli.formatting import model_name, one_line, percent, printable, quote
from sdpa_cli.text import captions
from sdpa_cli.types import blocks as b
from sdpa_cli.types.result import AnalysisResult, Record

LISTED = 10
_MEASURES = ("effect", "weight", "probability", "score")


class SavedRows(AnalysisResult):
    def __init__(self, name: str, record: Record, top: int | None) -> None:
        if not ("task" in record or "from" in record):
            raise InputError(
                f"{name} is a table that render doesn't draw. "
                "Run its own command again with -o and a .png or .html file."
            )
        json.dumps(record, allow_nan=False)  # so that it can be written again
        self._record, self.rows = record, record["rows"]
        self.notices = [Notice("saved", str(warning)) for warning in record.get("warnings", [])]
        self._measure = next((key for key in _MEASURES if key in self.rows[0]), "score")
        measured = [row for row in self.rows if row[self._measure] is not None]
        listed = top or (len(measured) if "word" in self.rows[0] else LISTED)
        self._document = self._described(measured, measured[:listed])

    def with_top(self, top: int) -> "SavedRows":
        return SavedRows("", self._record, top)

    def mean_settings(self) -> Record:
        record = self._record
        if record["by"] != "head":
            raise InputError("Its rows differ from text to text. Run `why` again with --by head.")
        given = {name: record.get(name) is not None for name in ("against", "versus", "like")}
        return {"task": record["task"], "attention": record.get("attention")} | given

    def head_scores(self) -> dict[tuple[int, int], float]:
        return {(int(row["layer"]), int(row["head"])): float(row["effect"]) for row in self.rows}

    def record(self, top: int) -> Record:
        return self._record

    def describe(self, medium: b.Medium) -> b.Document:
        return self._document

    def _described(self, every: list[Record], rows: list[Record]) -> b.Document:
        record, measure = self._record, self._measure
        values = [float(row[measure]) for row in rows]
        largest = max(map(abs, values)) or 1
        extent = b.Extent(largest, "signed" if min(values) < 0 else "amount")
        texts = [f"{n:{'+' * (measure == 'effect')}z.3f}".replace("-", "−") for n in values]
        if measure == "probability":
            texts, extent = [percent(value) for value in values], b.Extent(1)
        firsts = _first_places(record) if "label" in rows[0] else {}
        names = b.TextColumn("", [_name(row, firsts) for row in rows], "<", "strong")
        blocks: list[b.Block] = [b.Table([names, b.BarColumn(measure, texts, values, extent)])]
        notes = [f"The first {len(rows)} of {len(every):,}. --top lists more."]
        notes = notes if len(rows) < len(every) else []
        if "head" in rows[0]:
            notes.append(captions.HEAD_NAMES)
            blocks[:0] = self._grid(rows)
        if "from" in record or "head" in rows[0]:
            notes.append(captions.BEST_OF_MANY)
        if measure == "effect":
            notes.append("Effect: how far the score falls with the change. Below 0, it rises.")
        lead = [b.Paragraph(one_line(str(record["text"]), 400))]
        subject = model_name(str(record["model"]))
        return b.Document(_title(record), blocks, subject, lead, notes, self.notices)

    def _grid(self, listed: list[Record]) -> list[b.Block]:
        """Only where every head's number was saved."""
        record = self._record
        if "scores" in record:
            layers, heads, scores = record["layers"], record["heads"], record["scores"]
        elif "by" in record:
            found = {(row["layer"], row["head"]): row["effect"] for row in self.rows}
            layers, heads = (sorted(set(numbers)) for numbers in zip(*found, strict=True))
            scores = [[found.get((layer, head)) for head in heads] for layer in layers]
        else:
            return []
        grid = np.array(scores, float).reshape(len(layers), len(heads))
        if np.isnan(grid).any():
            return []
        extent = b.Extent(float(np.abs(grid).max()) or 1, "signed" if "by" in record else "share")
        marked = [(layers[layers.index(r["layer"])], heads[heads.index(r["head"])]) for r in listed]
        return [b.HeadGrid(grid, layers, heads, extent, self._measure, marked=marked)]


def _title(record: Record) -> str:
    if "from" in record:
        target = "other words" if record["to"] is None else quote(str(record["to"]))
        return f"Heads in which {quote(str(record['from']))} attends to {target}"
    if "by" not in record:
        return "What the model answers"
    answer = "this score" if record["answer"] is None else quote(str(record["answer"]))
    if record.get("versus") is not None:
        answer += f" rather than {quote(str(record['versus']))}"
    return f"Why {answer}? The effect of each {printable(str(record['by']))}"


def _first_places(record: Record) -> dict[str, int]:
    """The @N of each part's first unit. `index` counts within a part, and @N through them all."""
    parts = [*(message["part"] for message in record.get("messages", [])), "text", "pair"]
    sizes = dict.fromkeys(parts, 0)
    for row in record["rows"]:
        sizes[row["part"]] = max(sizes.get(row["part"], 0), int(row["index"]) + 1)
    return dict(zip(sizes, accumulate(sizes.values(), initial=0), strict=False))


def _name(row: Record, firsts: dict[str, int]) -> str:
    def own(key: str) -> str:
        return captions.display_name(str(row[key]))

    if "head" in row:
        name = captions.head_name(int(row["layer"]), int(row["head"]))
        return f"{name} → {own('key')}" if "key" in row else name
    if "query" in row:
        return f"@{own('query_index')} {own('query')} → @{own('key_index')} {own('key')}"
    if "label" in row:
        return f"@{firsts[row['part']] + int(row['index'])} {own('label')}"
    if "word" in row:
        return f"{own('word')}: {own('answer')}"
    return own("answer") if "answer" in row else "score"
