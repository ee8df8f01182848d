"""What a text's maps will have as rows and columns, worked out before the model runs."""

from sdpa_cli.engine.forward import sides
from sdpa_cli.engine.grouping import Grouping, by_level
from sdpa_cli.engine.loading import LoadedModel
from sdpa_cli.engine.narrowing import narrowed
from sdpa_cli.engine.plan import Plan
from sdpa_cli.engine.pooling import Pooling
from sdpa_cli.errors import Notice
from sdpa_cli.options import Level
from sdpa_cli.text.captions import NO_START_TOKEN
from sdpa_cli.types import Kind, MapAxes, TokenizedInput

SINK = Notice("sink", NO_START_TOKEN, general=True)


def groupings(passage: TokenizedInput, kind: Kind, level: Level) -> tuple[Grouping, Grouping]:
    """Of the queries and of the keys."""
    rows, columns = sides(passage, kind)
    keys = by_level(passage.strings, columns, level)
    queries = keys if rows is columns else by_level(passage.strings, rows, level)
    return queries, keys


def frame_of(
    model: LoadedModel,
    plan: Plan,
    passage: TokenizedInput,
    grouped: tuple[Grouping, Grouping] | None = None,
) -> tuple[MapAxes, Pooling]:
    """The frame, and what fits a map over tokens into it. `grouped` replaces the usual words."""
    wanted = plan.selection
    queries, keys = grouped or groupings(passage, plan.kind, wanted.level)
    pooling = Pooling(queries, keys, wanted.special)
    sink = model.network.causal and passage.tokens.parts[0] != "special"
    notices = [*plan.notices, *passage.notices]
    if sink:
        notices.append(SINK)
    frame = MapAxes(
        model=model.name,
        revision=model.revision,
        strings=passage.strings,
        roles=passage.roles,
        view=wanted.view,
        level=wanted.level,
        attention=plan.kind,
        causal=model.network.causal or plan.kind == "decoder",
        queries=pooling.queries,
        keys=pooling.keys,
        special=wanted.special,
        query_tokens=pooling.query_tokens,
        sink=sink,
        notices=notices,
    )
    frame = narrowed(frame, wanted.rows, wanted.focus)
    pooling.narrow(frame)
    return frame, pooling
