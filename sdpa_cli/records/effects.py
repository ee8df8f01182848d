"""The records of `why`: the effects of changing units of a text, links, or parts of the model."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NotRequired, Self, TypedDict

import numpy as np

from sdpa_cli.errors import InputError
from sdpa_cli.formatting import model_name
from sdpa_cli.options import ESTIMATING, Method, Patch
from sdpa_cli.records.answers import Answer
from sdpa_cli.records.base import HeadScores
from sdpa_cli.records.json_form import Json, optional, round_probability, stored, to_json
from sdpa_cli.types import Array, Kind, Part, Span

MIN_AGREEMENT = 0.7  # below this correlation, estimates explain under half of the effects
MIN_GAP = 0.01  # between the scores of two texts, for an effect to be given as a share of it


@dataclass(frozen=True, kw_only=True)
class Outcome:
    """What one change does. All is None for a change that can't be made."""

    effect: float | None = None  # the score before, minus the score after
    estimate: float | None = optional()  # from gradients. Only the largest also get an `effect`
    probability: float | None = stored(None, write=round_probability)  # of the answer, after it
    flips_to: str | None = None  # the model's best answer after it, if that differs from before
    # Of a Shapley value. `probability` and `flips_to` are still those of this change alone.
    standard_error: float | None = optional()
    label_effects: list[float] | None = optional()  # on each of a classifier's `classes`


@dataclass(kw_only=True, eq=False, repr=False)
class Effects(Answer):
    """`rows` has every change, the largest effect first. `effects` has them as an array."""

    # With --from, the answer is the attention of one word to another, in the head `at`.
    from_: str | None = optional(key="from")
    to: str | None = optional()
    at: str | None = optional()
    answer: str | None
    answer_tokens: Sequence[str] = ()
    versus: str | None
    versus_tokens: Sequence[str] = ()
    answer_set: Sequence[str] | None = optional()  # the tokens, if `answer` names a set of them
    versus_set: Sequence[str] | None = optional()
    probability: float | None = stored(write=round_probability)
    score: float
    model_answer: str | None = None  # the model's own best, if that is another
    subject: str = ""  # the word, mask or other text that the answer is about
    generate: int | None = None
    cut_off: bool = False  # generation reached its limit before the reply ended
    first_token_only: bool = False  # of a chat's reply
    by: str
    method: Method = "occlusion"
    knockout: bool = optional(False)  # units of text were hidden from the reply, and not deleted
    together: bool = False
    runs: int | None = optional()
    baseline: float | None = optional()  # the score after all changes at once
    agreement: float | None = optional()  # the correlation of the estimates with the effects
    shortfall: float | None = optional()  # of integrated gradients, from `total`
    classes: list[str] | None = optional(key="labels")
    # The heads that were changed, or whose attention the rows give.
    attention_kind: Kind = stored("self", key="attention")
    layers: list[int] | None = optional()
    heads: list[int] | None = optional()
    pairs: list[tuple[int, int]] | None = None  # if not each of `heads` in each of `layers`
    rows: Sequence[Outcome]

    def __post_init__(self) -> None:
        if not self.rows or self.rows[0].effect is None:
            raise ValueError("it has no effects")

    def arranged(self, field: Literal["effect", "estimate"]) -> Array:
        """One number of each row, as an array. NaN marks a row that lacks it."""
        raise NotImplementedError

    @property
    def effects(self) -> Array:
        return self.arranged("effect")

    @property
    def estimates(self) -> Array:
        return self.arranged("estimate")

    @property
    def is_estimated(self) -> bool:
        return self.method in ESTIMATING

    @property
    def total(self) -> float | None:
        """The effect of all changes at once."""
        return None if self.baseline is None else self.score - self.baseline

    @property
    def changes_one_at_a_time(self) -> bool:
        """Whether a row's effect is the difference that its change makes alone."""
        return self.method != "shapley"

    @property
    def own_answer(self) -> str | None:
        return self.model_answer or self.answer

    @property
    def known_classes(self) -> list[str]:
        return self.classes or []

    def as_array(self) -> Array:
        return self.effects

    def csv_rows(self) -> list[Json]:
        """Every line has the same columns, and no list. What was changed comes first."""
        rows = to_json(self.rows)
        names = [name for name in rows[0] if name not in ("label_effects", "members")]
        names.sort(key=lambda name: name in Outcome.__annotations__)
        model = {"model": model_name(self.model)}
        return [{name: row.get(name) for name in names} | model for row in rows]

    def csv_context(self) -> Json:
        return {"answer": self.answer, "versus": self.versus, "score": round(self.score, 6)}

    def mean_settings(self) -> Json:
        raise InputError(
            f"It is of `why --by {self.by}`, whose rows differ from text to text. "
            "Run it again with --by word, head, mlp or layer."
        )

    def named_words(self) -> dict[str, str]:
        return {"against": self.strings["against"]} if "against" in self.strings else {}


