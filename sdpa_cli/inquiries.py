"""The options that `show` doesn't have, apart from `settings` so that it needn't wait for them."""

from dataclasses import dataclass

from sdpa_cli.settings import By, Checked, Indices, Split, TaskName


@dataclass(frozen=True)
class Reading(Checked):
    """How files are cut into texts."""

    split: Split = "line"
    column: str | None = None
    encoding: str | None = None


@dataclass(frozen=True)
class Aim(Checked):
    """Which of a model's answers is meant."""

    task: TaskName | None = None
    like: str | None = None
    answer: str | None = None
    versus: str | None = None
    focus: str | None = None


@dataclass(frozen=True)
class Inquiry(Checked):
    """What `why` changes, and how many of the changes it lists."""

    by: By = "word"
    against: str | None = None
    layer: Indices = "all"
    head: Indices = "all"
    top: int | None = None


@dataclass(frozen=True)
class Exercise:
    """The user's own matrices for `compute`, each typed out or the name of a file."""

    q: str
    k: str | None = None
    v: str | None = None
    causal: bool = False
    mask: str | None = None
    scale: str | None = None
    labels: str | None = None
    key_labels: str | None = None
    focus: str | None = None
