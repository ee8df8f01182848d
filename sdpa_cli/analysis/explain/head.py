"""The result of `explain` and `compute`: every step of softmax(QKᵀ / √dₖ) V for one head."""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Literal, NamedTuple, TypedDict

import numpy as np

from sdpa_cli.attention import scaled_dot_product_attention, score
from sdpa_cli.checkpoint.names import TEXTBOOK
from sdpa_cli.errors import Notice
from sdpa_cli.formatting import format_number, plural, printable, quote
from sdpa_cli.models.positions import TO_CONTENT, TO_POSITION
from sdpa_cli.ops import entropy
from sdpa_cli.options import STEP_FORMATS
from sdpa_cli.text import captions
from sdpa_cli.types import Array, MapAxes, Mask, OutputNeeds
from sdpa_cli.types import blocks as b
from sdpa_cli.types.map_records import axes_record, read_axes
from sdpa_cli.types.maps import LEARNED_SINK
from sdpa_cli.types.result import SCHEMA, AnalysisResult, Arrays, Record, read_notices, rounded

MAX_ROWS = 20  # of a matrix in the walkthrough
LONG_TEXT = 60  # with more tokens, the walkthrough follows one query, so that it fits two screens
BY_HAND = 4  # vectors up to this long can be checked on paper, so they get more decimals
DIAGRAM_TOKENS = 64  # with more, the diagram can't be read at the width of a page
DIAGRAM_DIMENSIONS = 512
COMPARED_KEYS = 14  # in the diagram's bar chart

SINK_WARNING = Notice(
    "sink",
    "With no start token, a decoder's first word is an attention sink, so a large weight there "
    "may be no link at all. --bos adds a start token.",
    general=True,
)

# What the first layer receives, by the model's position scheme.
_FIRST_LAYER_INPUT = {
    "textbook": "Each embedding plus a sinusoidal encoding of its position, to one decimal.",
    "none": "The embeddings alone. Nothing marks a position, so a word is the same wherever it is.",
    "sinusoidal": "The embeddings plus a fixed sinusoidal encoding of each position.",
    "learned": "The embeddings plus learned vectors that mark each position, normalised.",
    "rotary": "The embeddings, normalised. In this model, position comes in at a later step.",
    "bias": "The embeddings, normalised. In this model, position comes in at a later step.",
}
# The terms of DeBERTa's disentangled attention (He et al. 2021): name, column heading, meaning.
_RELATIVE_TERMS = {
    TO_POSITION: (
        "Content → position",
        "c→p",
        "each distance between two tokens has a learned key too. This is the query's dot product "
        "with the key of the distance, scaled alike.",
    ),
    TO_CONTENT: (
        "Position → content",
        "p→c",
        "each distance has a learned query too. This is its dot product with the token's key, "
        "scaled alike.",
    ),
}
_MASK_EFFECT = "A hidden score becomes −∞, and e to that power is 0."


@dataclass(frozen=True, kw_only=True)
class Architecture:
    """What the walkthrough says about a layer. The defaults claim nothing."""

    layers: int = 1
    heads: int = 1
    key_heads: int = 1
    positions: str = ""  # the model's position scheme
    causal: bool = False
    window: int | None = None  # the sliding window
    rotary_dimensions: int = 0
    rotary_gain: float = 1
    qk_norm: bool = False


@dataclass(frozen=True, kw_only=True, eq=False)
class ModelHead:
    """The head of a model from which Q, K and V were taken."""

    frame: MapAxes
    layer: int
    index: int
    key_head: int
    architecture: Architecture | None  # early releases didn't store it
    ids: list[int]  # of the tokens that the queries were computed from
    tokens: list[str]  # their labels, which in cross-attention lag one behind the rows'
    embeddings: Array  # [queries, embedding width]
    x: Array  # [queries, width]: the input of the Q projection
    choice: str  # why this head was picked, if the user didn't name it

    @property
    def is_textbook(self) -> bool:
        return self.frame.model == TEXTBOOK


