"""The options of `sdpa batch`: which go with which question, and which a table may set."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

from sdpa_cli.cli.find_command import WORDS
from sdpa_cli.cli.options import Option
from sdpa_cli.cli.why_command import CHANGES
from sdpa_cli.errors import InputError
from sdpa_cli.formatting import printable, quote
from sdpa_cli.options import Ask, ReadOptions
from sdpa_cli.readers.wanted import Extras, flag_of

if TYPE_CHECKING:
    from sdpa_cli.readers.paths import File

_ALWAYS = "pair bos chat system generate truncate top theme title dpi"
_HEADS = "target attention layer head"
_MAPS = "view level special rows cmap vmax"
TAKEN: dict[Ask, list[str]] = {
    "show": f"{_ALWAYS} {_HEADS} {_MAPS} each focus style all".split(),
    "predict": f"{_ALWAYS} task like focus all".split(),
    "why": f"{_ALWAYS} {_HEADS} task like focus answer versus by against".split(),
    "find": f"{_ALWAYS} {_HEADS} {_MAPS} from_ to".split(),
}
SETTABLE = (
    *("pair", "system", "target", "like", "answer", "versus", "against"),
    *("focus", "from_", "to", "layer", "head", "title"),
)

OWN = {
    "Input": {
        "ask": Option(
            "--ask", None, "{choices}. What to ask of each text, with that command's options."
        ),
        "set_": Option(
            "--set",
            "OPTION=COLUMN",
            "Take an option from each row of a table, as in pair=passage or answer=label. "
            "May be repeated.",
        ),
        "keep": Option(
            "--keep", "COLUMNS", "Copy these columns of a table into each result, as in id,label."
        ),
    },
    "Which answer": CHANGES,
    "Which attention": WORDS,
    "Running": {
        "jobs": Option("-j --jobs", "N", "The most cores to use. Default: all that are available."),
        "shard": Option("--shard", "I/N", "Do only every Nth text, from the Ith. I counts from 0."),
        "force": Option("--force", None, "Redo what is already done."),
        "prune": Option(
            "--prune", None, "Remove outdated outputs, and those of inputs that have gone."
        ),
    },
}
HELPS = {
    "output": "The output folder, or - for standard output. Default: sdpa-out.",
    "format": "{formats} (show only); or several, with commas. Default: png.",
    "focus": "For show, only the row of this word or phrase. For predict and why, the word of a "
    "token classifier, or one of several masks.",
    "all": "Print every line, not just a screenful.",
}
LAYOUT = {
    "Question": "ask model revision tokenizer base no_positions",
    "Files and tables": "column set_ keep split encoding",
    "Each text": "pair bos chat system generate target truncate focus",
    "Which heads (show, why, find)": "layer head attention",
    "Which maps (show, find)": "view level rows special cmap vmax",
    "--ask show": "each style",
    "--ask predict, why": "task like",
    "--ask why": "answer versus by against",
    "--ask find": "from_ to",
    "Output": "output format json top all theme title dpi",
    "Running": "jobs shard force prune",
}


def extras_of(ask: Ask, given: Collection[str], keep: Sequence[str], sets: Sequence[str]) -> Extras:
    """The columns to read, once all options are found to suit the question."""
    columns: dict[str, str] = {}
    for pair in sets:
        option, column = _option_and_column(pair)
        if option in given or columns.setdefault(option, column) != column:
            raise InputError(
                f"{flag_of(option)} is given twice, once by --set {quote(pair)}. Leave out one."
            )
    for option in (*given, *columns):
        if option not in TAKEN[ask]:
            others = " or ".join(f"--ask {other}" for other in TAKEN if option in TAKEN[other])
            raise InputError(
                f"{flag_of(option)} means nothing to --ask {ask}. Leave it out, or use {others}."
            )
    if ask == "find" and "from_" not in (*given, *columns):
        raise InputError(
            "--ask find needs the word that attends: --from WORD, or --set from=COLUMN."
        )
    kept = [name.strip() for names in keep for name in names.split(",")]
    if not all(kept):
        raise InputError("--keep takes names of columns with commas between them, as in id,label.")
    return Extras(list(dict.fromkeys(kept)), columns)


def columns_as_text(
    options: Mapping[str, object], file: "File", reading: ReadOptions, extras: Extras
) -> Iterator[str]:
    """A warning for each option whose value is the name of a column, and was likely meant as it."""
    from sdpa_cli.readers.corpus import has_column

    for option in SETTABLE:
        value, flag = options.get(option), flag_of(option)
        if isinstance(value, str) and has_column(file, reading, extras, value):
            yield (
                f"{flag} is the text {quote(value)} for every row. To take it from the column of "
                f"that name, use --set {flag[2:]}={printable(value)}."
            )


def _option_and_column(pair: str) -> tuple[str, str]:
    name, _, column = pair.partition("=")
    if not column.strip():
        raise InputError(f"--set takes OPTION=COLUMN, such as pair=passage, not {quote(pair)}.")
    options = {option.removesuffix("_"): option for option in SETTABLE}
    if (option := options.get(name.strip().removeprefix("--"))) is None:
        raise InputError(
            f"--set can't take {quote(name)} from a table. It takes {', '.join(options)}. "
            "The text's own column is named with --column."
        )
    return option, column.strip()
