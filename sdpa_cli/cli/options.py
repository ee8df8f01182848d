"""The command line's options, and the `command` decorator that gives them to a function.

Each option is declared once, in `PANELS`, so it has one flag and one meaning everywhere. A command
takes an option by having a parameter of that name. A parameter whose type is a dataclass, such as
`RenderOptions`, stands for all of its fields, or for those that `Only` lists.
"""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields, is_dataclass
from functools import cached_property, partial
from typing import Annotated, Any, Literal, NamedTuple, get_args, get_origin

import typer

from sdpa_cli.checkpoint.names import ALIASES, TEXTBOOK
from sdpa_cli.options import MAP_FORMATS, Indices, Messages

ESCAPE = "\0"
"""Prefixed to a text that starts with "-", to hide it from the parser. No argument contains it."""

TextArgument = Annotated[
    list[str] | None,
    typer.Argument(metavar="[TEXT]", help="The text; or - or nothing, to read standard input."),
]


@dataclass(frozen=True)
class Destination:
    """Where to write a result, and in which format."""

    output: str | None = None
    format: str | None = None
    json: bool = False


class Only(NamedTuple):
    """In `Annotated[SomeOptions, Only("a b")]`: the fields that the command takes."""

    names: str


class Option(NamedTuple):
    flags: str
    metavar: str | None
    help: str  # {choices} and {formats} are replaced by those that the command takes


