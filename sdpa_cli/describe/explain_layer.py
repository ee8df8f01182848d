"""How `explain --all-heads` is shown: a layer's heads, concatenated and projected by W_O."""

import numpy as np

from sdpa_cli.checkpoint.names import TEXTBOOK
from sdpa_cli.describe.formula import BY_HAND, shape_text, strongest_keys, window_around
from sdpa_cli.formatting import plural, quote
from sdpa_cli.records.steps import LayerExplanation
from sdpa_cli.text import captions
from sdpa_cli.types import Array
from sdpa_cli.types import blocks as b

MAX_TOKENS = 14  # rows or keys that are drawn; more can't be read with a dozen heads side by side


def document(record: LayerExplanation, medium: b.Medium) -> b.Document:
    heads, frame = len(record.weights), record.frame
    names = ["head 0", *(["…"] if heads > 2 else []), f"head {heads - 1}"][:heads]
    title = f"MultiHead(Q, K, V) = Concat({', '.join(names)}) W_O"
    title += " + b" if record.output_bias.any() else ""
    subject = f"{captions.model_title(frame)} · layer {record.layer}, {plural(heads, 'head')}"
    if medium != "terminal":
        subject = f"{quote(frame.text)} · {subject}"
    if medium == "figure":
        notes = [_legend(record), *_model_notes(record)]
        return b.Document(title, [_diagram(record)], subject, notes=notes, notices=record.notices)

    lead = [b.Paragraph(record.choice, "faint")] if record.choice else []
    blocks: list[b.Block] = [_patterns(record), _outputs(record), _concat(record), _project(record)]
    if medium == "page":
        blocks.insert(0, b.Section([_diagram(record), b.Paragraph(_legend(record), "faint")]))
        return b.Document(title, blocks, subject, lead, notices=record.notices)
    if not record.focused:
        blocks.append(b.Paragraph("--focus WORD follows another row. -o layer.png draws it."))
    lead.insert(0, b.Paragraph(subject))
    return b.Document(title, blocks, lead=lead, notices=record.notices, in_steps=True)


def _model_notes(record: LayerExplanation) -> list[str]:
    """How this layer differs from plain multi-head self-attention."""
    notes, group = [], len(record.weights) // len(record.v)
    if record.frame.model == TEXTBOOK:
        notes.append(
            "The textbook model has one head, and its W_O is the identity, so joining and "
            "projecting change nothing. Leave out -m textbook to see several heads."
        )
    if group > 1:
        notes.append(f"Each head has its own Q, but groups of {group} share K and V.")
    if record.frame.attention == "cross":
        notes.append(
            "K and V come from the encoder, and each row is named for the token that it goes "
            "on to produce."
        )
    return notes


def _patterns(record: LayerExplanation) -> b.Section:
    keys = _shown_keys(record)
    text = [f"Every head works the formula by itself. These are its weights for {_query(record)}."]
    if len(keys) < len(record.keys):
        text.append(f"Only the {len(keys)} strongest keys are shown; --json has all.")
    numbers, columns = record.weights[:, record.row, keys], [record.keys[key] for key in keys]
    decimals = 3 if len(keys) < 10 else 2
    matrix = b.Matrix(numbers, _head_names(record), columns, b.Extent(1), decimals)
    remark = f"{shape_text(record.weights.shape[1:])} for each head, one row shown"
    paragraph = b.Paragraph(" ".join(text + _model_notes(record)))
    return b.Section([paragraph, matrix], "1. Side by side", remark)


def _outputs(record: LayerExplanation) -> b.Section:
    text = b.Paragraph(f"With those weights each head mixes its values, for {_query(record)}.")
    matrix = _vectors(record.head_outputs[:, record.row], _head_names(record))
    remark = f"{shape_text(record.head_outputs.shape[1:])} for each head, one row shown"
    return b.Section([text, matrix], "2. Each head's output", remark)


