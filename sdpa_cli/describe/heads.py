"""How `heads` is shown."""

import numpy as np

from sdpa_cli.formatting import format_weight, model_name, plural
from sdpa_cli.options import SCORES, HeadScore
from sdpa_cli.records.heads import LABELS, Profiles
from sdpa_cli.text import captions
from sdpa_cli.types import blocks as b

LISTED = 10  # heads for each label

NAMES: dict[HeadScore, tuple[str, str]] = {
    "previous": ("prev", "share on the previous token"),
    "next": ("next", "share on the next token"),
    "self": ("self", "share on the same token"),
    "special": ("spec", "share on special tokens"),
    "punctuation": ("punct", "share on punctuation"),
    "duplicate": ("dup", "duplicate-token score"),
    "induction": ("ind", "induction score"),
    "entropy": ("entr", "entropy (nats)"),
    "distance": ("dist", "mean distance (tokens)"),
}
"""Each score's column heading and full name."""

UNBOUNDED = ("entropy", "distance")  # the other scores lie between 0 and 1


def document(record: Profiles, medium: b.Medium) -> b.Document:
    notes = [
        captions.HEAD_NAMES,
        "Duplicate and induction come from random tokens repeated once: the share on a token's "
        "first occurrence, and on what followed it.",
    ]
    if medium != "terminal":
        notes.insert(0, "Outlined heads have the label that goes with the score.")
    legend = "; ".join(f"{heading}: {name}" for heading, name in NAMES.values())
    table: list[b.Block] = [_table(record), b.Paragraph(f"{legend}.", "faint")]
    grids = [_grids(record)] if record.has_every_head else []
    blocks = {
        "terminal": table + (grids if record.sort else [_by_label(record)]),
        "figure": grids or table,
        "page": grids + table,
    }[medium]
    lead = [b.Paragraph(caveat)] if (caveat := _sort_caveat(record)) else []
    return b.Document(_title(record), blocks, model_name(record.model), lead, notes, record.notices)


def _title(record: Profiles) -> str:
    texts = plural(record.texts, "built-in paragraph" if record.built_in_texts else "text")
    return f"Where each {'encoder head' if record.encoder_only else 'head'} attends, over {texts}"


def _sort_caveat(record: Profiles) -> str:
    """A sentence for when the top of the ranking is no finding."""
    if not record.sort:
        return ""
    scores, name = record.scores[record.sort], NAMES[record.sort][1]
    if scores.size > 1 and np.ptp(scores) < 1e-5:
        return f"Every head has the same {name} on these texts, so the order means nothing."
    if record.sort in LABELS and np.nanmax(scores) < LABELS[record.sort][0]:
        threshold, label = LABELS[record.sort]
        return f'No head\'s {name} reaches {threshold}, which the label "{label}" needs.'
    return ""


def _extent(record: Profiles, score: HeadScore) -> b.Extent:
    if score in UNBOUNDED:
        return b.Extent(max(float(np.nanmax(record.scores[score])), 1.01), "amount")
    return b.Extent(1)


def _table(record: Profiles) -> b.Table:
    names = [captions.head_name(row.layer, row.head) for row in record.rows]
    columns: list[b.Column] = [b.TextColumn("head", names, tone="strong")]
    for score in SCORES:
        values = [row.scores[score] for row in record.rows]
        texts = [f"{value:.1f}" if score in UNBOUNDED else format_weight(value) for value in values]
        columns.append(b.ShadedColumn(NAMES[score][0], texts, values, _extent(record, score)))
    columns.append(b.TextColumn("label", [row.label or "" for row in record.rows], "<"))
    return b.Table(columns)


def _grids(record: Profiles) -> b.Block:
    """The sorted score's grid with its numbers, or else a small grid for each score."""
    if record.sort:
        return _grid(record, record.sort)
    layers = len(record.scores["self"])
    return b.Panels([_grid(record, score) for score in SCORES], across=3 if layers <= 16 else 5)


def _grid(record: Profiles, score: HeadScore) -> b.HeadGrid:
    layers, heads = record.scores[score].shape
    labelled = [row for row in record.rows if score in LABELS and row.label == LABELS[score][1]]
    return b.HeadGrid(
        record.scores[score],
        range(layers),
        range(heads),
        _extent(record, score),
        title=NAMES[score][1],
        marked=[(row.layer, row.head) for row in labelled],
        small=not record.sort,
    )


def _by_label(record: Profiles) -> b.Section:
    lines = []
    for label in sorted({row.label for row in record.rows if row.label}):
        names = [captions.head_name(r.layer, r.head) for r in record.rows if r.label == label]
        more = f" and {len(names) - LISTED} more" if len(names) > LISTED else ""
        lines.append(f"{label}: {' '.join(names[:LISTED])}{more}")
    paragraphs = map(b.Paragraph, lines or ["None of these heads earns a label."])
    hint = b.Paragraph("--sort NAME --top 10 ranks the heads by one score.", "faint")
    return b.Section([*paragraphs, hint])
