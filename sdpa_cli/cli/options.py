"""Every option, declared once, so that it has one name and one meaning in every command.

A command names the options that it takes as plain parameters. A parameter whose type is one of
the records in `settings` stands for all of that record's fields.
"""

import inspect
import re
from collections.abc import Callable
from dataclasses import dataclass, fields, is_dataclass
from typing import Annotated, Any, Literal, NamedTuple, get_args, get_origin

import typer

from sdpa_cli.checkpoint.names import ALIASES, TEXTBOOK
from sdpa_cli.settings import Indices, Look, Theme


@dataclass(frozen=True)
class ModelChoice:
    model: str | None = None
    revision: str | None = None


@dataclass(frozen=True)
class Destination:
    output: str | None = None
    format: str | None = None
    json: bool = False


@dataclass(frozen=True)
class Picture:
    """The part of a look that suits any figure, not only a map."""

    theme: Theme | None = None
    title: str | None = None
    dpi: int = Look.dpi

    def look(self, cmap: str | None = None, vmax: float | None = None) -> Look:
        return Look(cmap=cmap, vmax=vmax, theme=self.theme, title=self.title, dpi=self.dpi)


class Option(NamedTuple):
    flags: str
    metavar: str | None
    help: str


def _among(*names: str) -> Callable[[str], list[str]]:
    def complete(incomplete: str) -> list[str]:
        return [name for name in names if name.startswith(incomplete)]

    return complete


# fmt: off
PANELS = {
    "Model": {
        "model": Option("-m --model", "NAME", f"A Hub id, a folder, or one of {', '.join(ALIASES)}, {TEXTBOOK}. Default: minilm."),
        "revision": Option("--revision", "REV", "A branch, tag or commit of a Hub model."),
    },
    "Input": {
        "split": Option("--split", None, "What one text is. sentence and paragraph rejoin wrapped lines."),
        "column": Option("--column", "NAME", "The column of a CSV, TSV or JSON Lines file. Default: text, sentence, or the only one."),
        "encoding": Option("--encoding", "NAME", "The encoding of files and standard input. Default: detected."),
        "pair": Option("--pair", "TEXT", "A second segment, for models trained on pairs."),
        "bos": Option("--bos", None, "Put the model's start token first, where its tokenizer adds none."),
        "chat": Option("--chat", None, "Wrap the text in the model's chat template."),
        "generate": Option("--generate", "N", "Continue greedily for up to N tokens."),
        "target": Option("--target", "TEXT", "The output of an encoder-decoder."),
        "attention": Option("--attention", None, "Which attention of an encoder-decoder. Default: cross once there is an output."),
        "truncate": Option("--truncate", None, "Cut an over-long text at a word, instead of refusing it."),
        "labels": Option("--labels", "WORDS", "Names for the rows, with spaces or commas between them; or a file with one on each line."),
        "key_labels": Option("--key-labels", "WORDS", "Names for the columns, where they differ from the rows."),
    },
    "Matrices": {
        "q": Option("--q", "MATRIX", 'The queries: "1 0; 0 1", or a .csv, .txt, .json or .npy file.'),
        "k": Option("--k", "MATRIX", "The keys. Default: Q."),
        "v": Option("--v", "MATRIX", "The values. Default: K."),
        "causal": Option("--causal", None, "Let query i see keys 0 to i only."),
        "mask": Option("--mask", "MATRIX", "1 where a query may see a key, 0 where not."),
        "scale": Option("--scale", "S", "What QKᵀ is multiplied by, such as 0.5 or 1/8. Default: 1/√dₖ."),
    },
    "Which attention": {
        "from_": Option("--from", "WORD", "The word that attends. dog#2 is the second dog, @4 is index 4."),
        "to": Option("--to", "WORD", "The word that it attends to. Default: list the strongest."),
        "layer": Option("-l --layer", "N", "Layers, from 0: 3 or 0,2 or 4-7 or -1 or all."),
        "head": Option("-H --head", "N", "Heads, written the same way."),
        "each": Option("--each", None, "A map for each layer, or each layer and head, instead of one mean."),
        "view": Option("--view", None, "Raw weights; weights times the size of what they carry; or attention followed back to the input."),
        "level": Option("--level", None, "Words, or the model's own tokens."),
        "special": Option("--special", None, "Tokens such as [CLS]: summed in one column, kept, or dropped with rows rescaled."),
        "focus": Option("--focus", "WORD", "Only this word's row. dog#2 is the second dog, @4 is index 4."),
        "sort": Option("--sort", None, "Rank the heads by this score."),
    },
    "Output": {
        "output": Option("-o --output", "PATH", "Where to write, or - for standard output. A file's suffix sets the format."),
        "format": Option("-f --format", "NAME", "table, json, csv, png, svg, pdf, html or npz."),
        "json": Option("--json", None, "Write JSON."),
        "style": Option("--style", None, "A matrix, lines between words, shaded text, or a ranked list."),
        "top": Option("--top", "K", "How many to list: links for each word, or rows of a ranking."),
        "cmap": Option("--cmap", "NAME", "A matplotlib colour map, such as viridis."),
        "vmax": Option("--vmax", "WEIGHT", "The top of the colour scale, so that figures can share one."),
        "theme": Option("--theme", None, "Default: light for figures, dark for terminal colours."),
        "title": Option("--title", "TEXT", 'A title in place of the text; "" for none.'),
        "dpi": Option("--dpi", "N", "Pixels per inch of a PNG."),
    },
    "Running": {
        "jobs": Option("-j --jobs", "N", "How many cores to use. Default: all that are available."),
        "shard": Option("--shard", "I/N", "Do only every Nth text, from the Ith. I counts from 0."),
        "force": Option("--force", None, "Redo what is already done."),
    },
}

