"""The words around a report on heads. The terminal and the figures both use these."""

from sdpa_cli.printable import printable
from sdpa_cli.records import Report, Row

FEW_LINKS = 30

SCORE_NAMES = {
    "previous": "share on the previous token",
    "next": "share on the next token",
    "self": "share on the same token",
    "special": "share on special tokens",
    "punctuation": "share on punctuation",
    "duplicate": "duplicate-token score",
    "induction": "induction score",
    "entropy": "entropy (nats)",
    "distance": "mean distance (tokens)",
}


def head_name(row: Row) -> str:
    return f"{row['layer']}.{row['head']}"


def direction(row: Row) -> str:
    return str(row["direction"]).replace("dependent", "dep").replace("->", "→")


def by_reliability(report: Report) -> list[Row]:
    """Relations with few links come last: their high scores mean little."""
    return sorted(report.rows, key=lambda row: row["count"] < FEW_LINKS)


def notes(report: Report) -> list[str]:
    lines = ["Heads are written layer.head, both counted from 0."]
    if report.kind == "find" and any(row["neighbour"] for row in report.rows):
        lines.append(
            "neighbour: this head looks at the next or previous position from most words, "
            "whatever is there."
        )
    if report.kind == "heads":
        lines.append(
            "Duplicate and induction come from random tokens said twice: the share on a token's "
            "first occurrence, and on what followed it."
        )
    if report.kind == "probe":
        lines.append(
            "A head is right when a word's strongest other word is its partner. The baseline "
            "always "
            "guesses the word at one fixed offset. Where the two directions are within 0.02, the "
            "labelled one is shown first."
        )
        if any(row["count"] < FEW_LINKS for row in report.rows):
            lines.append(
                f"* Under {FEW_LINKS} links: among so many heads, one can score high by luck."
            )
    return lines + [printable(warning) for warning in report.warnings]
