"""The table of commands. `--help`, `batch`, `render` and `render --mean` all read it."""

from typing import NamedTuple


class Command(NamedTuple):
    name: str
    group: str  # its heading in `sdpa --help`
    batch_method: str = ""  # the method of `Model` that `batch --ask` calls for each text


START, LEARN, HEADS = "Start here", "Learn the formula", "Study heads"
CHECK, FILES = "Check a model", "Process files"

COMMANDS = (
    Command("show", START, "attention"),
    Command("predict", START, "predict"),
    Command("why", START, "why"),
    Command("explain", LEARN),
    Command("compute", LEARN),
    Command("find", HEADS, "find"),
    Command("heads", HEADS),
    Command("probe", HEADS),
    Command("explore", HEADS),
    Command("diff", CHECK),
    Command("models", CHECK),
    Command("batch", FILES),
    Command("render", FILES),
)
