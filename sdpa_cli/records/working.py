"""The formula worked through for one head, with every intermediate matrix."""

from dataclasses import dataclass, field

from sdpa_cli.records.arrays import Array, Mask
from sdpa_cli.records.layer import Site
from sdpa_cli.records.result import Result


@dataclass(frozen=True)
class Head:
    """Where in a model a working comes from."""

    result: Result  # of this head, over all tokens
    site: Site
    index: int
    heads: int
    key_heads: int
    ids: list[int]  # of the tokens that the queries were computed from
    fed: list[str]  # their labels, which in cross-attention lag one behind the rows'
    embeddings: Array
    x: Array  # what this layer projects Q from
    chosen: str = ""  # the rule that picked this head, if the user didn't

    @property
    def key_head(self) -> int:
        return self.index // (self.heads // self.key_heads)


@dataclass(frozen=True)
class Working:
    queries: list[str]  # labels, safe to print
    keys: list[str]
    q: Array
    k: Array
    v: Array
    dot: Array
    scale: float
    bias: Array | None
    softcap: float | None
    mask: Mask | None
    scaled: Array
    biased: Array
    capped: Array
    scores: Array  # −∞ where masked
    weights: Array
    output: Array
    row: int  # the query that serves as the example
    focused: bool  # the user asked for that row alone
    rival: Array  # its weights without the scale; or with 1/√dₖ, where there is no scale
    entropies: tuple[float, float]  # of its weights and of the rival's
    head: Head | None = None
    warnings: list[str] = field(default_factory=list)