# The panels of `--help`, in order. Each maps parameter names to options.
# fmt: off
PANELS: dict[str, dict[str, Option]] = {
    "Model": {
        "model": Option("-m --model", "NAME", "A Hub id, a folder, a GGUF file, ollama:NAME, or an alias such as gpt2: see `sdpa models`. Default: minilm."),
        "revision": Option("--revision", "REV", "A branch, tag or commit of a Hub model."),
        "tokenizer": Option("--tokenizer", "NAME", "Take the tokenizer from this folder, alias or Hub id."),
        "base": Option("--base", "NAME", "The base model of a LoRA adapter. Default: the one that the adapter names."),
        "no_positions": Option("--no-positions", None, "With -m textbook: add no positional encoding, so that word order can't matter."),
    },
    "Input": {
        "split": Option("--split", None, "{choices}. What one text is. sentence and paragraph rejoin wrapped lines."),
        "column": Option("--column", "NAME", "The column of a table: a name such as body or translation.en, or a number from 1. Default: text, sentence, messages, or the only one."),
        "sheet": Option("--sheet", "NAME", "The sheet of a workbook, by name or by number from 1. Default: the first."),
        "encoding": Option("--encoding", "NAME", "The encoding of files and standard input. Default: detected."),
        "pair": Option("--pair", "TEXT", "A second segment, for models trained on pairs."),
        "bos": Option("--bos", None, "Put the model's start token first, where its tokenizer adds none."),
        "chat": Option("--chat", None, "Wrap the text in the model's chat template."),
        "system": Option("--system", "TEXT", "A system prompt. Implies --chat."),
        "messages": Option("--messages", "FILE", 'A conversation in place of the text, as JSON: {"messages": [{"role": …, "content": …}], "documents": […]}, or just the list of messages. - is standard input. Implies --chat.'),
        "generate": Option("--generate", "N", "Continue greedily for up to N tokens."),
        "target": Option("--target", "TEXT", "The model's reply, fed in as if it had been generated (teacher forcing)."),
        "attention": Option("--attention", None, "{choices}. Which attention of an encoder-decoder. Default: cross if there is a reply, else encoder."),
        "truncate": Option("--truncate", None, "Cut an over-long text at a word, instead of refusing it."),
        "labels": Option("--labels", "WORDS", "Names for the rows, with spaces or commas between them; or a file with one on each line."),
        "key_labels": Option("--key-labels", "WORDS", "Names for the columns, where they differ from the rows."),
    },
    "Matrices": {
        "q": Option("--q", "MATRIX", 'The queries: "1 0; 0 1", or a .csv, .txt, .json or .npy file. Default: a small example.'),
        "k": Option("--k", "MATRIX", "The keys. Default: Q."),
        "v": Option("--v", "MATRIX", "The values. Default: K."),
        "causal": Option("--causal", None, "Let query i see keys 0 to i only."),
        "mask": Option("--mask", "MATRIX", "1 where a query may see a key, 0 where not."),
        "scale": Option("--scale", "S", "What QKᵀ is multiplied by, such as 0.5 or 1/8. Default: 1/√dₖ."),
    },
    "Which answer": {
        "by": Option("--by", None, "{choices}. What to change. Text is deleted (occlusion), a link is masked (attention knockout), a head or an MLP is zeroed (zero-ablation), and a layer takes its values from --against (activation patching)."),
        "method": Option("--method", None, "{choices}. Change one thing at a time, or combinations, to credit repeated evidence."),
        "runs": Option("--runs", "N", "The most runs. Shapley values of n units are exact if N ≥ 2ⁿ, and estimated otherwise. Default: 512 or 8n, whichever is more."),
        "seed": Option("--seed", "N", "The seed for sampling Shapley values."),
        "phrases": Option("--phrase", "TEXT", "Use this stretch of the text as a unit, and keep all else. May be repeated."),
        "within": Option("--within", "PART", "Only the units of this part, such as text, pair or system."),
        "together": Option("--together", None, "Change all the chosen phrases or heads at once, for one row."),
        "against": Option("--against", "TEXT", "Activation patching: take the values of each head, MLP or layer from this text, which must have as many tokens."),
        "patch": Option("--patch", None, "{choices}. Which activation of each head to patch."),
        "through": Option("--through", "HEADS", "Path patching: count only the paths to these heads, such as 9.9,10.0, or to logits, that pass no other head. They may pass MLPs."),
        "task": Option("--task", None, "{choices}. Default: from the checkpoint and the text."),
        "like": Option("--like", "TEXT", "For an embedding model: the text to compare with."),
        "answer": Option("--answer", "TEXT", "The label, word or reply to explain. Default: the model's best."),
        "versus": Option("--versus", "TEXT", "Score the answer against this one, instead of against all others."),
    },
    "Which attention": {
        "from_": Option("--from", "WORD", "The word or phrase that attends, named as for show --focus."),
        "to": Option("--to", "WORD", "The word or phrase that it attends to. Default: the strongest in each head."),
        "at": Option("--at", "HEAD", "The head whose link from --from to --to is explained, such as 1.3. Default: the one that find ranks first."),
        "sort": Option("--sort", None, "{choices}. Rank the heads by this score."),
        "all_heads": Option("--all-heads", None, "Show every head of one layer: side by side, concatenated, and projected by W_O. -H picks the one that is used as the example."),
        "layer": Option("-l --layer", "N", "Layers, from 0: 3 or 0,2 or 4-7 or -1 or all."),
        "head": Option("-H --head", "N", "Head numbers (3 or 0,2 or 4-7), or layer.head pairs (9.9,10.7)."),
        "each": Option("--each", None, "{choices}. A map for each layer, or each layer and head, instead of one mean."),
        "view": Option("--view", None, "{choices}. Raw weights; weights times the norm of the vector that they carry; or attention rollout, which multiplies the layers' maps back to the input."),
        "level": Option("--level", None, "{choices}. What a row or a column is. token shows the model's own tokens."),
        "rows": Option("--rows", None, "{choices}. Only that part's rows. reply is what --generate or --target adds."),
        "special": Option("--special", None, "{choices}. Special tokens such as [CLS]: summed in one column, kept, or dropped with rows renormalized."),
        "head_links": Option("--head-links", None, "Also save each word's clearest link in one head, as the table gives it, in JSON and NPZ."),
        "focus": Option("--focus", "WORD", "Only the row of this word or phrase. dog#2 is the second dog, @4 is index 4, @3-5 a range and @-1 the last."),
    },
    "Output": {
        "output": Option("-o --output", "PATH", "Where to write, or - for standard output. A file's suffix sets the format."),
        "format": Option("-f --format", "NAME", "{formats}."),
        "json": Option("--json", None, "Write JSON."),
        "style": Option("--style", None, "{choices}. A matrix, lines between words, shaded text, or a ranked list."),
        "top": Option("--top", "K", "How many to list: links for each word, or rows of a ranking."),
        "all": Option("--all", None, "Print every line for a long text, not just a screenful."),
        "cmap": Option("--cmap", "NAME", "A matplotlib colour map, such as viridis."),
        "vmax": Option("--vmax", "WEIGHT", "The top of the colour scale, so that figures can share one."),
        "theme": Option("--theme", None, "{choices}. Default: light for figures, dark for terminal colours."),
        "title": Option("--title", "TEXT", 'A title in place of the text; "" for none.'),
        "why_scale": Option("--why-scale", None, "Add a step that compares the weights with those of unscaled scores."),
        "no_notes": Option("--no-notes", None, "Draw only the plot, its labels and its key, for a slide or a paper."),
        "dpi": Option("--dpi", "N", "Pixels per inch of a PNG."),
    },
    "Running": {},
}
# fmt: on


def _completer(*names: str) -> Callable[[str], list[str]]:
    def complete(incomplete: str) -> list[str]:
        return [name for name in names if name.startswith(incomplete)]

    return complete


_TYPER_SETTINGS: dict[str, dict[str, Any]] = {
    "model": {"envvar": "SDPA_MODEL", "autocompletion": _completer(*ALIASES, TEXTBOOK)},
    "tokenizer": {"autocompletion": _completer(*ALIASES)},
    "base": {"autocompletion": _completer(*ALIASES)},
    "format": {"autocompletion": _completer(*MAP_FORMATS)},
    "top": {"min": 1},
    "jobs": {"min": 1},
    "min_count": {"min": 1},
}


