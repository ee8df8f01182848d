"""`show`: the attention maps of a text. Each layer is reduced as it is computed, then freed."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from sdpa_cli.analysis.head_links import HeadLinkFinder, by_interest
from sdpa_cli.engine.inputs import Plan, make_plan
from sdpa_cli.engine.loading import LoadedModel
from sdpa_cli.engine.maps import LayerView, maps_by_layer
from sdpa_cli.engine.pooling import group_sides, map_axes
from sdpa_cli.engine.reduce import Reducer, mean_map
from sdpa_cli.engine.replies import prepare_input
from sdpa_cli.engine.run import CHUNK_TOKENS, attention_layers, is_long
from sdpa_cli.errors import InputError, Listener
from sdpa_cli.formatting import one_line, printable
from sdpa_cli.options import (
    LONG_LEVELS,
    MAP_FORMATS,
    Each,
    InputOptions,
    Selection,
    View,
    non_defaults,
)
from sdpa_cli.text import captions
from sdpa_cli.types import (
    Array,
    AttentionActivations,
    Detail,
    Map,
    MapAxes,
    MapSet,
    OutputLimit,
    OutputNeeds,
    Source,
)
from sdpa_cli.types import blocks as b
from sdpa_cli.types.map_records import axes_record, head_link_record, map_header, read_maps
from sdpa_cli.types.maps import HeadLink
from sdpa_cli.types.result import AnalysisResult, Arrays, MeanCaption, Record, rounded

MAX_LINKED_WORDS = 60  # a longer text has head links only on request: its table has no room
FOCUS_LINKS = 3
CHUNK_CHARACTERS = 8_000  # of the texts that a thread runs at once, so that Ctrl-C acts soon
CACHE_LIMIT = OutputNeeds([OutputLimit("the explorer", 100_000_000)])

Suggestion = tuple[str, b.ShellCommand]


class Attention(AnalysisResult):
    """Attention maps. `weights[i, j]` is the attention of `queries[i]` to `keys[j]`."""

    formats = MAP_FORMATS

    def __init__(
        self,
        result: MapSet,
        stacked: bool,
        rerun: Callable[[OutputNeeds], "Attention"] | None = None,
    ) -> None:
        """`rerun` runs the model again, for an output that needs more detail than was kept."""
        self.result, self._stacked, self._rerun = result, stacked, rerun
        self.model, self.text, self.notices = result.model, result.text, result.notices
        self.queries, self.keys, self.maps = result.queries.labels, result.keys.labels, result.maps
        # For a terminal. It may run the model, so it is called only for display.
        self.suggest: Callable[[], Suggestion | None] | None = None
        self.lacks_head_links = False  # they weren't looked for, though the map could have them

    def __getstate__(self) -> dict[str, Any]:
        """Pickle without the callables, which hold the model."""
        return vars(self) | {"suggest": None, "_rerun": None}

    @classmethod
    def from_record(cls, record: Record, arrays: Arrays) -> "Attention":
        maps = read_maps(record, arrays)
        return cls(maps, stacked=len(maps.maps) > 1)

    def with_maps(self, maps: MapSet) -> "Attention":
        """Return the same kind of result with other maps, such as a selection of its own."""
        return Attention(maps, stacked=len(maps.maps) > 1)

    @property
    def weights(self) -> Array:
        """[queries, keys]; or with `each`, [maps, queries, keys] in the order of `maps`."""
        if self._stacked:
            return np.stack([one.weights for one in self.maps])
        return self.maps[0].weights

    @property
    def head_links(self) -> list[Record]:
        """Each word's clearest link in one head, if `head_links` asked for them."""
        return [head_link_record(self.result, link) for link in self.result.head_links]

    def by_head(self) -> Array:
        """Return [layers, heads, queries, keys], with NaN for a head that wasn't chosen."""
        if any(len(one.every_head()) > 1 for one in self.maps):
            raise InputError('This is a mean over heads. Pass each="head" to keep them apart.')
        layers = sorted({one.layers[0] for one in self.maps})
        heads = sorted({one.heads[0] for one in self.maps})
        grid = np.full((len(layers), len(heads), *self.maps[0].weights.shape), np.nan, np.float32)
        for one in self.maps:
            grid[layers.index(one.layers[0]), heads.index(one.heads[0])] = one.weights
        return grid

    @property
    def labels(self) -> list[str]:
        titles = [captions.map_title(self.result, one) for one in self.maps]
        return titles if self._stacked else self.queries

    def as_array(self) -> Array:
        return self.weights

    def for_output(self, needs: OutputNeeds) -> "Attention":
        maps = self.result
        if needs.detail and maps.detail:
            maps = maps.detail.tokens
        elif self._rerun and (needs.detail or (needs.head_links and self.lacks_head_links)):
            return self._rerun(needs)
        needs.check(len(maps.maps), len(maps.queries), len(maps.keys))
        return self

    def record(self, top: int) -> Record:
        return self._record_with([self._map_record(one, top) for one in self.maps])

    def _record_with(self, maps: list[Record]) -> Record:
        record = axes_record(self.result) | {"maps": maps}
        if self.result.stores_head_links:
            record["head_links"] = self.head_links
        return record | {"warnings": self.warnings}

    def _map_record(self, attention: Map, top: int) -> Record:
        record = map_header(attention) | {"weights": rounded(attention.weights)}
        if attention.masked is not None:
            record["masked"] = attention.masked.astype(int).tolist()
        record["links"] = [
            {
                "query": self.queries[query],
                "key": self.keys[key],
                "query_index": query,
                "key_index": key,
                "weight": round(weight, 6),
            }
            for query, key, weight in self.result.links(attention, top)
        ]
        return record

    def table(self) -> MapSet:
        return self.result

    def arrays(self) -> dict[str, Any]:
        """Return the maps in full precision. `meta` is the JSON record without its matrices."""
        arrays = {
            "weights": np.stack([one.weights for one in self.maps]),
            "queries": np.array(self.queries, str),
            "keys": np.array(self.keys, str),
            "meta": self._record_with([map_header(one) for one in self.maps]),
        }
        if any(one.masked is not None for one in self.maps):
            arrays["masked"] = np.stack([one.mask for one in self.maps])
        return arrays

    def mean_settings(self) -> Record:
        names = "view", "level", "special", "attention"
        return {name: getattr(self.result, name) for name in names}

    @classmethod
    def mean_caption(cls, settings: Record) -> MeanCaption:
        return MeanCaption("Where does attention go", "weight")

    def describe(self, medium: b.Medium) -> b.Document:
        maps, title, lead = self.result, "", []
        if medium != "terminal":  # on a terminal, the text was just typed
            texts = [text for part, text in maps.strings.items() if part in ("text", "pair")]
            title = one_line(" / ".join(texts), 120 if maps.has_long_units else 400)
            if maps.has_long_units and maps.rows == "reply" and maps.focus is None:
                title = f"What the reply attends to, {maps.level} by {maps.level}"
        elif maps.source:
            lead = [b.Paragraph(printable(f"{maps.source.file}:{maps.source.line}"), "strong")]
        if reply := captions.reply_line(maps):
            lead.append(b.Paragraph(reply, "strong"))
        return b.Document(
            title,
            [with_weight_floor(maps)],
            captions.result_title(maps),
            lead,
            notices=self.notices,
            suggestion=self.suggest() if self.suggest and medium == "terminal" else None,
        )


