"""The answer of `show`, `batch` and `render`."""

from collections.abc import Callable
from typing import Any

import numpy as np

from sdpa_cli.errors import InputError
from sdpa_cli.formatting import one_line, printable
from sdpa_cli.options import MAP_FORMATS, messages_record
from sdpa_cli.text import captions
from sdpa_cli.types import Array, Map, MapAxes, MapSet, OutputNeeds
from sdpa_cli.types.blocks import Block, Command, Document, Medium, Prose
from sdpa_cli.types.result import SCHEMA, AnalysisResult, Record, rounded


class Attention(AnalysisResult):
    """`weights[i, j]` is what `queries[i]` gives to `keys[j]`."""

    formats = MAP_FORMATS

    def __init__(
        self,
        result: MapSet,
        stacked: bool,
        again: Callable[[OutputNeeds], "Attention"] | None = None,
    ) -> None:
        """`again` runs the model once more, for a destination that needs more than was kept."""
        self.result, self._stacked, self._again = result, stacked, again
        self.model, self.text, self.notices = result.model, result.text, result.notices
        self.queries, self.keys, self.maps = result.queries.labels, result.keys.labels, result.maps
        # Only a terminal shows it, so only then is it worked out.
        self.suggest: Callable[[], tuple[str, Command] | None] = lambda: None
        self.teaser: list[Block] = []

    @property
    def weights(self) -> Array:
        """[queries, keys]; or with `each`, [maps, queries, keys] in the order of `maps`."""
        if self._stacked:
            return np.stack([shown.weights for shown in self.maps])
        return self.maps[0].weights

    def by_head(self) -> Array:
        """[layers, heads, queries, keys], of those chosen. With exact heads, the others are NaN."""
        if any(len(shown.every_head()) > 1 for shown in self.maps):
            raise InputError('This is a mean over heads. Ask with each="head" to keep them apart.')
        layers = sorted({shown.layers[0] for shown in self.maps})
        heads = sorted({shown.heads[0] for shown in self.maps})
        grid = np.full((len(layers), len(heads), *self.maps[0].weights.shape), np.nan, np.float32)
        for shown in self.maps:
            grid[layers.index(shown.layers[0]), heads.index(shown.heads[0])] = shown.weights
        return grid

    def for_output(self, needs: OutputNeeds) -> "Attention":
        result = self.result
        if needs.detail and result.detail:
            result = result.detail.tokens
        elif needs.detail and self._again:
            return self._again(needs)
        needs.check(len(result.maps), len(result.queries), len(result.keys))
        return self

    def as_array(self) -> Array:
        return self.weights

    def record(self, top: int) -> Record:
        maps = [self._map_record(shown, top) for shown in self.maps]
        return frame_record(self.result) | {"maps": maps, "warnings": self.warnings}

    def _map_record(self, shown: Map, top: int) -> Record:
        record = _scope_record(shown) | {"weights": rounded(shown.weights)}
        if shown.masked is not None:
            record["masked"] = shown.masked.astype(int).tolist()
        record["links"] = [
            {
                "query": self.queries[query],
                "key": self.keys[key],
                "query_index": query,
                "key_index": key,
                "weight": round(weight, 6),
            }
            for query, key, weight in self.result.links(shown, top)
        ]
        return record

    def table(self) -> MapSet:
        return self.result

    def arrays(self) -> dict[str, Any]:
        """Full precision. `meta` is the JSON record, less the weights."""
        maps = [_scope_record(shown) for shown in self.maps]
        arrays = {
            "weights": np.stack([shown.weights for shown in self.maps]),
            "queries": np.array(self.queries, str),
            "keys": np.array(self.keys, str),
            "meta": frame_record(self.result) | {"maps": maps, "warnings": self.warnings},
        }
        if any(shown.masked is not None for shown in self.maps):
            clear = np.zeros(self.maps[0].weights.shape, bool)
            arrays["masked"] = np.stack(
                [clear if shown.masked is None else shown.masked for shown in self.maps]
            )
        return arrays

    def describe(self, medium: Medium) -> Document:
        result, title, lead = self.result, "", []
        if medium != "terminal":  # where the words were just typed
            texts = [text for part, text in result.strings.items() if part in ("text", "pair")]
            length = 120 if result.has_long_units else 400
            title = one_line(" / ".join(texts), length)
            if result.has_long_units and result.rows == "reply" and result.focus is None:
                title = f"What the reply attends to, {result.level} by {result.level}"
        elif result.source:
            lead = [Prose(printable(f"{result.source.file}:{result.source.line}"), "strong")]
        if reply := captions.reply(result):
            lead.append(Prose(reply, "strong"))
        suggestion = self.suggest() if medium == "terminal" else None
        subject = captions.subject(result)
        return Document(title, [result], subject, lead, (), self.notices, suggestion, self.teaser)


def _scope_record(shown: Map) -> Record:
    record: Record = {"layers": shown.layers, "heads": shown.heads}
    if shown.pairs:
        record["pairs"] = [list(pair) for pair in shown.pairs]
    if shown.kept is not None:  # it can be tiny, so it keeps seven digits and not six decimals
        record["kept"] = [float(f"{share:.7g}") for share in shown.kept.tolist()]
    return record


def frame_record(frame: MapAxes) -> Record:
    record: Record = {"schema": SCHEMA}
    if frame.source:
        record["source"] = frame.source.as_record()
    return record | {
        "model": frame.model,
        "revision": frame.revision,
        **{str(part): string for part, string in frame.strings.items()},
        **messages_record(frame.roles),
        "view": frame.view,
        "level": frame.level,
        "special": frame.special,
        "attention": frame.attention,
        "causal": frame.causal,
        "sink": frame.sink,
        "focus": frame.focus,
        "rows_of": frame.rows,
        "places": frame.places,
        "queries": frame.queries.labels,
        "keys": frame.keys.labels,
        "query_spans": frame.queries.spans,
        "key_spans": frame.keys.spans,
        "query_parts": frame.queries.parts,
        "key_parts": frame.keys.parts,
        "query_tokens": frame.query_tokens,
    }
