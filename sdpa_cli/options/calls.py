"""The options of each command, and the table of commands.

Each class here is the signature of a function of the API, and its options are the command's flags.
A field that declares no option is an argument of that function alone.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import field
from typing import IO, TYPE_CHECKING, Annotated, Any, Literal, NamedTuple

from sdpa_cli import options as o
from sdpa_cli.errors import InputError
from sdpa_cli.options.base import Option, Options

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_ALL_STEPS = "Print all steps at once, without waiting for a key."


class TextCall(Options):
    text: str | Iterable[str] | None = field(default=None, kw_only=False)


class Formats(Options):
    # The formats that will be saved. A result too large for them is refused before the model runs.
    formats: Sequence[str] = ("npz",)


# fmt: off


class ShowCall(o.InputOptions, o.Selection, o.RenderOptions, Formats, TextCall):
    pass


class DiffCall(o.InputOptions, o.MapChoice, o.EachMap, o.Focus, o.MapStyle, o.TopLinks, o.AllLines, o.ScaleTop, o.FigureOptions, Formats, TextCall):
    other: object = field(default=None, kw_only=False)  # a text or a model
    side_by_side: Annotated[bool, Option("Show the two maps on one colour scale, instead of their difference.", panel="Output")] = False

    helps = {
        "top": "How many to list: changed links for each word, and heads beyond the usual five.",
        "vmax": "The end of the colour scale on each side of 0, so that figures can share one.",
    }


class PredictCall(o.PromptOptions, o.AnswerOptions, o.TopRows, o.FigureOptions, TextCall, panel="Which answer"):
    each: Annotated[Literal["layer"] | None, Option("{choices}: the logit lens, which gives the answers after each layer.")] = None

    helps = {
        "answer": "Also give the probability and the score of this answer.",
        "versus": "Score the answer against this one. For --task likelihood, another text.",
    }


class WhyCall(o.InputOptions, o.TargetOptions, o.WhyOptions, o.FigureOptions, TextCall):
    helps = {
        "top": "How many of the largest effects to list. JSON and CSV have all.",
        "layer": "The layers of --by head and --by link, from 0: 3 or 0,2 or 4-7 or -1 or all.",
        "attention": "{choices}. Which heads of an encoder-decoder. Default: cross.",
        "generate": "Explain the reply that the model generates, of up to N tokens.",
        "target": "Explain this as the model's reply. The same as --answer.",
    }


class ExplainCall(o.InputOptions, o.HeadChoice, o.MapLevel, o.Focus, o.WhyScale, o.StepOptions, o.AllLines, o.HeatmapOptions, Formats, TextCall, panel="Which attention"):
    all_heads: Annotated[bool, Option("Show every head of one layer: side by side, concatenated, and projected by W_O. -H picks the one that is used as the example.")] = False

    helps = {"level": "word or token. What --focus names.", "all": _ALL_STEPS}


class ComputeCall(o.ComputeOptions, o.StepOptions, o.AllLines, o.ColourMap, o.FigureOptions, Formats):
    helps = {"all": _ALL_STEPS}


class FindCall(o.InputOptions, o.MapChoice, o.HeatmapOptions, TextCall, panel="Which attention"):
    from_: Annotated[str | None, Option("The word or phrase that attends, named as for show --focus.", "WORD")] = field(default=None, kw_only=False)
    to: Annotated[str | None, Option("The word or phrase that it attends to. Default: the strongest in each head.", "WORD")] = field(default=None, kw_only=False)
    top: Annotated[int, Option("How many heads to list.", "K", minimum=1, panel="Output")] = 10

    helps = {
        "view": "weights, or contribution: weights times the norm of the vector that they carry.",
        "rows": "{choices}. The part in which to look for --from.",
    }

    def __post_init__(self) -> None:
        if self.from_ is None:
            raise InputError("find needs the word that attends: --from WORD, or in a batch --set from=COLUMN.")


class HeadsCall(o.ReadOptions, o.Truncate, o.TopRows, o.HeatmapOptions, panel="Which attention"):
    paths: o.PathLike | Iterable[str] | None = field(default=None, kw_only=False)
    sort: Annotated[o.HeadScore | None, Option("{choices}. Rank the heads by this score.")] = None

    if not TYPE_CHECKING:  # a dataclass can't declare *paths
        def __init__(self, *paths: object, **given: object) -> None:
            super().__init__(**given)
            self.paths = paths or self.paths or ()

    @property
    def all_paths(self) -> list[object]:
        return [*(self.paths if isinstance(self.paths, tuple) else [self.paths])]


class ProbeCall(o.TableOptions, o.Truncate, o.TopRows, o.HeatmapOptions):
    file: o.PathLike | None = field(default=None, kw_only=False)


class Overrides(o.RenderOptions, o.StepOptions):
    """For the methods of a result. Each that is given overrides the one that it was made with."""


class EncodeCall(Overrides):
    format: str = field(default="table", kw_only=False)


class SaveCall(Overrides):
    path: o.PathLike | IO[Any] = field(default="", kw_only=False)
    format: str | None = field(default=None, kw_only=False)


class PlotCall(Overrides):
    ax: "Axes | None" = field(default=None, kw_only=False)


class KeepCall(o.InputOptions, TextCall):
    between_layers: Callable[[], None] | None = None


class ExploreCall(o.InputOptions, o.MapChoice, o.Focus, o.HeatmapOptions):
    pass


class SavedMaps(o.HeadChoice, o.EachMap, o.RowsOfPart, o.Focus, o.MapStyle, o.TopRows, o.AllLines, o.HeatmapOptions, panel="Which attention"):
    view: Annotated[o.View | None, Option("rollout derives that view from saved weights. Default: the view that was saved.")] = None
    level: Annotated[o.Level | None, Option("{choices}. Pool saved tokens into these units. Default: as saved.")] = None

    helps = {"top": "How many to list: links for each word, or rows of a ranking."}


class ReopenCall(SavedMaps, o.Labels, o.StepOptions):
    path: o.PathLike | None = field(default=None, kw_only=False)


class MeanCall(SavedMaps, o.MeanOptions, panel="Input"):
    records: o.PathLike | Iterable[Any] | None = field(default=None, kw_only=False)
    group: Annotated[str | Iterable[object] | None, Option("With --mean: a mean for each value of a kept column. a,b gives a two-way table.", "COLUMN", typed_as=str | None)] = field(default=None, kw_only=False)


class RenderCommand(MeanCall, o.Labels, o.StepOptions, panel="Input"):
    mean: Annotated[bool, Option("Average many saved results: heads, words, scores or maps of one shape.")] = False


# fmt: on


class Command(NamedTuple):
    name: str
    group: str  # its heading in `sdpa --help`
    # The rest is for a command that `batch --ask` can run.
    call: type[Options] = Options
    batch_method: str = ""  # the method of `Model` that takes that call
    question: str = ""  # the heading of the gallery


START, LEARN, HEADS = "Start here", "Learn the formula", "Study heads"
CHECK, FILES = "Check a model", "Process files"

COMMANDS = (
    Command("show", START, ShowCall, "attention", "Where does each word attend?"),
    Command("predict", START, PredictCall, "predict", "What does the model answer?"),
    Command("why", START, WhyCall, "why", "What does each answer depend on?"),
    Command("explain", LEARN),
    Command("compute", LEARN),
    Command("find", HEADS, FindCall, "find", "Which heads link the two words?"),
    Command("heads", HEADS),
    Command("probe", HEADS),
    Command("explore", HEADS),
    Command("diff", CHECK, DiffCall, "diff", "What changes in the attention?"),
    Command("models", CHECK),
    Command("batch", FILES),
    Command("render", FILES),
)
BY_NAME = {command.name: command for command in COMMANDS}
BATCH_COMMANDS = [command for command in COMMANDS if command.batch_method]
