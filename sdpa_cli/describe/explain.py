"""How `explain` and `compute` are shown: as a walkthrough, a diagram or an interactive page."""

import numpy as np

from sdpa_cli.describe.formula import (
    formula,
    input_steps,
    output_steps,
    qkv_steps,
    scale_comparison,
    scaling_step,
    score_sentences,
    score_steps,
    step_title,
    strongest_keys,
    tokens_text,
    window_around,
)
from sdpa_cli.describe.walkthrough import Walkthrough
from sdpa_cli.formatting import plural, quote
from sdpa_cli.ops import entropy
from sdpa_cli.records.json_form import Json, rounded
from sdpa_cli.records.steps import Explanation
from sdpa_cli.text import captions
from sdpa_cli.types import blocks as b

DIAGRAM_TOKENS = 64  # with more, the diagram can't be read at the width of a page
DIAGRAM_DIMENSIONS = 512
COMPARED_KEYS = 14  # in the diagram's bar chart


def document(result: Explanation, medium: b.Medium) -> b.Document:
    head, title = result.head, formula(result)
    subject = "your own matrices, in float64"
    if head:
        place = captions.layers_and_heads([head.layer], [head.index])
        subject = f"{captions.model_title(head.frame)} · {place}"
        if medium != "terminal":
            subject = f"{quote(head.frame.text)} · {subject}"
    if medium == "figure":
        diagram, legend = _diagram(result)
        notes = [legend, *score_sentences(result)]
        return b.Document(title, [diagram], subject, notes=notes, notices=result.notices)

    if medium == "page" and max(*result.weights.shape, len(result.v[0]) / 4) <= DIAGRAM_TOKENS:
        return b.Document(title, [_lesson(result)], subject, notices=result.notices)

    lead = [b.Paragraph(head.choice, "faint")] if head and head.choice else []
    blocks: list[b.Block] = [*Walkthrough(result).sections()]
    if medium == "page":
        return b.Document(title, blocks, subject, lead, notices=result.notices)
    if not result.focused:
        name = "WORD" if head else "@0"
        blocks.append(b.Paragraph(f"--focus {name} follows one row through the sums."))
    blocks.append(b.Paragraph("-o page.html writes a page where you can point at any number."))
    lead.insert(0, b.Paragraph(subject))
    return b.Document(title, blocks, lead=lead, notices=result.notices, in_steps=True)


def _diagram(result: Explanation) -> tuple[b.MatrixChain, str]:
    """The matrices from Q and Kᵀ to the output, cropped if they are large, and a legend."""
    row, (query_count, key_count) = result.row, result.weights.shape
    rows = window_around(row, query_count, DIAGRAM_TOKENS)
    keys = window_around(int(result.weights[row].argmax()), key_count, DIAGRAM_TOKENS)
    q, k, v = qkv_steps(result, rows, keys)
    scores, (weights, output) = score_steps(result, rows), output_steps(result, rows)
    # The scores share one colour scale, so that the division shows as a fading.
    score_extent = b.Extent.around_zero(np.stack([step.numbers[:, keys] for step in scores]))

    steps = []
    for step in (q, k, *(s for s in scores if s.name != "Not scaled"), weights, v, output):
        by_key = step is k or step is v
        labels = result.keys[keys] if by_key else result.queries[rows]
        if step.kind == "vectors":
            numbers = step.numbers[:, :DIAGRAM_DIMENSIONS]
            matrix = b.Matrix(numbers, labels, None, b.Extent.around_zero(numbers))
        else:
            extent = b.Extent(float(step.numbers.max())) if step is weights else score_extent
            matrix = b.Matrix(step.numbers[:, keys], labels, result.keys[keys], extent)
            if result.mask is not None and step.name in ("Masked", "Weights"):
                matrix = matrix._replace(masked=~result.mask[rows, keys])
        outlined = None if by_key else row - rows.start
        name = step_title(result, step)
        if step is k:
            name = "Kᵀ" if name == "K" else f"Kᵀ = ({name.removeprefix('K = ')})ᵀ"
        steps.append(b.ChainStep(step.operator, name, matrix, outlined, transposed=step is k))

    legend = (
        f"Each row is a token; the outlined one is {quote(result.queries[row])}. Kᵀ is K "
        "transposed, with a column for each key. Orange is negative and blue positive."
    )
    if result.mask is not None:
        legend += " Hatched cells are masked."
    if max(query_count, key_count) > DIAGRAM_TOKENS:
        legend += (
            f" Only queries {rows.start} to {rows.stop - 1} of {query_count:,} and keys "
            f"{keys.start} to {keys.stop - 1} of {key_count:,} are drawn; --focus moves them."
        )
    if max(result.q.shape[1], result.v.shape[1]) > DIAGRAM_DIMENSIONS:
        legend += f" Only the first {DIAGRAM_DIMENSIONS} numbers of each vector are drawn."
    return b.MatrixChain(steps, _scale_bars(result) if result.why_scale else None), legend


