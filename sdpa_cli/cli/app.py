"""The `sdpa` program: find the command, prepare its arguments, and hand them to Typer."""

import os
import re
import sys
from importlib import import_module
from typing import Annotated

import typer

from sdpa_cli import __version__
from sdpa_cli.cli import commands
from sdpa_cli.cli.declare import ESCAPE, CliCommand, WarnsOfRepeats
from sdpa_cli.errors import Exit, InputError
from sdpa_cli.formatting import quote
from sdpa_cli.options.calls import BY_NAME, COMMANDS

HELP_FLAGS = {"help_option_names": ["-h", "--help"]}

# These end the help, so that a short terminal still shows them.
EXAMPLES = """Examples (each command has more under --help):
  sdpa show "a quick brown fox"
  sdpa why "Not a single boring minute" -m sst2
  sdpa explain "a quick brown fox" -l 2 -H 8 --focus brown
  sdpa batch sample_texts/ -o out/"""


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

    command = _find_command(name)
    is_short = bool(command.common) and not {"-h", "--help"}.isdisjoint(arguments)
    epilog = (
        f"These are the common options. `sdpa {name} --help-all` lists all." if is_short else None
    )
    arguments = ["--help" if word == "--help-all" else word for word in arguments]
    # Typer inspects every command that it is given, so give it only the one that will run.
    app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)
    app.callback()(lambda: None)
    app.command(name, cls=WarnsOfRepeats, context_settings=HELP_FLAGS, epilog=epilog)(
        command.callback(is_short)
    )
    if "text" in command.parameters:
        app(
            [ESCAPE + word if _is_text_with_dash(word) else word for word in arguments],
            prog_name="sdpa",
        )
    else:  # on Windows, Typer expands patterns such as *.txt in the arguments that it reads itself
        app(None if arguments == sys.argv[1:] else arguments, prog_name="sdpa")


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
    """Typer would refuse "-5 degrees outside", and take "-l is a flag" for a layer."""
    if not re.match(r"(-|--[^=]*)\s|-[^-].*\s", argument):
        return False
    # A path with a space in it may follow its flag directly: -o"my file.json".
    is_output = re.fullmatch(r"-o\S.*\.[A-Za-z]{3,6}", argument)
    is_model = argument.startswith("-m") and os.path.isdir(argument[2:])
    return not (is_output or is_model)
