"""The steps that commands share: get the text, settle the output, load the model, deliver."""

import os
import sys
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

import typer

from sdpa_cli import files, messages
from sdpa_cli.cli.options import Destination, ModelChoice
from sdpa_cli.errors import Exit, FetchError, InputError
from sdpa_cli.pipeline import model as models
from sdpa_cli.records import Report, Result, Working
from sdpa_cli.render import formats
from sdpa_cli.render.colours import ramp
from sdpa_cli.render.terminal.screen import Line, Screen
from sdpa_cli.settings import Look
from sdpa_cli.text.encode import check


def get_text(words: list[str] | None, encoding: str | None = None) -> str:
    if words and words != [files.STANDARD]:
        text = " ".join(words)
        if "." in text and os.path.isfile(text):
            messages.warn(
                f"{text} is a file, but its name is used as the text. For its content, use < or "
                "`sdpa batch`."
            )
    elif not words and (sys.stdin is None or sys.stdin.isatty()):
        raise InputError('Give a text, such as "a quick brown fox", or pipe one in.')
    else:
        from sdpa_cli.reading.lines import read_text

        text = read_text(files.STANDARD, encoding, messages.note)
    check(text)
    return text


@dataclass(frozen=True)
class Outlet:
    """Where a command's one output goes, and in which format."""

    path: str
    format: str
    look: Look

    @property
    def is_screen(self) -> bool:
        return self.format == "table" and self.path == files.STANDARD

    def deliver(
        self,
        lines: Callable[[Screen], list[Line]],
        encoded: Callable[[], bytes],
        warnings: Sequence[str] = (),
    ) -> None:
        """A table has its warnings in its caption, so a terminal needn't see them twice."""
        screen = Screen.of_stdout(self.look) if self.is_screen else Screen()
        content = screen.encode(lines(screen)) if self.format == "table" else encoded()
        if not (self.is_screen and sys.stdout.isatty()):
            for warning in warnings:
                messages.warn_once(warning)
        files.write(self.path, content)
        if self.path != files.STANDARD and sys.stderr.isatty():
            messages.note(f"Wrote {self.path}")

    def deliver_working(self, working: Working) -> None:
        from sdpa_cli.render.terminal.working import draw

        self.deliver(
            lambda screen: draw(working, screen),
            lambda: formats.encode_working(working, self.look, self.format),
            working.warnings,
        )

    def deliver_report(self, report: Report) -> None:
        from sdpa_cli.render.terminal.reports import draw

        self.deliver(
            lambda screen: draw(report, self.look, screen),
            lambda: formats.encode_report(report, self.look, self.format),
            report.warnings,
        )
        if report.facts.get("failed"):
            raise typer.Exit(Exit.SOME_FAILED)

    def deliver_results(self, results: Sequence[Result]) -> None:
        def lines(screen: Screen) -> list[Line]:
            from sdpa_cli.render.terminal.maps import draw

            return [line for r in results for line in ([], *draw(r, self.look, screen))][1:]

        def encoded() -> bytes:
            from sdpa_cli.render.data import STREAMS, in_stream

            if results[1:] and self.format not in STREAMS:
                raise InputError(
                    f"There are {len(results)} results here, and {self.format} holds one. "
                    "Pick one, as in: sed -n 3p FILE | sdpa render - -o third.png"
                )
            contents = (formats.writer(self.format)(result, self.look) for result in results)
            return b"".join(in_stream(self.format, c, not n) for n, c in enumerate(contents))

        self.deliver(lines, encoded, [warning for r in results for warning in r.warnings])


def get_outlet(to: Destination, look: Look, offered: Collection[str] = formats.FORMATS) -> Outlet:
    """Everything that could go wrong with the output is found here, before the work."""
    path = files.STANDARD if to.output is None else to.output
    if to.json and to.format and formats.named(to.format) != "json":
        raise InputError(f"--json and -f {to.format} ask for different formats. Use one.")
    files.check_writable(path)
    name = formats.choose("json" if to.json else to.format, path, offered)
    if path == files.STANDARD and formats.FORMATS[name].binary and sys.stdout.isatty():
        raise InputError(f"{name.upper()} can't be shown on a terminal. Add -o FILE.{name}.")
    check_look(look)
    return Outlet(path, name, look)


def check_look(look: Look) -> None:
    if look.cmap:
        ramp(look.cmap)


def get_model(choice: ModelChoice, may_fall_back: bool = False) -> models.Model:
    """Only a table on the screen may fall back: a file or a program would hide the swap."""
    try:
        return models.load(choice.model, choice.revision)
    except FetchError as problem:
        if choice.model or choice.revision or not may_fall_back:
            raise
        messages.warn(f"{problem.cause} Falling back on the untrained textbook model.")
        return models.textbook("The default model couldn't be fetched, so this is a fallback.")