def _scale_bars(result: Explanation) -> b.PairedBars:
    compared = strongest_keys(result.weights[result.row], COMPARED_KEYS)
    distributions, _ = scale_comparison(result)
    first, second = (p[compared].tolist() for p in distributions.values())
    name, other = (f"{name}: entropy {entropy(p):.2f}" for name, p in distributions.items())
    labels = [result.keys[key] for key in compared]
    return b.PairedBars("Why scale?", labels, (first, second), (name, other))


def _lesson(result: Explanation) -> b.Lesson:
    """What the interactive page needs to work the formula again, with or without its switches."""
    head, size, everything = result.head, result.q.shape[1], slice(None)
    visible = np.ones(result.weights.shape, bool) if result.mask is None else result.mask
    can_be_causal = len(result.queries) == len(result.keys) > 1
    can_be_causal &= not head or head.frame.attention != "cross"
    is_scaled = result.scale != 1
    scaling = scaling_step(result)[0] if is_scaled else f"÷ √{size}"

    q, k, v = qkv_steps(result, everything, everything)
    steps = [(q, "query"), (k, "key"), (v, "key")]
    texts, place = {"scale-name": f"Scale ({scaling})"}, None
    if head:
        steps.insert(0, (input_steps(head, everything)[1], "query"))
        texts |= {"choice": head.choice, "tokens-text": tokens_text(head)}
    if head and (model := head.architecture) and model.layers > head.layer:
        text = (
            f"This model has {plural(model.layers, 'layer')} of {plural(model.heads, 'head')}. A "
            "head is one copy of the formula, with its own W_Q, W_K and W_V. This page follows "
            f"head {head.index} of layer {head.layer}, both counted from 0."
        )
        place = {"layer": head.layer, "head": head.index, "text": text}
        place |= {"layers": model.layers, "heads": model.heads}
    data: Json = {step.name.lower(): rounded(step.numbers) for step, _ in steps}
    data["matrices"] = [
        {
            "name": step.name.lower(),
            "title": step_title(result, step),
            "text": step.text,
            "side": side,
        }
        | {"labels": result.keys if side == "key" else result.queries}
        for step, side in steps
    ]
    row = result.weights[result.row] * (~head.frame.sink_mask if head else 1)
    data |= {"queries": result.queries, "keys": result.keys, "place": place}
    data |= {"query": result.row, "key": int(row.argmax()), "visible": visible.tolist()}
    data |= {"scale": result.scale if is_scaled else size**-0.5, "scaling": scaling}
    data |= {"isScaled": is_scaled, "softcap": result.softcap, "canBeCausal": can_be_causal}
    data["causal"] = can_be_causal and not np.triu(visible, 1).any()
    data["bias"] = None if result.bias is None else rounded(result.bias)
    return b.Lesson(data | {"biasIsScaled": bool(result.terms)}, texts)