@dataclass(frozen=True, kw_only=True)
class UnitRow(Outcome):
    label: str
    part: Part
    index: int  # within the part
    position: int  # through all parts: the printed @N, and its place in `effects`
    span: Span
    tokens: int
    attention: float  # that it gets from the positions where the answer is read


Verdict = Literal["supported", "contradicted", "not stated"]


class Reply(TypedDict):
    """One sentence or word of a reply. Units are given by their positions."""

    label: str
    span: Span
    score: float
    effects: list[float | None]
    sources: list[int]
    drop: float  # in its log-odds, without its sources
    contradicted_by: NotRequired[str]  # the passage, or the piece of it that --check read
    verdict: NotRequired[Verdict]  # of --check
    verdict_probability: NotRequired[float]


class Interaction(TypedDict):
    """The two units whose joint effect differs most from the sum of their own."""

    positions: tuple[int, int]
    alone: tuple[float, float]
    together: float


@dataclass(kw_only=True, eq=False, repr=False)
class UnitEffects(Effects):
    """`labels`, `effects` and `attention` are in the text's order. NaN marks what has to stay."""

    kind = "why-units"

    sink: bool = False  # the first unit starts a decoder's text, with no start token
    interaction: Interaction | None = None
    replies: list[Reply] | None = optional()
    question: str | None = optional()  # with `replies`: what the user asked, which is no source
    checked_by: str | None = optional()  # the model of --check
    rows: list[UnitRow]

    @classmethod
    def from_keys(cls, data: Json) -> Self:
        """Older rows have no `position`. A record lists its parts in the text's order."""
        parts, rows = list(data), data["rows"]
        in_order = sorted((parts.index(row["part"]), row["index"]) for row in rows)
        positions = {(parts[part], index): n for n, (part, index) in enumerate(in_order)}
        rows = [{"position": positions[row["part"], row["index"]]} | row for row in rows]
        return super().from_keys(data | {"rows": rows})

    @cached_property
    def in_order(self) -> list[UnitRow]:
        return sorted(self.rows, key=lambda row: row.position)

    @property
    def labels(self) -> list[str]:
        return [row.label for row in self.in_order]

    def arranged(self, field: Literal["effect", "estimate"]) -> Array:
        return np.array([getattr(row, field) for row in self.in_order], float)

    @property
    def attention(self) -> Array:
        return np.array([row.attention for row in self.in_order])

    def csv_rows(self) -> list[Json]:
        """With --each, a line for each piece of the reply and each unit."""
        if not self.replies:
            return super().csv_rows()
        return [
            {"reply": reply["label"], "reply_score": reply["score"], "drop": reply["drop"]}
            | {"label": row.label, "position": row.position, "effect": effect}
            | {"cited": row.position in reply["sources"], "model": model_name(self.model)}
            | {key: reply[key] for key in ("verdict", "verdict_probability") if key in reply}
            for reply in to_json(self.replies)
            for row, effect in zip(self.in_order, reply["effects"], strict=True)
        ]

    def mean_settings(self) -> Json:
        if self.by != "word" or self.together:
            return super().mean_settings()
        settings = {"task": self.task, "by": self.by, "method": self.method, "versus": self.versus}
        return settings | ({"knockout": True} if self.knockout else {})


@dataclass(frozen=True, kw_only=True)
class LinkRow(Outcome):
    query: str
    key: str
    query_index: int
    key_index: int


