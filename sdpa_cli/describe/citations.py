"""How `why --each` is shown: the reply, with the passages that each piece of it used."""

import re
from collections import Counter
from collections.abc import Sequence

import numpy as np

from sdpa_cli.formatting import model_name, one_line, percent, printable, quote, shorten
from sdpa_cli.records import Json
from sdpa_cli.records.effects import Reply, UnitEffects
from sdpa_cli.types import blocks as b

WEAK_DROP = 6.0  # in log-odds. docs/why.md says how often a citation under this is right
GRID_PASSAGES = 16
QUOTED_WORDS: dict[b.Medium, int] = {"terminal": 80, "figure": 80, "page": 5000}


def manifest_fields(record: UnitEffects, replies: list[Reply]) -> Json:
    unsourced = [reply["label"] for reply in replies if not reply["sources"]]
    summary = f"{len(unsourced)} of {len(replies)} with no source"
    summary += f": {quote(unsourced[0])}" if unsourced else ""
    labels, pieces = record.labels, []
    for reply in replies:
        sources = [_evidence(labels[n], reply["label"], 50) for n in reply["sources"]]
        pieces.append([reply["label"], sources, reply.get("verdict", ""), _is_weak(reply)])
    fields: Json = {"summary": summary, "unsupported": len(unsourced), "reply": pieces}
    if verdicts := Counter(reply["verdict"] for reply in replies if "verdict" in reply):
        counts = ", ".join(f"{count} {verdict}" for verdict, count in verdicts.items())
        fields |= {"summary": counts, "verdicts": dict(verdicts)}
    return fields


def _is_weak(reply: Reply) -> bool:
    return bool(reply["sources"]) and reply["drop"] < WEAK_DROP


def parts(
    record: UnitEffects, replies: list[Reply], names: Sequence[str], medium: b.Medium
) -> tuple[str, list[b.Block], list[b.Paragraph], list[str]]:
    """The title, the blocks, the lead and the notes. `names` are the units' short names."""
    cited = list(dict.fromkeys(unit for reply in replies for unit in reply["sources"]))
    pieces = [
        b.CitedPiece(
            printable(" ".join(reply["label"].split())),
            [cited.index(unit) + 1 for unit in reply["sources"]],
            reply["drop"],
            _is_weak(reply),
            reply.get("verdict", ""),
            percent(reply.get("verdict_probability", 0)),
        )
        for reply in replies
    ]
    sources = {}
    for number, unit in enumerate(cited, 1):
        citing = " ".join(reply["label"] for reply in replies if unit in reply["sources"])
        sources[number] = printable(_evidence(record.labels[unit], citing, QUOTED_WORDS[medium]))
    blocks: list[b.Block] = [b.Citations(pieces, sources)]

    for reply in replies:
        if "contradicted_by" in reply and not reply["sources"]:
            passage = printable(_evidence(reply["contradicted_by"], reply["label"], 50))
            blocks.append(b.Paragraph(f"Against {quote(reply['label'])}: {passage}"))
    noun = "passage" if record.by == "part" else record.by
    removed = "hidden" if record.knockout else "deleted"
    notes = [f"A {noun} is cited if the words are far less likely with it {removed}."]
    if any(piece.is_weak for piece in pieces):
        notes[0] += f" Weak: their log-odds fall by less than {WEAK_DROP:g}."
    if record.checked_by:
        notes.append(f"The verdicts are those of {model_name(record.checked_by)}, which can err.")
    else:
        notes.append("That shows what the model used, not that it is true: --check nli tests that.")
    if medium != "terminal":
        blocks.append(_effects_by_piece(replies, pieces, cited, names))
        notes.append("In the grid, each row is a piece of the reply. Citations are outlined.")
    lead = [b.Paragraph(f"Question: {one_line(record.question, 300)}")] if record.question else []
    return "Which parts of the prompt did the reply use?", blocks, lead, notes


def _evidence(passage: str, reply: str, count: int) -> str:
    """The `count` words of a passage that have most of the reply's, and … for the rest."""

    def plain(text: str) -> list[str]:
        return [re.sub(r"\W", "", word).casefold() for word in text.split()]

    words, own, wanted = passage.split(), plain(passage), set(plain(reply))
    if len(words) <= count:
        return shorten(" ".join(words), 12 * count)
    seen = Counter(own)
    matches = [len(word) / seen[word] if word in wanted else 0 for word in own]
    bump = 1 + np.hanning(count)  # so that the evidence lies near the middle
    start = int(np.convolve(matches, bump, "valid").argmax())
    return (
        "… " * (start > 0) + " ".join(words[start:][:count]) + " …" * (start + count < len(words))
    )


def _effects_by_piece(
    replies: list[Reply], pieces: list[b.CitedPiece], cited: list[int], names: Sequence[str]
) -> b.Matrix:
    effects = np.array([reply["effects"] for reply in replies], float)
    by_size = np.argsort(-np.nan_to_num(abs(effects), nan=-1).max(axis=0), kind="stable").tolist()
    shown = sorted({*cited, *(n for n in by_size[:GRID_PASSAGES] if not np.isnan(effects[0, n]))})
    marks = {unit: f"[{number}] " for number, unit in enumerate(cited, 1)}
    effects = effects[:, shown]
    return b.Matrix(
        effects,
        [shorten(piece.text, 40) for piece in pieces],
        [marks.get(n, "") + re.sub(r"^@\d+ ", "", names[n]) for n in shown],
        b.Extent(float(abs(effects).max(initial=5)), "signed"),
        decimals=1,
        outlined=[
            (row, shown.index(unit))
            for row, reply in enumerate(replies)
            for unit in reply["sources"]
        ],
    )
