"""The options that commands share, declared once, so that each has one name and one meaning."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from sdpa_cli.checkpoint.names import ALIASES, TEXTBOOK
from sdpa_cli.options import MAP_FORMATS


@dataclass(frozen=True)
class Destination:
    output: str | None = None
    format: str | None = None
    json: bool = False


class Option(NamedTuple):
    flags: str
    metavar: str | None
    help: str  # {choices} and {formats} stand for those that the command takes


# fmt: off
PANELS: dict[str, dict[str, Option]] = {
    "Model": {
        "model": Option("-m --model", "NAME", f"A Hub id, a folder, or one of {', '.join(ALIASES)}, {TEXTBOOK}. Default: minilm."),
        "revision": Option("--revision", "REV", "A branch, tag or commit of a Hub model."),
        "tokenizer": Option("--tokenizer", "NAME", "Take the tokenizer from this folder, alias or Hub id."),
        "base": Option("--base", "NAME", "The model under a LoRA adapter. Default: the one that it names."),
        "no_positions": Option("--no-positions", None, "With -m textbook: add no positions to the embeddings, so that word order can't matter."),
    },
    "Input": {
        "split": Option("--split", None, "{choices}. What one text is. sentence and paragraph rejoin wrapped lines."),
        "column": Option("--column", "NAME", "The column of a CSV, TSV or JSON file: its name, or its number from 1 if there is no header. Default: text, sentence, or the only one."),
        "encoding": Option("--encoding", "NAME", "The encoding of files and standard input. Default: detected."),
        "pair": Option("--pair", "TEXT", "A second segment, for models trained on pairs."),
        "bos": Option("--bos", None, "Put the model's start token first, where its tokenizer adds none."),
        "chat": Option("--chat", None, "Wrap the text in the model's chat template."),
        "system": Option("--system", "TEXT", "A system prompt. Implies --chat."),
        "messages": Option("--messages", "FILE", "A conversation in place of the text: a JSON list of role and content, or - for standard input. Implies --chat."),
        "generate": Option("--generate", "N", "Continue greedily for up to N tokens."),
        "target": Option("--target", "TEXT", "The model's reply, fed in as if it had been generated."),
        "attention": Option("--attention", None, "{choices}. Which attention of an encoder-decoder. Default: cross once there is an output."),
        "truncate": Option("--truncate", None, "Cut an over-long text at a word, instead of refusing it."),
        "labels": Option("--labels", "WORDS", "Names for the rows, with spaces or commas between them; or a file with one on each line."),
        "key_labels": Option("--key-labels", "WORDS", "Names for the columns, where they differ from the rows."),
    },
    "Matrices": {},
    "Which answer": {
        "task": Option("--task", None, "{choices}. Default: from the checkpoint and the text."),
        "like": Option("--like", "TEXT", "For an embedding model: the text to compare with."),
        "answer": Option("--answer", "TEXT", "The label, word or reply to follow. Default: the model's best."),
        "versus": Option("--versus", "TEXT", "Weigh the answer against this one, not against all others."),
    },
    "Which attention": {
        "layer": Option("-l --layer", "N", "Layers, from 0: 3 or 0,2 or 4-7 or -1 or all."),
        "head": Option("-H --head", "N", "Heads, written the same way; or exactly these, as layer.head: 9.9,10.7."),
        "each": Option("--each", None, "{choices}. A map for each layer, or each layer and head, instead of one mean."),
        "view": Option("--view", None, "{choices}. Raw weights; weights times the size of what they carry; or attention followed back to the input."),
        "level": Option("--level", None, "{choices}. What a row or a column is. token: the model's own."),
        "rows": Option("--rows", None, "{choices}. Only that part's rows. reply is what --generate or --target adds."),
        "special": Option("--special", None, "{choices}. Tokens such as [CLS]: summed in one column, kept, or dropped with rows rescaled."),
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
        "dpi": Option("--dpi", "N", "Pixels per inch of a PNG."),
    },
    "Running": {},
}
# fmt: on


def _among(*names: str) -> Callable[[str], list[str]]:
    def complete(incomplete: str) -> list[str]:
        return [name for name in names if name.startswith(incomplete)]

    return complete


EXTRAS: dict[str, dict[str, Any]] = {
    "model": {"envvar": "SDPA_MODEL", "autocompletion": _among(*ALIASES, TEXTBOOK)},
    "tokenizer": {"autocompletion": _among(*ALIASES)},
    "base": {"autocompletion": _among(*ALIASES)},
    "format": {"autocompletion": _among(*MAP_FORMATS)},
    "top": {"min": 1},
    "jobs": {"min": 1},
}
"""What else Typer is told about an option."""
