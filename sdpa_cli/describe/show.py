"""How `show` is shown."""

from sdpa_cli.formatting import one_line
from sdpa_cli.records.attention import Attention
from sdpa_cli.text import captions
from sdpa_cli.types import MapSet, ShellCommand
from sdpa_cli.types import blocks as b


def document(record: Attention, medium: b.Medium) -> b.Document:
    maps, title, lead = record.result, "", []
    if medium != "terminal":  # on a terminal, the text was just typed
        texts = [text for part, text in maps.strings.items() if part in ("text", "pair")]
        title = one_line(" / ".join(texts), 120 if maps.has_long_units else 400)
        if maps.has_long_units and maps.rows == "reply" and maps.focus is None:
            title = f"What the reply attends to, {maps.level} by {maps.level}"
    if reply := captions.reply_line(maps):
        lead.append(b.Paragraph(reply, "strong"))
    return b.Document(
        title,
        [with_weight_floor(maps)],
        captions.result_title(maps),
        lead,
        notices=record.notices,
        suggestion=_suggestion(record) if medium == "terminal" else None,
    )


def _suggestion(record: Attention) -> tuple[str, ShellCommand] | None:
    maps, command = record.result, record.suggestion
    if not command:
        return None
    if record.prediction:
        return (
            f"The model's answer: {record.prediction.summary()}. See what that depends on:",
            command,
        )
    link = maps.example_links()[0]
    queries, keys = (captions.labels(maps, axis, True) for axis in (maps.queries, maps.keys))
    return f"See {queries[link.query]} → {keys[link.key]} in its own head:", command


def with_weight_floor(maps: MapSet) -> MapSet:
    """Keep the words pale in a map where almost all attention goes to a sink."""
    if maps.signed:
        return maps
    row_sum = float(maps.maps[0].weights.sum(axis=1).max())  # an imported array's may not be 1
    return maps.with_scale_floor(5 * maps.negligible * min(round(row_sum, 2), 1))