@dataclass(kw_only=True, eq=False)
class Explanation(AnalysisResult):
    """One head's `q`, `k`, `v`, `dot`, `scores`, `weights` and `output`, as arrays."""

    formats = STEP_FORMATS

    queries: list[str]  # labels, safe to print
    keys: list[str]
    q: Array  # [queries, dₖ]
    k: Array  # [keys, dₖ]
    v: Array  # [keys, dᵥ]
    scale: float
    mask: Mask | None  # [queries, keys]: True where visible
    bias: Array | None = None  # [queries, keys]
    terms: dict[str, Array] = field(default_factory=dict)  # DeBERTa's, which sum to the bias
    softcap: float | None = None
    dot: Array  # [queries, keys]: QKᵀ
    scores: Array  # [queries, keys]: the input of the softmax, −∞ where masked
    weights: Array  # [queries, keys]
    output: Array  # [queries, dᵥ]
    row: int  # the query that serves as the example
    focused: bool  # whether --focus named that query
    head: ModelHead | None = None  # None for `compute`
    why_scale: bool = False  # also compare the weights with those of unscaled scores
    notices: Sequence[Notice]

    @property
    def working(self) -> "Explanation":
        """The result itself. Earlier releases kept the scale, mask and bias under this name."""
        return self

    @cached_property
    def other_weights(self) -> Array:
        """The example row's weights without the scale, or with 1/√dₖ if the scale is 1."""
        rows = slice(self.row, self.row + 1)
        scale = self.q.shape[1] ** -0.5 if self.scale == 1 else 1
        bias = None if self.bias is None else self.bias[rows]
        if self.terms and bias is not None:  # these terms are scaled like the dot product
            bias = bias * (scale / self.scale)
        mask = None if self.mask is None else self.mask[rows]
        _, weights = scaled_dot_product_attention(
            self.q[rows], self.k, self.v, scale=scale, mask=mask, bias=bias, softcap=self.softcap
        )
        return np.asarray(weights[0])

    def for_output(self, needs: OutputNeeds) -> "Explanation":
        smaller = "a shorter text" if self.head else "smaller matrices"
        needs.check(4, len(self.queries), len(self.keys), smaller)
        return self

    @property
    def labels(self) -> list[str]:
        return self.queries

    def table(self) -> list[Record]:
        return [
            {"query_index": i, "query": self.queries[i], "key_index": j, "key": self.keys[j]}
            | {"dot": self.dot[i, j], "score": self.scores[i, j], "weight": weight}
            for (i, j), weight in np.ndenumerate(self.weights)
        ]

    def as_array(self) -> Array:
        return self.weights

    def record(self, top: int) -> Record:
        record: Record = {"schema": SCHEMA, "queries": self.queries, "keys": self.keys}
        if head := self.head:
            record = axes_record(head.frame) | {
                "layer": head.layer,
                "head": head.index,
                "key_head": head.key_head,
                "architecture": head.architecture and asdict(head.architecture),
                "choice": head.choice,
                "ids": head.ids,
                "input_tokens": head.tokens,
                "embeddings": rounded(head.embeddings),
                "x": rounded(head.x),
            }
        record |= {"focus": self.row if self.focused else None, "example": self.row}
        if self.why_scale:
            record["why_scale"] = True
        # Lists of floats take four times the memory of arrays, so equal inputs share theirs.
        q = rounded(self.q)
        k = q if self.k is self.q else rounded(self.k)
        v = k if self.v is self.k else rounded(self.v)
        record |= {"q": q, "k": k, "v": v, "dot": rounded(self.dot), "scale": self.scale}
        if self.bias is not None:
            record["bias"] = rounded(self.bias)
        record |= {name: rounded(term) for name, term in self.terms.items()}
        if self.softcap is not None:
            record["softcap"] = self.softcap
        if self.mask is not None:
            record["mask"] = self.mask.tolist()
        return record | {
            "scores": [[None if n == -np.inf else n for n in row] for row in rounded(self.scores)],
            "weights": rounded(self.weights),
            "output": rounded(self.output),
            "warnings": [notice.text for notice in self.notices if notice.code != "sink"],
        }

    @classmethod
    def from_record(cls, record: Record, arrays: Arrays) -> "Explanation":
        head = _read_head(record) if "model" in record else None
        if head:
            queries, keys = axis_labels(head.frame)
        else:
            queries, keys = ([printable(str(x)) for x in record[k]] for k in ("queries", "keys"))
        # `decimals_needed` forgives rounding errors in float32, so the textbook's stay short.
        dtype = np.float32 if head and head.is_textbook else np.float64
        shape = len(queries), len(keys)

        def matrix(name: str, rows: int, columns: int | None = None) -> Array:
            return read_array(record, name, (rows, columns), dtype)

        q, v = matrix("q", len(queries)), matrix("v", len(keys))
        scores = np.array(record["scores"], dtype).reshape(shape)  # null becomes NaN
        sink = [SINK_WARNING] if head and head.frame.sink else []
        return cls(
            queries=queries,
            keys=keys,
            q=q,
            k=matrix("k", len(keys), q.shape[1]),
            v=v,
            scale=float(record["scale"]),
            mask=matrix("mask", *shape) != 0 if "mask" in record else None,
            bias=matrix("bias", *shape) if "bias" in record else None,
            terms={name: matrix(name, *shape) for name in _RELATIVE_TERMS if name in record},
            softcap=float(record["softcap"]) if "softcap" in record else None,
            dot=matrix("dot", *shape),
            scores=np.where(np.isnan(scores), -np.inf, scores),
            weights=matrix("weights", *shape),
            output=matrix("output", len(queries), v.shape[1]),
            row=read_example_row(record),
            focused=record["focus"] is not None,
            head=head,
            why_scale=bool(record.get("why_scale")),
            notices=[*read_notices(record), *sink],
        )

    def describe(self, medium: b.Medium) -> b.Document:
        head, title = self.head, _formula(self)
        subject = "your own matrices, in float64"
        if head:
            place = captions.layers_and_heads([head.layer], [head.index])
            subject = f"{captions.model_title(head.frame)} · {place}"
            if medium != "terminal":
                subject = f"{quote(head.frame.text)} · {subject}"
        if medium == "figure":
            diagram, legend = _diagram(self)
            notes = [legend, *_score_sentences(self)]
            return b.Document(title, [diagram], subject, notes=notes, notices=self.notices)

        if medium == "page" and max(*self.weights.shape, len(self.v[0]) / 4) <= DIAGRAM_TOKENS:
            return b.Document(title, [_lesson(self)], subject, notices=self.notices)

        lead = [b.Paragraph(head.choice, "faint")] if head and head.choice else []
        blocks: list[b.Block] = [*_Walkthrough(self).sections()]
        if medium == "page":
            return b.Document(title, blocks, subject, lead, notices=self.notices)
        if not self.focused:
            name = "WORD" if head else "@0"
            blocks.append(b.Paragraph(f"--focus {name} follows one row through the sums."))
        blocks.append(b.Paragraph("-o page.html writes a page where you can point at any number."))
        lead.insert(0, b.Paragraph(subject))
        return b.Document(title, blocks, lead=lead, notices=self.notices, in_steps=True)