# Where a command takes only a part of what an option can say.
_OWN_HELP = {
    ("batch", "output"): "The output folder, or - for standard output. Default: sdpa-out.",
    ("batch", "format"): "One or more of table, json, csv, png, svg, pdf, html and npz, with commas. Default: png.",
    ("render", "view"): "rollout derives that view from saved weights. Default: the view that was saved.",
    ("find", "view"): "weights, or contribution: weights times the size of what they carry.",
    **{(name, "format"): "table, json, png, svg or pdf." for name in ("explain", "compute")},
    **{(name, "format"): "table, json, csv, png, svg or pdf." for name in ("find", "heads", "probe")},
}
# fmt: on

_EXTRAS: dict[str, dict[str, Any]] = {
    "model": {"envvar": "SDPA_MODEL", "autocompletion": _among(*ALIASES, TEXTBOOK)},
    "format": {
        "autocompletion": _among("table", "json", "csv", "png", "svg", "pdf", "html", "npz")
    },
    "top": {"min": 1},
    "jobs": {"min": 1},
}

Text = Annotated[
    list[str] | None,
    typer.Argument(metavar="[TEXT]", help="The text; or - or nothing, to read standard input."),
]

_SHIELD = "\0"  # can't occur in an argument


def shield(arguments: list[str]) -> list[str]:
    """Keep a text such as "-5 degrees outside" from being read as options."""
    return [_SHIELD + a if re.match(r"(-|--[^=]*)\s|-[^-].*\s", a) else a for a in arguments]


def _unshield(value: Any) -> Any:
    if isinstance(value, list):
        return [_unshield(item) for item in value]
    return value.removeprefix(_SHIELD) if isinstance(value, str) else value


def _annotated(command: str, name: str, kind: Any, option: Option, panel: str) -> Any:
    flags, metavar, help = option
    for literal in (kind, *get_args(kind)):
        if get_origin(literal) is Literal:  # in the help, where there is room to wrap them
            metavar, help = "CHOICE", f"{' | '.join(get_args(literal))}. {help}"
    help = _OWN_HELP.get((command, name), help)
    extras = _EXTRAS.get(name, {})
    declared = typer.Option(
        *flags.split(), metavar=metavar, help=help, rich_help_panel=panel, **extras
    )
    return Annotated[str if kind == Indices else kind, declared]


def declare(command: Callable[..., None]) -> Callable[..., None]:
    """The command as Typer wants it: with a flat list of annotated parameters."""
    own = inspect.signature(command).parameters
    records: dict[str, Any] = {
        name: p.annotation for name, p in own.items() if is_dataclass(p.annotation)
    }
    flat = {name: p for name, p in own.items() if name not in records}
    for record in records.values():
        flat |= inspect.signature(record).parameters

    parameters = []
    for panel, options in PANELS.items():
        for name, option in options.items():
            if parameter := flat.pop(name, None):
                annotation = _annotated(command.__name__, name, parameter.annotation, option, panel)
                parameters.append(parameter.replace(annotation=annotation))
    parameters = [p.replace(kind=p.KEYWORD_ONLY) for p in (*flat.values(), *parameters)]

    def run(**given: Any) -> None:
        values = {name: _unshield(value) for name, value in given.items()}
        grouped = {
            name: record(**{field.name: values.pop(field.name) for field in fields(record)})
            for name, record in records.items()
        }
        command(**values, **grouped)

    run.__doc__ = command.__doc__
    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {p.name: p.annotation for p in parameters}
    return run
