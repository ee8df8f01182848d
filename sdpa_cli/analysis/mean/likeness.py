"""What a saved record measures. Only records that measure the same can be averaged."""

from sdpa_cli.errors import InputError
from sdpa_cli.formatting import printable, shorten
from sdpa_cli.types.result import Record

Scores = dict[tuple[int, int], float]
"""A number for each layer and head."""

MEASURES = {"why": "effect", "find": "weight", "diff": "distance"}
"""The key of a row that holds its head's number."""

_TAKEN = "--mean takes the records of show, diff, find and `why --by head`."


def question_of(where: str, record: Record) -> str:
    if "mean_of" in record:
        raise InputError(f"{where} is a mean already. Leave out --mean to draw it.")
    if "maps" in record:
        return "diff" if "compared" in record else "show"
    if "from" in record:
        return "find"
    if record.get("by") == "head":
        return "why"
    if "by" in record:
        raise InputError(
            f"{where} is of `why --by {record['by']}`, whose rows differ from text to text. "
            "Ask again with --by head."
        )
    if "task" in record:
        raise InputError(f"{where} is a prediction, with no heads or maps to average. {_TAKEN}")
    raise InputError(f"{where} has no heads or maps of one text. {_TAKEN}")


def settings_of(question: str, record: Record) -> Record:
    """All that gives its numbers their meaning, apart from the text."""
    settings = {"question": question, "model": record["model"], "revision": record.get("revision")}
    if question == "why":
        given = {name: record.get(name) is not None for name in ("against", "versus", "like")}
        return settings | {"task": record["task"], "attention": record.get("attention")} | given
    settings |= {name: record.get(name) for name in ("view", "level", "special", "attention")}
    if question == "find":
        settings["to"] = record["to"] is not None
    if question == "diff":
        sides = record["compared"]["first"], record["compared"]["second"]
        settings["models"] = [side["model"] for side in sides]
        settings["revisions"] = [side.get("revision") for side in sides]
    return settings


def check_alike(where: str, settings: Record, first: str, expected: Record) -> None:
    for name, value in expected.items():
        if (own := settings.get(name)) == value:
            continue
        if isinstance(own, bool):
            one, other = (where, first) if own else (first, where)
            cause = f"{one} was asked with --{name}, and {other} without"
        else:
            cause = f"{where} has the {name} {_named(own)}, and {first} has {_named(value)}"
        raise InputError(
            f"{cause}. Their mean would be of neither. Average each kind on its own, or ask all "
            "texts in one `sdpa batch`."
        )


def _named(value: object) -> str:
    return printable(shorten(str(value), 200))


def scores_of(where: str, question: str, record: Record) -> Scores:
    """Of every head that was measured, and never of just the best."""
    if question == "find":
        if "scores" not in record:
            raise InputError(
                f"{where} lists only its strongest heads, and a mean needs all. Run `find` "
                "again: it now saves every head's number, under `scores`."
            )
        scores = {
            (int(layer), int(head)): float(score)
            for layer, row in zip(record["layers"], record["scores"], strict=True)
            for head, score in zip(record["heads"], row, strict=True)
            if score is not None
        }
    else:
        rows = record.get("rows") or []
        scores = {(int(r["layer"]), int(r["head"])): float(r[MEASURES[question]]) for r in rows}
    if any(min(head) < 0 for head in scores) or not (scores or "maps" in record):
        raise ValueError("it names no heads")
    return scores
