"""The `sdpa` command and its subcommands."""

import os
from importlib import import_module
from typing import Annotated, get_args

import typer

from sdpa_cli import __version__
from sdpa_cli.cli import argv
from sdpa_cli.cli.declaring import Declared, Topic
from sdpa_cli.errors import InputError
from sdpa_cli.formatting import quote
from sdpa_cli.messages import STDERR

HELP = {"help_option_names": ["-h", "--help"]}
SUFFIX = "_command.py"
COMMANDS = tuple(
    file.removesuffix(SUFFIX)
    for file in os.listdir(os.path.dirname(__file__))
    if file.endswith(SUFFIX)
)
"""Each file NAME_command.py beside this one holds the command NAME."""

# These end the help, so that a short terminal still shows them.
EXAMPLES = """Examples (each command has more under --help):
  sdpa show "a quick brown fox"
  sdpa why "Not a single boring minute" -m sst2
  sdpa explain "a quick brown fox" -l 2 -H 8 --focus brown
  sdpa batch sample_texts/ -o out/"""


def _version(wanted: bool) -> None:
    if wanted:
        print(f"sdpa {__version__}")
        raise typer.Exit


def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """See where a real pretrained model attends, and what its answer depends on."""


def _declared(name: str) -> Declared:
    command: Declared = getattr(import_module(f"{__package__}.{name}_command"), name)
    return command


def _order(command: Declared) -> tuple[int, int]:
    topic, number = command.place
    return get_args(Topic).index(topic), number


def build() -> typer.Typer:
    app = typer.Typer(
        name="sdpa",
        epilog=EXAMPLES,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        context_settings=HELP,
    )
    app.callback()(_root)
    for command in sorted(map(_declared, COMMANDS), key=_order):
        app.command(command.name, rich_help_panel=command.place[0])(command.run)
    return app


def run(arguments: list[str]) -> None:
    if arguments and " " in arguments[0] and not arguments[0].startswith("-"):
        raise InputError(f"A command comes before the text, as in: sdpa show {quote(arguments[0])}")
    if not arguments or arguments[0] not in COMMANDS:
        build()(arguments, prog_name="sdpa")
        return
    command = _declared(arguments[0])
    for warning in argv.repeats(arguments, command.valued):
        STDERR.warn(warning)
    if command.takes_text:
        arguments = argv.shielded(arguments)
    elif os.name == "nt":
        arguments = argv.expanded(arguments)
    # Typer inspects every command that it is given, so give it only the one that will run.
    alone = typer.Typer(add_completion=False, pretty_exceptions_enable=False)
    alone.command(context_settings=HELP)(command.run)
    alone(arguments[1:], prog_name=f"sdpa {command.name}")