class Steps(TypedDict):
    dot: Array
    scores: Array
    weights: Array
    output: Array


def apply_formula(
    q: Array,
    k: Array,
    v: Array,
    scale: float,
    mask: Mask | None,
    bias: Array | None = None,
    softcap: float | None = None,
) -> Steps:
    """The intermediate matrices and the output, from the same functions that the models use."""
    output, weights = scaled_dot_product_attention(
        q, k, v, scale=scale, mask=mask, bias=bias, softcap=softcap
    )
    scores = score(q, k, scale, mask, bias, softcap)
    return {"dot": score(q, k, 1), "scores": scores, "weights": weights, "output": output}


def axis_labels(frame: MapAxes) -> tuple[list[str], list[str]]:
    """The printable labels of the queries and of the keys."""
    return captions.labels(frame, frame.queries), captions.labels(frame, frame.keys)


def read_array(
    record: Record, name: str, shape: Sequence[int | None], dtype: type = np.float64
) -> Array:
    """A record's array of finite numbers. None in `shape` allows any length."""
    array: Array = np.array(record[name], dtype)
    expected = tuple(n or m for n, m in zip(shape, array.shape, strict=True))
    if not (array.shape == expected and array.size and np.isfinite(array).all()):
        raise ValueError(f"its {name} has the wrong shape, or a number that isn't finite")
    return array


def read_example_row(record: Record) -> int:
    """The query to follow. Early releases stored only --focus; without it, take the last word."""
    count = len(record["queries"])
    words = [n for n, part in enumerate(record.get("query_parts", [])) if part != "special"]
    row = record.get("example", record["focus"])
    if row is None:
        return words[-1] if words else count - 1
    if not 0 <= int(row) < count:
        raise ValueError("its example isn't one of its queries")
    return int(row)