def with_weight_floor(maps: MapSet) -> MapSet:
    """Keep the words pale in a map where almost all attention goes to a sink."""
    if maps.signed:
        return maps
    row_sum = float(maps.maps[0].weights.sum(axis=1).max())  # an imported array's may not be 1
    return maps.with_scale_floor(5 * maps.negligible * min(round(row_sum, 2), 1))


class _Request:
    """A tokenized text, with the axes and the pooling of each plan that its pass will serve."""

    def __init__(self, model: LoadedModel, plan: Plan, text: str, needs: OutputNeeds) -> None:
        self._rerun = partial(attention_maps, model, plan, text)
        self.plans = [plan, *_detail_plans(plan)] if needs.detail else [plan]
        if plan.selection.view == "rollout":
            model = model.for_whole_maps("rollout")
        self.tokenized = prepare_input(model, text, plan.input_options)
        self.is_long = is_long(model, len(self.tokenized.tokens))
        framed = [map_axes(model, one, self.tokenized) for one in self.plans]
        self.axes = [axes for axes, _ in framed]
        self.poolings = [pooling for _, pooling in framed]
        largest = 1 if needs.detail else 0
        axes = self.axes[largest]
        needs.check(self.plans[largest].map_count, len(axes.queries), len(axes.keys))
        self._can_have_links = _can_have_head_links(plan, self.axes[0]) and not self.is_long
        if plan.selection.head_links and not self._can_have_links:
            raise InputError(
                "--head-links is for the mean of several heads, word by word, in a text of up to "
                f"{CHUNK_TOKENS} tokens. Leave it out, or leave out --each, --view, --level and "
                "--rows."
            )
        self.finder = None
        if plan.selection.head_links or (needs.head_links and self._can_have_links):
            all_rows = replace(plan, selection=replace(plan.selection, focus=None))
            self.finder = HeadLinkFinder(*map_axes(model, all_rows, self.tokenized), plan.chosen)

    def result(self, maps: list[list[Map]], source: Source | None = None) -> Attention:
        """Build the result from the maps of each plan."""
        main, *finer = (axes.with_maps(own) for axes, own in zip(self.axes, maps, strict=True))
        main = replace(main, source=source, detail=self._detail(main, *finer) if finer else None)
        if self.finder and main.focus is None:
            main = replace(main, head_links=self.finder.links())
        elif self.finder and main.focus is not None:
            links = self.finder.links_of(main.focus, FOCUS_LINKS)
            main = replace(main, head_links=[link._replace(query=0) for link in links])
        selection = self.plans[0].selection
        main = replace(main, stores_head_links=selection.head_links)
        result = Attention(main, selection.each is not None, self._rerun)
        result.lacks_head_links = self._can_have_links and not self.finder
        return result

    def _detail(self, main: MapSet, by_head: MapSet, overall: MapSet | None = None) -> Detail:
        if by_head.places or by_head.has_long_units:
            return Detail.ungrouped(by_head)._replace(overall=overall)
        if main.is_phrase:  # a page of tokens has no row for it
            return Detail.ungrouped(main)
        rows, columns = group_sides(self.tokenized, main.attention, "word")
        keys, sizes = columns.axis, columns.sizes
        if sum(sizes) < len(by_head.keys):  # a learned sink
            keys, sizes = keys.with_special(by_head.keys.labels[-1]), [*sizes, 1]
        return Detail(by_head, rows.axis, keys, rows.sizes, sizes, overall)