def command(
    formats: Sequence[str] = (),
    own: Mapping[str, Mapping[str, Option]] = {},
    helps: Mapping[str, str] = {},
    layout: Mapping[str, str] = {},
    common: str = "",
) -> Callable[[Callable[..., None]], "CliCommand"]:
    """Make a function a command. Its docstring is the command's help.

    Args:
        formats: The output formats, for the help of -f.
        own: Options that are not in `PANELS`, by the panel to list them in.
        helps: Other help texts for some of the options.
        layout: Panels to use instead of the usual ones, each with the names of its options.
        common: The options that `--help` lists. `--help-all` lists all. Default: all.
    """
    return partial(CliCommand, formats=formats, own=own, helps=helps, layout=layout, common=common)


@dataclass
class CliCommand:
    """A command's function and settings. Its Typer options are built only when it is used."""

    function: Callable[..., None]
    formats: Sequence[str]
    own: Mapping[str, Mapping[str, Option]]
    helps: Mapping[str, str]
    layout: Mapping[str, str]
    common: str

    @cached_property
    def groups(self) -> dict[str, tuple[Any, list[str]]]:
        """For each parameter that is a dataclass: the class, and the fields that are options."""
        groups: dict[str, tuple[Any, list[str]]] = {}
        for name, kind in self.function.__annotations__.items():
            group, *only = get_args(kind) if hasattr(kind, "__metadata__") else [kind]  # Annotated
            if is_dataclass(group):
                names = only[0].names.split() if only else [field.name for field in fields(group)]
                groups[name] = group, names
        return groups

    @cached_property
    def parameters(self) -> dict[str, inspect.Parameter]:
        """The function's parameters, with each dataclass replaced by its fields."""
        flat: dict[str, inspect.Parameter] = {}
        for name, parameter in inspect.signature(self.function).parameters.items():
            if name in self.groups:
                group, names = self.groups[name]
                available = inspect.signature(group).parameters
                flat |= {field: available[field] for field in names}
            else:
                flat[name] = parameter
        return flat

    @cached_property
    def options(self) -> dict[str, tuple[str, Option]]:
        """The panel and the declaration of each option that it takes, in the order of the help."""
        options = {
            name: (panel, option)
            for panel, shared in PANELS.items()
            for name, option in {**self.own.get(panel, {}), **shared}.items()
        }
        for panel, names in self.layout.items():
            for name in names.split():
                options[name] = panel, options.pop(name)[1]
        return {name: entry for name, entry in options.items() if name in self.parameters}

    def single_value_flags(self) -> dict[str, str]:
        """Map each flag that takes a value, and can't be repeated, to its option's name."""
        return {
            flag: name
            for name, (_, option) in self.options.items()
            if self.parameters[name].annotation not in (bool, list[str] | None)
            for flag in option.flags.split()
        }

    def callback(self, short_help: bool = False) -> Callable[..., None]:
        """Return a function with the flat, annotated signature that Typer reads."""

        def run(**parsed: Any) -> None:
            values = {name: _unescape(value) for name, value in parsed.items()}
            for name, (group, names) in self.groups.items():
                values[name] = group(**{field: values.pop(field) for field in names})
            self.function(**values)

        arguments = [value for name, value in self.parameters.items() if name not in self.options]
        parameters = [*arguments, *(self._typer_option(name, short_help) for name in self.options)]
        keywords = [parameter.replace(kind=parameter.KEYWORD_ONLY) for parameter in parameters]
        run.__doc__ = _unwrap(inspect.getdoc(self.function) or "")
        run.__signature__ = inspect.Signature(keywords)  # type: ignore[attr-defined]
        run.__annotations__ = {parameter.name: parameter.annotation for parameter in keywords}
        return run

    def _typer_option(self, name: str, short_help: bool) -> inspect.Parameter:
        parameter, (panel, (flags, metavar, help)) = self.parameters[name], self.options[name]
        formats = " or ".join(filter(None, [", ".join(self.formats[:-1]), *self.formats[-1:]]))
        help = self.helps.get(name, help).replace("{formats}", formats)
        kind = parameter.annotation
        for literal in (kind, *get_args(kind)):
            if get_origin(literal) is Literal:  # choices go in the help text, where they can wrap
                metavar, help = "CHOICE", help.replace("{choices}", " | ".join(get_args(literal)))
        settings = _TYPER_SETTINGS.get(name, {})
        if short_help:  # one panel, with the common options
            settings = settings | {"hidden": name not in self.common.split(), "show_envvar": False}
        else:
            settings = settings | {"rich_help_panel": panel}
        option = typer.Option(*flags.split(), metavar=metavar, help=help, **settings)
        kind = {Indices: str, Messages: str | None}.get(kind, kind)  # Typer can't parse unions
        return parameter.replace(annotation=Annotated[kind, option])


def _unescape(value: Any) -> Any:
    if isinstance(value, list):
        return [_unescape(item) for item in value]
    return value.removeprefix(ESCAPE) if isinstance(value, str) else value


def _unwrap(docstring: str) -> str:
    """Join the lines of each paragraph, so that Typer wraps it. A leading \\b keeps them apart."""
    paragraphs = docstring.split("\n\n")
    return "\n\n".join(p if p.startswith("\b") else p.replace("\n", " ") for p in paragraphs)
