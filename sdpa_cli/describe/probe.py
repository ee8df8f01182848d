"""How `probe` is shown."""

from sdpa_cli.formatting import as_label, model_name, plural
from sdpa_cli.records.heads import NEAR_TIE, Relations
from sdpa_cli.text import captions
from sdpa_cli.types import blocks as b


def document(record: Relations, medium: b.Medium) -> b.Document:
    notes = [
        captions.HEAD_NAMES,
        "A head is right when a word's strongest other word is its partner. The baseline "
        "always guesses the word at one fixed offset. Where the two directions are within "
        f"{NEAR_TIE}, the labelled one is shown first.",
        "Each head is chosen and scored on the same links, which inflates its accuracy.",
    ]
    if any((row.tied or 1) > 1 for row in record.rows):
        notes.append(
            "1 of N: N heads are right equally often, and the one shown gives the links "
            "the most weight."
        )
    beats = [row.beats_baseline for row in record.rows]
    if not all(beats):
        notes.append("† No better than the baseline, or by no more than luck can explain.")
    lead = [] if any(beats) else [b.Paragraph("No head clearly beats the baseline.")]
    title = f"The best head for each relation, over {plural(record.links, 'link')}"
    subject = model_name(record.model)
    return b.Document(title, [_table(record, medium)], subject, lead, notes, record.notices)


def _table(record: Relations, medium: b.Medium) -> b.Table:
    """Relations whose best head may be best by luck come last."""
    rows = sorted(record.rows, key=lambda row: not row.beats_baseline)
    faint = [n for n, row in enumerate(rows) if not row.beats_baseline]
    counts = [f"{row.count:,}" for row in rows]
    names = [captions.head_name(r.layer, r.head) + (" " if r.beats_baseline else "†") for r in rows]
    directions = [r.direction.replace("dependent", "dep").replace("->", "→") for r in rows]
    columns: list[b.Column] = [
        b.TextColumn("relation", [as_label(row.relation) for row in rows], "<", "strong"),
        b.TextColumn("count", counts),
        b.TextColumn("head ", names, tone="strong"),
        b.TextColumn("direction", list(map(as_label, directions)), "<"),
    ]
    if any(ties := [f"1 of {row.tied}" if (row.tied or 1) > 1 else "" for row in rows]):
        columns.insert(3, b.TextColumn("", ties, "<", "faint"))
    accuracies, baselines = [row.accuracy for row in rows], [row.baseline for row in rows]
    texts, extent = [f"{value:.3f}" for value in accuracies], b.Extent(1)
    if medium == "figure":
        bars = b.BarColumn("accuracy", texts, accuracies, extent, baselines, "best fixed offset")
        return b.Table([*columns, bars], faint)
    others = [
        f"{captions.head_name(row.other_layer, row.other_head)} {row.other_accuracy:.3f}"
        for row in rows
    ]
    columns += [
        b.ShadedColumn("accuracy", texts, accuracies, extent),
        b.ShadedColumn("baseline", [f"{value:.3f}" for value in baselines], baselines, extent),
        b.TextColumn("offset", [f"{row.offset:+d}" for row in rows]),
        b.TextColumn("other way", others, tone="faint"),
    ]
    return b.Table(columns, faint)