def _can_have_head_links(plan: Plan, axes: MapAxes) -> bool:
    """Only a short text's mean of several heads, word by word, is shown with single heads."""
    selection = plan.selection
    is_plain = (selection.view, selection.level) == ("weights", "word")
    is_mean = len(plan.every_head) > 1 and not (selection.each or selection.rows or axes.is_phrase)
    return is_plain and is_mean and (selection.head_links or len(axes.keys) <= MAX_LINKED_WORDS)


def _detail_plans(plan: Plan) -> list[Plan]:
    """Return the plans for an interactive page: `Detail.tokens`, then any `Detail.overall`."""
    selection = plan.selection
    splits: list[Each | None] = ["layer"] if selection.view == "rollout" else ["head"]
    if selection.view == "contribution":
        splits.append(None)
    finest = Selection(view=selection.view, level="token", special="keep")
    is_phrase = re.search(r"\S\s+\S|^@-?\d+[-–]", selection.focus or "")
    if selection.rows or selection.level in LONG_LEVELS or is_phrase:
        finest = selection  # these options are for long texts, which have too many tokens
    return [replace(plan, selection=replace(finest, each=each)) for each in splits]


def attention_maps(model: LoadedModel, plan: Plan, text: str, needs: OutputNeeds) -> Attention:
    """Return the maps of one text."""
    request = _Request(model, plan, text, needs)
    return request.result(_run(model, [request])[0])


