"""A difference that was saved, as the answer that it was."""

from sdpa_cli.analysis.diff.difference import SIDES, Difference, MovedHead, Outline
from sdpa_cli.types import MapSet
from sdpa_cli.types.result import Record


def recalled(record: Record, result: MapSet, top: int | None) -> Difference:
    """`result` has the record's maps, or those of them that were chosen."""
    outlines = [_outline(record["compared"][side]) for side in SIDES]
    moved = [
        MovedHead(int(row["layer"]), int(row["head"]), float(row["distance"]))
        for row in record["rows"]
    ]
    first = outlines[0]
    if not all(
        row.layer in first.layers and row.head in first.heads and 0 <= row.distance < 1e6
        for row in moved
    ):
        raise ValueError("its rows don't match its heads")
    answer = Difference(result, len(result.maps) > 1, outlines, moved)
    answer.listed = max(answer.listed, top or 0)
    return answer


def _outline(side: Record) -> Outline:
    layers, heads = ([int(n) for n in side[field]] for field in ("layers", "heads"))
    prediction = side["prediction"]
    return Outline(
        layers, heads, prediction and prediction | {"summary": str(prediction["summary"])}
    )