def _read_head(record: Record) -> ModelHead:
    frame, architecture = read_axes(record | {"focus": None}), record.get("architecture")
    tokens = record.get("input_tokens") or axis_labels(frame)[0]
    if not len(tokens) == len(record["ids"]) == len(frame.queries):
        raise ValueError("its ids don't match its queries")
    return ModelHead(
        frame=frame,
        layer=int(record["layer"]),
        index=int(record["head"]),
        key_head=int(record["key_head"]),
        architecture=Architecture(**architecture) if architecture else None,
        ids=[int(token) for token in record["ids"]],
        tokens=[printable(str(token)) for token in tokens],
        embeddings=read_array(record, "embeddings", (len(tokens), None)),
        x=read_array(record, "x", (len(tokens), None)),
        choice=printable(str(record.get("choice", ""))),
    )


def window_around(index: int, total: int, count: int) -> slice:
    """Up to `count` of `total` consecutive items, centred on `index` where there is room."""
    first = min(max(index - count // 2, 0), max(total - count, 0))
    return slice(first, min(first + count, total))


def strongest_keys(weights: Array, count: int) -> list[int]:
    """The indices of the `count` largest of a row's weights, in the order of the text."""
    return sorted(np.argsort(-weights, kind="stable")[:count].tolist())


def shape_text(shape: Sequence[int]) -> str:
    return " × ".join(map(str, shape))


# The steps of the formula, each with a sentence that is true of this model.


class _Step(NamedTuple):
    name: str
    operator: str  # how it follows from the previous step
    text: str
    numbers: Array  # only the rows that were asked for
    kind: Literal["vectors", "scores", "weights"] = "scores"
    heading: str = ""  # of its column in the table for one query, if it has one


def _formula(result: Explanation) -> str:
    if math.isclose(result.scale, result.q.shape[1] ** -0.5):
        scores = "QKᵀ / √dₖ"
    elif result.terms:
        scores = f"QKᵀ / √({1 + len(result.terms)}dₖ)"
    else:
        scores = "QKᵀ" if result.scale == 1 else f"{result.scale:.3g} QKᵀ"
    if result.bias is not None:
        scores += " + bias"
    if result.softcap:
        scores = f"cap({scores})"
    return f"Attention(Q, K, V) = softmax({scores}) V"


def _input_steps(head: ModelHead, rows: slice) -> list[_Step]:
    """From the token ids to the layer's input."""
    lookup = "Each id picks one row of a learned table. The same token always gets the same vector."
    if head.is_textbook:
        lookup = "Nothing is learned here: each word's vector is a fixed hash of its letters."
    positions = head.architecture.positions if head.architecture else ""
    x = _FIRST_LAYER_INPUT.get(positions, "The embeddings, as the first layer receives them.")
    widths = head.embeddings.shape[1], head.x.shape[1]
    if widths[0] != widths[1]:
        x += f" A learned projection takes them from {widths[0]} numbers to {widths[1]}."
    if head.layer > 0 or head.frame.attention == "cross":
        x = (
            "What reaches this head: each token's vector after all the attention and feed-forward "
            "steps before it, normalised. Each row already carries some of its context."
        )
    return [
        _Step("Embeddings", "", lookup, head.embeddings[rows], "vectors"),
        _Step("X", "→", x, head.x[rows], "vectors"),
    ]


def _qkv_steps(result: Explanation, rows: slice, keys: slice) -> list[_Step]:
    q, k, v = _projection_texts(result.head, result.q.shape[1]) if result.head else ("", "", "")
    q = f"A query is what a token is looking for. {q}"
    k = f"A key is what a token offers to be matched against. {k}"
    v = f"A value is what a token passes on to those that attend to it. {v}"
    return [
        _Step("Q", "", q.strip(), result.q[rows], "vectors"),
        _Step("K", "·", k.strip(), result.k[keys], "vectors"),
        _Step("V", "×", v.strip(), result.v[keys], "vectors"),
    ]


def _projection_texts(head: ModelHead, size: int) -> tuple[str, str, str]:
    """How this head's Q, K and V are computed."""
    if head.is_textbook:
        return "Here Q is simply X.", "Here K is simply X.", "Here V is simply X."
    layer, is_cross = head.architecture or Architecture(), head.frame.attention == "cross"
    source = "the encoder's output" if is_cross else "X"
    then = ", normalised" if layer.qk_norm else ""
    shape = f"a learned matrix of {shape_text((head.x.shape[1], size))}"
    v = f"It is {source} times W_V, a third such matrix."
    if rotated := layer.rotary_dimensions:
        part = "" if rotated == size else f" in its first {rotated:d} numbers"
        then += f", then rotated{part} by the token's position"
        then += f" and multiplied by {layer.rotary_gain:.3g}" if layer.rotary_gain != 1 else ""
        v += " It is never rotated."
    q = f"It is X times W_Q, {shape}{then}. Many models add a bias too."
    if is_cross:
        q += " Each row is named for the token that it goes on to produce."
    k = f"It is {source} times W_K, another learned matrix{then}."
    if layer.key_heads < layer.heads:
        k += (
            f" {layer.heads:d} query heads share {plural(layer.key_heads, 'key head')}, "
            f"and this one uses number {head.key_head}."
        )
    return q, k, v


def _score_steps(result: Explanation, rows: slice) -> list[_Step]:
    """From QKᵀ to the input of the softmax, with only the steps that this model has."""
    text = "Each query's dot product with each key: multiply their numbers in pairs, and add up."
    (operator, scaling), scores = _scaling(result), result.dot[rows] * result.scale
    name = "Not scaled" if result.scale == 1 else "Scaled"
    steps = [
        _Step("QKᵀ", "=", text, result.dot[rows], heading="q·k"),
        _Step(name, operator, scaling, scores, heading="" if result.scale == 1 else operator),
    ]
    if result.bias is not None:
        for term, numbers in result.terms.items():
            name, heading, text = _RELATIVE_TERMS[term]
            text = f"{name} ({heading}): {text}"
            steps.append(_Step(name, "+", text, numbers[rows], heading=heading))
        total = "The scaled scores plus the bias, which is all that involves a distance."
        if not result.terms:
            text = (
                "This model adds a bias: a learned number for each distance between query and key."
            )
            name = "Position bias"
            if result.keys[-1] == LEARNED_SINK:
                name = "Learned sink"
                text = (
                    f"This head has a learned score for attending to no token. {LEARNED_SINK} "
                    "stands for it: its key and value are 0, and its bias is that score."
                )
            steps.append(_Step(name, "+", text, result.bias[rows], heading="bias"))
            total = "The scaled scores plus that bias."
        scores = scores + result.bias[rows]
        steps.append(_Step("With bias", "=", total, scores))
    if cap := result.softcap:
        text = f"Each score s becomes {cap:g} · tanh(s / {cap:g}), so that none passes ±{cap:g}."
        steps.append(_Step("Soft cap", "tanh", text, cap * np.tanh(scores / cap), heading="capped"))
    if result.mask is not None:
        text = f"{_masking(result.head)} {_MASK_EFFECT}"
        steps.append(_Step("Masked", "mask", text, result.scores[rows]))
    return steps


def _score_sentences(result: Explanation) -> list[str]:
    """What happens to the dot products before the softmax."""
    return [step.text for step in _score_steps(result, slice(0))[1:] if step.name != "With bias"]


def _scaling(result: Explanation) -> tuple[str, str]:
    """The operator and the sentence of the scaling step."""
    size, scale = result.q.shape[1], result.scale
    if math.isclose(scale, size**-0.5):
        return f"÷ √{size}", (
            f"Divide by √dₖ = √{size} = {math.sqrt(size):.5g}, since longer vectors give larger "
            "dot products."
        )
    if result.terms:
        count = 1 + len(result.terms)
        return f"÷ √{count * size}", (
            f"Divide by √({count}dₖ) = √{count * size} = {math.sqrt(count * size):.5g}, since this "
            f"model's score is a sum of {count} dot products. The rest of that sum is the bias."
        )
    if scale == 1 and result.head:
        return "× 1", "This model doesn't scale: it learned its Q and K with no division by √dₖ."
    subject = "This model multiplies" if result.head else "As --scale asks, multiply"
    return f"× {scale:.3g}", (
        f"{subject} by {scale:.5g}, in place of the usual 1/√{size} = {size**-0.5:.5g}."
    )


def _masking(head: ModelHead | None) -> str:
    if not (head and head.architecture):
        return "The mask hides some keys from some queries."
    if head.architecture.window is None:
        return "A decoder can't see later tokens."
    window = f"more than {head.architecture.window:d} places away (a sliding window)"
    if head.architecture.causal:
        return f"A decoder can't see later tokens, nor in this layer any {window}."
    return f"This layer can't see tokens {window}."


def _output_steps(result: Explanation, rows: slice) -> list[_Step]:
    softmax = "Softmax: raise e to each score, then divide each row by its total, so it sums to 1."
    mix = "Each query gets the values, each times its weight, added up."
    if result.head and (layer := result.head.architecture) and layer.heads > 1:
        mix += f" The layer joins this with its {layer.heads - 1} other heads (--all-heads)."
    return [
        _Step("Weights", "softmax", softmax, result.weights[rows], "weights"),
        _Step("Output", "=", mix, result.output[rows], "vectors"),
    ]


def _scale_comparison(result: Explanation) -> tuple[dict[str, Array], str]:
    """The example row's weights with and without scaling, by name, and what that shows."""
    size, names = result.q.shape[1], ("scaled", "unscaled")
    if size == 1 and result.scale == 1:
        text = "With dₖ = 1, dividing by √dₖ changes nothing."
    elif result.scale == 1:
        names = "as it is", f"if ÷ √{size}"
        text = "There is no scaling here. Dividing by √dₖ would shrink the gaps between the scores."
    else:
        scaled, unscaled = result.weights[result.row].max(), result.other_weights.max()
        text = (
            "Scaling changes the gaps between the scores, and so how sharp the softmax is. The "
            f"largest weight is {scaled:.2f} with it, and {unscaled:.2f} without."
        )
    return {names[0]: result.weights[result.row], names[1]: result.other_weights}, text


def _diagram(result: Explanation) -> tuple[b.MatrixChain, str]:
    """The matrices from Q and Kᵀ to the output, cropped if they are large, and a legend."""
    row, (query_count, key_count) = result.row, result.weights.shape
    rows = window_around(row, query_count, DIAGRAM_TOKENS)
    keys = window_around(int(result.weights[row].argmax()), key_count, DIAGRAM_TOKENS)
    q, k, v = _qkv_steps(result, rows, keys)
    scores, (weights, output) = _score_steps(result, rows), _output_steps(result, rows)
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
        name = _title(result, step)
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
    distributions, _ = _scale_comparison(result)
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
    scaling = _scaling(result)[0] if is_scaled else f"÷ √{size}"

    q, k, v = _qkv_steps(result, everything, everything)
    steps = [(q, "query"), (k, "key"), (v, "key")]
    texts, place = {"scale-name": f"Scale ({scaling})"}, None
    if head:
        steps.insert(0, (_input_steps(head, everything)[1], "query"))
        texts |= {"choice": head.choice, "tokens-text": _tokens_text(head)}
    if head and (model := head.architecture) and model.layers > head.layer:
        text = (
            f"This model has {plural(model.layers, 'layer')} of {plural(model.heads, 'head')}. A "
            "head is one copy of the formula, with its own W_Q, W_K and W_V. This page follows "
            f"head {head.index} of layer {head.layer}, both counted from 0."
        )
        place = {"layer": head.layer, "head": head.index, "text": text}
        place |= {"layers": model.layers, "heads": model.heads}
    data: Record = {step.name.lower(): rounded(step.numbers) for step, _ in steps}
    data["matrices"] = [
        {"name": step.name.lower(), "title": _title(result, step), "text": step.text, "side": side}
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


def _title(result: Explanation, step: _Step) -> str:
    """A step's name; for a projection, with the product that makes it."""
    head = result.head
    if not head or head.is_textbook or step.name not in ("Q", "K", "V"):
        return step.name
    is_encoded = head.frame.attention == "cross" and step.name != "Q"
    return f"{step.name} = {'encoder output' if is_encoded else 'X'} · W_{step.name}"


def _tokens_text(head: ModelHead) -> str:
    """What tokens are, and what the special ones are for."""
    in_decoder = head.frame.attention in ("decoder", "cross")
    source = "The decoder's input" if in_decoder else "The text"
    text = f"{source} is cut into tokens, and each has an id."
    if {"[CLS]", "[SEP]"} <= set(head.tokens):
        text += (
            " The model adds [CLS] at the start, where a classifier reads its answer, and [SEP] at "
            "the end. A head that finds nothing to attend to puts its weight on them."
        )
    elif head.frame.queries.special.any() and not in_decoder:
        first = head.tokens[int(head.frame.queries.special.argmax())]
        text += f" The model adds special tokens, such as {first}, to mark out the text."
    return text


class _Walkthrough:
    """The steps as numbered sections: whole matrices, or one query followed through them."""

    def __init__(self, result: Explanation) -> None:
        self.result, self.query = result, quote(result.queries[result.row])
        self.by_hand = not result.head or result.q.shape[1] <= BY_HAND
        self.decimals = 4 if self.by_hand else 2
        self.weight_decimals = max(self.decimals, 3)
        self.is_long = bool(result.head) and max(result.weights.shape) > LONG_TEXT
        self.one_query = result.focused or self.is_long
        self.weights = result.weights[result.row]
        self.top_key = int(self.weights.argmax())
        self.top_keys = strongest_keys(self.weights, 3 if self.is_long else MAX_ROWS)
        # The queries and the keys whose rows are shown.
        row_count = 1 if self.one_query else MAX_ROWS
        self.rows = window_around(result.row, len(result.queries), row_count)
        self.keys = window_around(result.row, len(result.keys), MAX_ROWS)
        if self.is_long:
            self.keys = slice(self.top_key, self.top_key + 1)

    def sections(self) -> list[b.Section]:
        result, sections = self.result, []
        if head := result.head:
            sections.append(self._tokens(head))
            sections += [self._matrix(step, head.tokens) for step in _input_steps(head, self.rows)]
        q, k, v = _qkv_steps(result, self.rows, self.keys)
        sections.append(self._matrix(q, result.queries))
        sections += [self._matrix(step, result.keys, by_key=True) for step in (k, v)]
        scores = _score_steps(result, self.rows)
        weights, output = _output_steps(result, self.rows)
        if self.one_query:
            sections += [self._query_scores(scores), self._weighted_sum(output)]
        else:
            sections += [self._matrix(step, result.queries) for step in (*scores, weights, output)]
        if result.why_scale:
            sections.insert(-1, self._why_scale())
        return [part._replace(title=f"{n}. {part.title}") for n, part in enumerate(sections, 1)]

    def _tokens(self, head: ModelHead) -> b.Section:
        blocks: list[b.Block] = [b.Paragraph(_tokens_text(head))]
        pairs = [(token, str(n)) for token, n in zip(head.tokens, head.ids, strict=True)]
        if len(pairs) > LONG_TEXT:
            shown = window_around(self.result.row, len(pairs), 7)
            blocks.append(_cropped("Tokens", shown, len(pairs)))
            pairs = pairs[shown]
        return b.Section([*blocks, b.AnnotatedWords(pairs)], "Tokens", str(len(head.ids)))

    def _matrix(self, step: _Step, labels: list[str], by_key: bool = False) -> b.Section:
        """One step's matrix. `labels` has all its rows, which are keys if `by_key`."""
        rows = self.keys if by_key else self.rows
        blocks: list[b.Block] = [b.Paragraph(step.text)]
        remark = shape_text((len(labels), step.numbers.shape[1]))
        if self.one_query and not by_key:
            remark += ", one row shown"
        elif self.is_long:
            remark += ", the strongest key's row shown"
        elif len(labels) > MAX_ROWS:
            blocks.append(_cropped("Rows", rows, len(labels)))

        matrix = self._vectors(step.numbers, labels[rows])
        if step.kind != "vectors":
            matrix = matrix._replace(columns=self.result.keys, max_parts=4 if self.by_hand else 2)
        if step.kind == "weights":
            extent = b.Extent(float(self.result.weights.max()))
            matrix = matrix._replace(extent=extent, decimals=self.weight_decimals)
        return b.Section([*blocks, matrix], _title(self.result, step), remark)

    def _vectors(self, numbers: Array, labels: list[str]) -> b.Matrix:
        extent = b.Extent.around_zero(numbers)
        return b.Matrix(numbers, labels, None, extent, self.decimals, 4 if self.by_hand else 0)

    def _query_scores(self, steps: list[_Step]) -> b.Section:
        """The example query's arithmetic, from its dot products to its weights."""
        result = self.result
        scores = result.scores[result.row].astype(float)
        visible = scores[np.isfinite(scores)]
        shift = float(visible.max()) if visible.size and abs(visible.max()) > 9 else 0.0
        shifted = f", less the largest ({shift:.6g}) to keep it in range" if shift else ""
        sentences = [
            "q·k: multiply the query's numbers with the key's in pairs, and add up.",
            *_score_sentences(result),
            f"Softmax: raise e to each score{shifted}, and divide by the total.",
        ]
        table = self._score_table(steps, np.exp(scores - shift))
        blocks: list[b.Block] = [*map(b.Paragraph, sentences), table]
        if self.by_hand and result.q.shape[1] <= 2 * BY_HAND:
            blocks.append(b.Paragraph(self._dot_product(self.top_key)))
        return b.Section(blocks, f"From {self.query} to each key", f"1 × {len(scores)}")

    def _score_table(self, steps: list[_Step], exponentials: Array) -> b.Table:
        """A line for each key, and one for the totals."""
        result, weights = self.result, self.weights
        stages = {step.heading: step.numbers[0] for step in steps if step.heading}
        if result.mask is not None or result.bias is not None:
            stages["score"] = result.scores[result.row]
        keys = self.top_keys if self.is_long else list(range(len(result.keys)))
        total = f"total of {len(result.keys):,}" if self.is_long else "total"
        labels = [*(result.keys[key] for key in keys), total]
        columns: list[b.Column] = [b.TextColumn("key", labels, tone="strong")]
        for heading, numbers in stages.items():
            decimals = b.decimals_needed(numbers, self.decimals)
            texts = [format_number(n, decimals) for n in numbers[keys].tolist()]
            columns.append(b.TextColumn(heading, [*texts, ""]))

        def with_total(numbers: Array) -> list[str]:
            listed = [*numbers[keys].tolist(), float(numbers.sum())]
            return [format_number(n, self.weight_decimals) for n in listed]

        columns += [
            b.TextColumn("exp", with_total(exponentials)),
            b.BarColumn("weight", with_total(weights), weights[keys].tolist(), b.Extent(1)),
        ]
        return b.Table(columns, faint=[len(keys)])

    def _dot_product(self, key: int) -> str:
        """The example query's dot product with one key, written out."""

        def factor(number: float) -> str:
            return f"({number:.6g})" if number < 0 else f"{number:z.6g}"

        result = self.result
        pairs = zip(result.q[result.row].tolist(), result.k[key].tolist(), strict=True)
        terms = " + ".join(f"{factor(q)}×{factor(k)}" for q, k in pairs)
        return f"For {quote(result.keys[key])}: q·k = {terms} = {result.dot[result.row, key]:z.6g}"

    def _why_scale(self) -> b.Section:
        result, keys = self.result, self.top_keys
        distributions, text = _scale_comparison(result)
        labels = [*(result.keys[key] for key in keys), "entropy"]
        columns: list[b.Column] = [b.TextColumn("key", labels, tone="strong")]
        for name, weights in distributions.items():
            shown = weights[keys].tolist()
            texts = [f"{n:.{self.weight_decimals}f}" for n in (*shown, float(entropy(weights)))]
            columns.append(b.BarColumn(name, texts, shown, b.Extent(1)))

        counts = " and ".join(f"{math.exp(entropy(p)):.1f}" for p in distributions.values())
        note = f"Entropy, in nats, measures spread: as if shared evenly by {counts} keys."
        if len(keys) < len(result.keys):
            note += f" These are the {len(keys)} strongest keys."
        blocks = b.Paragraph(text), b.Table(columns, faint=[len(keys)]), b.Paragraph(note, "faint")
        return b.Section(blocks, "Why scale?", f"the row of {self.query}")

    def _weighted_sum(self, step: _Step) -> b.Section:
        """The example query's output, as the sum of each weight times its value."""
        result, (output,) = self.result, step.numbers
        weights, keys = self.weights, self.top_keys
        terms = [weights[key] * result.v[key] for key in keys]
        labels = [f"{weights[key]:.{self.decimals}f} × {result.keys[key]}" for key in keys]
        if len(keys) < len(weights):
            terms.append(output - sum(terms))
            labels.append("all others")
        matrix = self._vectors(np.stack([*terms, output]), [*labels, "sum"])
        blocks = b.Paragraph(step.text), matrix
        return b.Section(blocks, f"Output of {self.query}", f"1 × {len(output)}")


def _cropped(noun: str, shown: slice, total: int) -> b.Paragraph:
    text = f"{noun} {shown.start} to {shown.stop - 1} of {total}; --json has all."
    return b.Paragraph(text, "faint")