def head_suggestion(
    maps: MapSet, plan: Plan, model_flags: Mapping[str, object]
) -> Suggestion | None:
    """The command that shows one of `head_links`. `model_flags` has the model's options."""
    if not maps.head_links:
        return None
    link = (maps.head_links if maps.focus is not None else by_interest(maps.head_links, maps))[0]
    selection = replace(plan.selection, layer="all", head="all", head_links=False)
    queries, keys = (captions.labels(maps, axis, True) for axis in (maps.queries, maps.keys))
    options = {**model_flags, **non_defaults(plan.input_options, selection)}
    options["head"] = captions.head_name(link.layer, link.head)
    advice = f"See {queries[link.query]} → {keys[link.key]} in its own head:"
    return advice, b.ShellCommand("show", maps.text, options)


def attention_of_many(
    model: LoadedModel,
    plan: Plan,
    texts: Sequence[tuple[str, Source | None]],
    needs: OutputNeeds,
    own: Sequence[Plan] = (),
) -> list[Attention | InputError]:
    """Return the maps of each text, or the error in it. Short texts share forward passes.

    `own` optionally has a plan for each text. Those must all choose the same heads.
    """
    outcomes: dict[int, Attention | InputError] = {}
    requests: dict[int, _Request] = {}
    for index, (text, _) in enumerate(texts):
        try:
            requests[index] = _Request(model, own[index] if own else plan, text, needs)
        except InputError as error:
            outcomes[index] = error
    for index, maps in zip(requests, _run(model, list(requests.values())), strict=True):
        outcomes[index] = requests[index].result(maps, source=texts[index][1])
    return [outcomes[index] for index in range(len(texts))]


def attention_in_threads(
    model: LoadedModel, plan: Plan, texts: Sequence[str], needs: OutputNeeds
) -> list[Attention]:
    """Return the maps of each text, using all cores. Processes would have to copy every array."""
    from sdpa_cli.cores import ThreadPool

    results: dict[int, Attention] = {}
    quiet = replace(model, listener=Listener())  # no progress bar for each text
    size = sum(map(len, texts))
    with ThreadPool() as pool, model.progress("Attending", len(texts), "texts", size > 1e5) as show:

        def run_chunk(indices: list[int]) -> None:
            pool.raise_if_cancelled()
            outcomes = attention_of_many(quiet, plan, [(texts[i], None) for i in indices], needs)
            for index, outcome in zip(indices, outcomes, strict=True):
                if isinstance(outcome, InputError):
                    raise InputError(f"texts[{index}]: {outcome}")
                results[index] = outcome

        count = pool.size * math.ceil(size / CHUNK_CHARACTERS / pool.size) or 1
        pool.map(run_chunk, _chunks_by_length(texts, size / count), lambda: show(len(results)))
    return [results[index] for index in range(len(texts))]


def _chunks_by_length(texts: Sequence[str], characters: float) -> list[list[int]]:
    """Group the indices of texts by length, since texts of equal length share a matmul."""
    chunks: list[list[int]] = []
    room = 0.0
    for index in sorted(range(len(texts)), key=lambda index: -len(texts[index])):
        if room <= 0:
            chunks.append([])
            room = characters
        chunks[-1].append(index)
        room -= len(texts[index])
    return chunks


def _run(model: LoadedModel, requests: list[_Request]) -> list[list[list[Map]]]:
    """Run the model, and return the maps of each request and plan."""
    maps: list[list[list[Map]]] = [[[] for _ in request.plans] for request in requests]
    short = []
    for index, request in enumerate(requests):
        if request.is_long:
            for layer_maps in maps_by_layer(
                model, request.tokenized, request.plans, request.poolings
            ):
                for own, new in zip(maps[index], layer_maps, strict=True):
                    own += new
        else:
            short.append(index)
    if not short:
        return maps

    plans = requests[0].plans
    kind, last, view = plans[0].kind, plans[0].layers[-1], plans[0].selection.view
    inputs = [requests[index].tokenized for index in short]
    reducers: dict[int, list[Reducer]] = {}  # by the first of the texts that run together
    for members, layer in attention_layers(model, inputs, kind, last, view != "contribution"):
        for row, member in enumerate(members):
            if finder := requests[short[member]].finder:
                finder.add(layer, row)
        viewed = LayerView(layer, view)
        if viewed.index == 0:
            reducers[members[0]] = [plan.reducer() for plan in plans]
        for which, reducer in enumerate(reducers[members[0]]):
            for token_map in reducer.add(viewed):
                for row, member in enumerate(members):
                    pooling = requests[short[member]].poolings[which]
                    maps[short[member]][which].append(pooling.map_of(token_map, row))
        if viewed.index == last:
            del reducers[members[0]]
        del layer, viewed  # free this layer before the next is computed
    return maps