def _concat(record: LayerExplanation) -> b.Section:
    heads, _, size = record.head_outputs.shape
    text = b.Paragraph(
        f"The outputs are concatenated, with no arithmetic: {heads} × {size} = "
        f"{heads * size} numbers for each token."
    )
    matrix = _vectors(record.joined[[record.row]], [record.queries[record.row]])
    remark = f"{shape_text(record.joined.shape)}, one row shown"
    return b.Section([text, matrix], "3. Joined", remark)


def _project(record: LayerExplanation) -> b.Section:
    output, size = record.output[record.row], record.head_outputs.shape[2]
    text = (
        f"W_O is {record.joined.shape[1]} × {len(output)}. Each head's output is multiplied by "
        f"its own {size} rows of it, so the product adds up one vector from each head. Their "
        f"lengths, for {_query(record)}:"
    )
    norms = record.added[:, record.row].tolist()
    strongest = record.weights[:, record.row].argmax(axis=1)
    extent = b.Extent(max(norms) or 1, "amount")
    columns: list[b.Column] = [
        b.TextColumn("head", _head_names(record), tone="strong"),
        b.TextColumn("strongest key", [record.keys[key] for key in strongest]),
        b.BarColumn("length", [f"{norm:.2f}" for norm in norms], norms, extent),
    ]
    rows = {"output": output}
    if record.output_bias.any():
        rows = {"sum of heads": output - record.output_bias, "bias b": record.output_bias, **rows}
    matrix = _vectors(np.stack(list(rows.values())), list(rows))
    blocks: list[b.Block] = [b.Paragraph(text), b.Table(columns), matrix]
    if record.frame.model != TEXTBOOK:
        text = "That is the layer's attention output. Its residual sum and norms come next."
        blocks.append(b.Paragraph(text, "faint"))
    remark = f"{shape_text(record.output.shape)}, one row shown"
    return b.Section(blocks, "4. Through W_O", remark)


def _legend(record: LayerExplanation) -> str:
    legend = (
        f"Each row is a token; the outlined one is {_query(record)}. In the vectors, orange is "
        "negative and blue positive. W_O is drawn as a schematic: each band is the rows that "
        "multiply one head's output."
    )
    if record.mask is not None:
        legend += " Hatched cells are masked."
    if max(record.weights.shape[1:]) > MAX_TOKENS:
        legend += (
            f" Only {MAX_TOKENS} rows and that row's {MAX_TOKENS} strongest keys are drawn, "
            "at most."
        )
    return legend


def _diagram(record: LayerExplanation) -> b.HeadConcat:
    rows, keys = window_around(record.row, len(record.queries), MAX_TOKENS), _shown_keys(record)
    labels, columns = record.queries[rows], [record.keys[key] for key in keys]
    masked = None if record.mask is None else ~record.mask[rows, keys]
    return b.HeadConcat(
        [
            b.Matrix(pattern[rows, keys], labels, columns, b.Extent(1), masked=masked)
            for pattern in record.weights
        ],
        _vectors(record.joined[rows], labels),
        _vectors(record.output[rows], labels),
        has_bias=bool(record.output_bias.any()),
        outlined=record.row - rows.start,
        tokens=len(record.queries),
    )


def _shown_keys(record: LayerExplanation) -> list[int]:
    return strongest_keys(record.weights[:, record.row].max(axis=0), MAX_TOKENS)


def _query(record: LayerExplanation) -> str:
    return quote(record.queries[record.row])


def _head_names(record: LayerExplanation) -> list[str]:
    return [captions.head_name(record.layer, head) for head in range(len(record.weights))]


def _vectors(numbers: Array, labels: list[str]) -> b.Matrix:
    decimals, max_parts = (4, 4) if numbers.shape[1] <= BY_HAND else (2, 0)
    return b.Matrix(numbers, labels, None, b.Extent.around_zero(numbers), decimals, max_parts)
