"""The `sdpa` program: find the command, prepare its arguments, and hand them to Typer."""

import glob
import os
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from importlib import import_module
from typing import Annotated

import typer

from sdpa_cli import __version__
from sdpa_cli.cli import commands
from sdpa_cli.cli.options import ESCAPE, CliCommand
from sdpa_cli.commands import BY_NAME, COMMANDS
from sdpa_cli.errors import Exit, InputError
from sdpa_cli.formatting import quote
from sdpa_cli.messages import STDERR

HELP_FLAGS = {"help_option_names": ["-h", "--help"]}

# These end the help, so that a short terminal still shows them.
EXAMPLES = """Examples (each command has more under --help):
  sdpa show "a quick brown fox"
  sdpa why "Not a single boring minute" -m sst2
  sdpa explain "a quick brown fox" -l 2 -H 8 --focus brown
  sdpa batch sample_texts/ -o out/"""

_INSTEAD_OF_REPEATING = {
    "model": "`sdpa diff` compares two models.",
    "pair": "For several, use `sdpa batch --set pair=COLUMN`.",
    "layer": "For several, write -l 0,2.",
    "head": "For several, write -H 0,2.",
}


def run(arguments: list[str]) -> None:
    """Run a command line, given without the program's name. Typer ends it with `SystemExit`."""
    name = arguments[0] if arguments else ""
    if " " in name and not name.startswith("-"):
        raise InputError(f"A command comes before the text, as in: sdpa show {quote(name)}")
    if not arguments and "_SDPA_COMPLETE" not in os.environ:
        print(_overview())
        raise SystemExit(Exit.BAD_INPUT)  # as for any other missing argument
    if name not in BY_NAME:  # --help, --version, shell completion or a typo
        _app_with_all_commands()(arguments, prog_name="sdpa")
        return

    command, arguments = _find_command(name), arguments[1:]
    for warning in _repeat_warnings(arguments, command.single_value_flags()):
        STDERR.warn(warning)
    if "text" in command.parameters:
        arguments = [ESCAPE + word if _is_text_with_dash(word) else word for word in arguments]
    elif os.name == "nt":
        arguments = expand_patterns(arguments)
    # Typer inspects every command that it is given, so give it only the one that will run.
    app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)
    is_short = bool(command.common) and not {"-h", "--help"}.isdisjoint(arguments)
    epilog = (
        f"These are the common options. `sdpa {name} --help-all` lists all." if is_short else None
    )
    app.command(context_settings=HELP_FLAGS, epilog=epilog)(command.callback(is_short))
    arguments = ["--help" if word == "--help-all" else word for word in arguments]
    app(arguments, prog_name=f"sdpa {name}")


def _overview() -> str:
    """What a bare `sdpa` prints: a line for each command, and examples. It fits a small screen."""
    lines = ["Usage: sdpa COMMAND [OPTIONS]", ""]
    for entry in COMMANDS:
        summary = (_find_command(entry.name).function.__doc__ or "").partition("\n")[0]
        lines.append(f"  {entry.name:<8} {summary}")
    return "\n".join([*lines, "", EXAMPLES])


def _find_command(name: str) -> CliCommand:
    """Return the function `name` of cli/commands.py, or else of cli/NAME_command.py."""
    module = commands if hasattr(commands, name) else import_module(f"{__package__}.{name}_command")
    command: CliCommand = getattr(module, name)
    return command


def _app_with_all_commands() -> typer.Typer:
    app = typer.Typer(
        name="sdpa",
        epilog=EXAMPLES,
        pretty_exceptions_enable=False,
        context_settings=HELP_FLAGS,
    )
    app.callback()(_main_options)
    for entry in COMMANDS:
        app.command(entry.name, rich_help_panel=entry.group)(_find_command(entry.name).callback())
    return app


def _print_version(requested: bool) -> None:
    if requested:
        print(f"sdpa {__version__}")
        raise typer.Exit


def _main_options(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """See where a real pretrained model attends, and what its answer depends on."""


def _is_text_with_dash(argument: str) -> bool:
    """Tell a text such as "-5 degrees outside" from an option."""
    if not re.match(r"(-|--[^=]*)\s|-[^-].*\s", argument):
        return False
    # A path with a space in it may follow its flag directly: -o"my file.json".
    is_output = re.fullmatch(r"-o\S.*\.[A-Za-z]{3,6}", argument)
    is_model = argument.startswith("-m") and os.path.isdir(argument[2:])
    return not (is_output or is_model)


def expand_patterns(arguments: list[str]) -> list[str]:
    """Replace patterns such as *.txt with the paths that match. Windows shells don't."""
    expanded = []
    for argument in arguments:
        is_pattern = not argument.startswith("-") and not os.path.exists(argument)
        expanded += sorted(glob.glob(argument) if is_pattern else []) or [argument]
    return expanded


def _repeat_warnings(arguments: list[str], names: Mapping[str, str]) -> Iterator[str]:
    """Yield a warning for each option that is given two values. `names` maps flags to options."""
    uses = defaultdict[str, list[tuple[str, str]]](list)
    remaining = iter(arguments)
    for argument in remaining:
        flag, equals, value = argument.partition("=")
        if flag in names:
            uses[names[flag]].append((flag, value if equals else next(remaining, "")))
    for name, given in uses.items():
        if len({value for _, value in given}) > 1:
            flag, last = given[-1]
            last = last.removesuffix(".")
            warning = f"{flag} is given more than once, and only the last counts: {last}."
            yield f"{warning} {_INSTEAD_OF_REPEATING.get(name, '')}".strip()
