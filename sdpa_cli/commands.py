"""The table of commands. `--help`, `batch`, `render` and `render --mean` all read it.

Result classes are named by their paths, so that reading the table imports none of them.
"""

from collections.abc import Mapping
from importlib import import_module
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:  # `--help` must not import NumPy
    from sdpa_cli.types.result import AnalysisResult, Record


class Command(NamedTuple):
    name: str
    group: str  # its heading in `sdpa --help`
    # Its result classes, as "module:Class" under sdpa_cli.analysis, each with the keys that
    # identify its JSON record. Released records have no key that names their command.
    results: Mapping[str, set[str]] = {}
    batch_method: str = ""  # the method of `Model` that `batch --ask` calls for each text
    question: str = ""  # the heading of a batch's gallery
    csv_context: tuple[str, ...] = ()  # keys of its record that a batch's CSV repeats on each line


START, LEARN, HEADS = "Start here", "Learn the formula", "Study heads"
CHECK, FILES = "Check a model", "Process files"

COMMANDS = (
    Command(
        "show",
        START,
        {"show:Attention": {"maps"}},
        batch_method="attention",
        question="Where does each word attend?",
    ),
    Command(
        "predict",
        START,
        {"predict.prediction:Prediction": {"task"}},
        batch_method="predict",
        question="What does the model answer?",
        csv_context=("text", "pair", "like"),
    ),
    Command(
        "why",
        START,
        {"why.attribution:Attribution": {"task", "by"}},
        batch_method="why",
        question="What does each answer depend on?",
        csv_context=("answer", "versus", "score"),
    ),
    Command(
        "explain",
        LEARN,
        {
            "explain.head:Explanation": {"output", "model"},
            "explain.layer:LayerExplanation": {"output", "model", "joined"},
        },
    ),
    Command("compute", LEARN, {"explain.head:Explanation": {"output"}}),
    Command(
        "find",
        HEADS,
        {"find:Ranking": {"from"}},
        batch_method="find",
        question="Which heads link the two words?",
        csv_context=("from", "to"),
    ),
    Command("heads", HEADS, {"heads:Profiles": {"texts", "sort"}}),
    Command("probe", HEADS, {"probe:Relations": {"texts"}}),
    Command("explore", HEADS),
    Command(
        "diff",
        CHECK,
        {"diff:Difference": {"maps", "compared"}},
        batch_method="diff",
        question="What changes in the attention?",
    ),
    Command(
        "models", CHECK, {"model_info:ModelInfo": {"on_disk"}, "model_info:ModelList": {"models"}}
    ),
    Command("batch", FILES),
    Command(
        "render",
        FILES,
        {
            "mean.heads_and_maps:Average": {"mean_of", "texts"},
            "mean.scores:ScoreMean": {"mean_of", "texts", "share"},
            "mean.words:WordMean": {"mean_of", "texts", "min_count"},
        },
    ),
)
BY_NAME = {command.name: command for command in COMMANDS}


def result_class(path: str) -> "type[AnalysisResult]":
    """Import one of the classes in `Command.results`."""
    module, name = path.split(":")
    found: type[AnalysisResult] = getattr(import_module(f"sdpa_cli.analysis.{module}"), name)
    return found


def identify(record: "Record") -> "tuple[Command, type[AnalysisResult]]":
    """Return the command that wrote a stored record, and the class that reads it.

    Of the classes whose identifying keys are all in the record, the one with most keys wins.
    """
    matches = [
        (len(keys), command, path)
        for command in COMMANDS
        for path, keys in command.results.items()
        if keys <= record.keys()
    ]
    if not matches:
        raise ValueError("it lacks the keys of any command, such as 'maps' or 'task'")
    _, command, path = max(matches, key=lambda match: match[0])
    return command, result_class(path)