@dataclass(kw_only=True, eq=False, repr=False)
class LinkEffects(Effects):
    """`effects` is [queries, keys], with NaN where there is no link to knock out."""

    kind = "why-links"

    causal: bool = False
    keys: Sequence[str] = ()  # the words
    key_spans: Sequence[Span | None] = ()
    key_parts: Sequence[Part] = ()
    rows: list[LinkRow]

    @classmethod
    def from_keys(cls, data: Json) -> Self:
        """An older record names the words only in its rows."""
        if "keys" not in data:
            known = {
                row[f"{end}_index"]: row[end] for row in data["rows"] for end in ("query", "key")
            }
            keys = [known[index] for index in range(len(known))]
            data = data | {"keys": keys, "key_spans": [None] * len(keys)}
            data["key_parts"] = ["text"] * len(keys)
        return super().from_keys(data)

    @property
    def labels(self) -> list[str]:
        return list(self.keys)

    queries = labels

    def arranged(self, field: Literal["effect", "estimate"]) -> Array:
        effects = np.full((len(self.keys), len(self.keys)), np.nan)
        for row in self.rows:
            effects[row.query_index, row.key_index] = getattr(row, field)
        return effects


class Component(TypedDict):
    """A head, an MLP, or the residual stream that enters a layer at one word."""

    layer: int
    head: NotRequired[int]
    label: NotRequired[str]
    index: NotRequired[int]


@dataclass(frozen=True, kw_only=True)
class ComponentRow(Outcome):
    """The keys of a `Component`; or with --together, `members`."""

    layer: int | None = None
    head: int | None = optional()
    label: str | None = optional()
    index: int | None = optional()
    members: list[Component] | None = optional()

    @property
    def cell(self) -> tuple[int, int]:
        return self.layer or 0, self.head or self.index or 0

    @property
    def member_names(self) -> list[str]:
        """Each head as layer.head, or else each layer."""
        heads = (
            f"{one['layer']}" + f".{one.get('head')}" * ("head" in one)
            for one in self.members or ()
        )
        return list(dict.fromkeys(heads))


@dataclass(kw_only=True, eq=False, repr=False)
class ComponentEffects(Effects):
    """`effects` is [layers, heads], [layers, words] or [layers]. NaN marks what wasn't chosen."""

    kind = "why-components"

    against_score: float | None = optional()  # of the text that was patched from
    patch: Patch = "output"
    through: str | None = None
    circuit: str | None = optional()  # the heads that were kept, while the row's were changed
    recovered: float | None = optional()  # the share of the gap to `against_score` that it keeps
    rows: list[ComponentRow]

    def keys_for_json(self, top: int) -> Json:
        """The row of --together has the keys of its members, as nulls."""
        data = super().keys_for_json(top)
        if members := self.rows[0].members:
            data["rows"][0] = dict.fromkeys(members[0]) | data["rows"][0]
        return data

    def csv_rows(self) -> list[Json]:
        members = self.rows[0].members
        circuit = {"circuit": self.circuit, "recovered": to_json(self.recovered)}
        first = circuit if self.circuit else dict.fromkeys(members[0] if members else ())
        return [first | row for row in super().csv_rows()]

    @property
    def axes(self) -> tuple[list[int], list[int]]:
        """The layers of `effects`, and its heads or word positions."""
        layers, columns = zip(*(row.cell for row in self.rows), strict=True)
        return sorted(set(layers)), sorted(set(columns))

    @property
    def words(self) -> list[str]:
        """The columns of --by layer."""
        words = {row.index: row.label or "" for row in self.rows if row.index is not None}
        return [words[index] for index in sorted(words)]

    @property
    def labels(self) -> list[str]:
        return ["all"] if self.together else [f"layer {layer}" for layer in self.axes[0]]

    def arranged(self, field: Literal["effect", "estimate"]) -> Array:
        (layers, columns), cells = self.axes, {row.cell: getattr(row, field) for row in self.rows}
        grid = np.array([[cells.get((n, m)) for m in columns] for n in layers], float)
        return grid[:, 0] if self.by == "mlp" or self.together else grid

    def head_scores(self) -> HeadScores:
        """What a mean takes. Only estimates are there for all heads, if there are any."""
        return {
            row.cell: (row.estimate if self.is_estimated else row.effect) or 0 for row in self.rows
        }

    def mean_settings(self) -> Json:
        settings: Json = {"task": self.task, "attention": self.attention_kind}
        settings |= {"against": "against" in self.strings, "versus": self.versus is not None}
        settings["like"] = "like" in self.strings
        # These are left out where they have the values that older records imply.
        usual = {"by": "head", "method": "occlusion", "patch": "output", "together": False}
        for name, value in (usual | {"through": None, "at": None}).items():
            settings |= {name: getattr(self, name)} if getattr(self, name) != value else {}
        if self.circuit:
            return settings | {"circuit": self.circuit}
        members = self.rows[0].member_names
        return settings | ({"members": ", ".join(members)} if members else {})