class _CachedLayer(LayerView):
    """A layer that caches its maps, since contributions and means are slow to compute."""

    def __init__(self, layer: AttentionActivations, view: View) -> None:
        super().__init__(layer, view)
        self._maps: dict[tuple[int, ...], Map] = {}

    def map_of(self, heads: list[int]) -> Map:
        if tuple(heads) not in self._maps:
            self._maps[tuple(heads)] = super().map_of(heads)
        return self._maps[tuple(heads)]


class CachedPass:
    """A forward pass with all its layers kept, so that the explorer can draw any map at once."""

    def __init__(
        self,
        model: LoadedModel,
        text: str,
        input_options: InputOptions,
        between_layers: Callable[[], None],
    ) -> None:
        self._model, self._text, self._input_options = model, text, input_options
        kind = self.plan(Selection()).kind
        self.layers, self.heads = model.sizes.grid(kind)
        self._tokenized = prepare_input(model, text, input_options)
        rows, columns = self._tokenized.sides(kind)
        CACHE_LIMIT.check(self.layers * self.heads, len(rows), len(columns), "a shorter text")

        self._activations: list[AttentionActivations] = []
        for _, layer in attention_layers(model, [self._tokenized], kind, self.layers - 1):
            self._activations.append(layer)
            between_layers()
        self._weights = [_CachedLayer(layer, "weights") for layer in self._activations]
        self._contributions = [_CachedLayer(layer, "contribution") for layer in self._activations]

    def plan(self, selection: Selection) -> Plan:
        return make_plan(self._model, self._input_options, selection)

    def attention(self, selection: Selection) -> Attention:
        plan = self.plan(selection)
        axes, pooling = map_axes(self._model, plan, self._tokenized)
        token_maps = plan.reducer().of_all(self._layers_for(selection.view))
        maps = axes.with_maps([pooling.map_of(one) for one in token_maps])
        rerun = partial(attention_maps, self._model, plan, self._text)
        result = Attention(maps, selection.each is not None, rerun)
        result.lacks_head_links = _can_have_head_links(plan, axes)
        return result

    def head_links(self) -> list[HeadLink]:
        plan = self.plan(Selection())
        axes, pooling = map_axes(self._model, plan, self._tokenized)
        finder = HeadLinkFinder(axes, pooling, plan.chosen)
        for layer in self._activations:
            finder.add(layer)
        return by_interest(finder.links(), axes)

    def row_by_head(self, selection: Selection, query: int) -> Array:
        """Return one word's row in each head, as [layers + 1, heads + 1, keys].

        The last layer and the last head stand for all together. Rollout isn't defined for
        single heads, so it gets the raw weights.
        """
        _, pooling = map_axes(self._model, self.plan(selection), self._tokenized)
        all_heads = list(range(self.heads))
        choices, tokens = [*([head] for head in all_heads), all_heads], pooling.tokens_of(query)
        by_layer = []
        for layer in self._layers_for(selection.view):
            rows = np.stack([layer.map_of(heads).weights[0, tokens] for heads in choices])
            by_layer.append(Map([layer.index], all_heads, pooling.columns_of(rows.mean(axis=1))))
        return pooling.finished(np.stack([one.weights for one in (*by_layer, mean_map(by_layer))]))

    def _layers_for(self, view: View) -> list[_CachedLayer]:
        return self._contributions if view == "contribution" else self._weights
