"""Where a command's output goes, and in which format."""

import sys
from collections.abc import Collection, Iterable

import typer

from sdpa_cli import files
from sdpa_cli.api import Result
from sdpa_cli.cli.options import Destination
from sdpa_cli.errors import Exit, InputError
from sdpa_cli.messages import STDERR
from sdpa_cli.options import RenderOptions
from sdpa_cli.render import formats
from sdpa_cli.render.colours import ramp
from sdpa_cli.render.formats import STREAMS, Encoded, in_stream
from sdpa_cli.types.result import AnalysisResult


class Outlet:
    def __init__(
        self,
        asked: Destination,
        render_options: RenderOptions,
        offered: Collection[str],
        inputs: Iterable[str | None] = (),
    ) -> None:
        """Everything that could go wrong with the output is found here, before the work."""
        self.path = files.STANDARD if asked.output is None else asked.output
        if asked.json and asked.format and formats.named(asked.format) != "json":
            raise InputError(f"--json and -f {asked.format} ask for different formats. Use one.")
        files.check_writable(self.path)
        files.check_spares(self.path, [files.STANDARD, *filter(None, inputs)])
        name = formats.choose("json" if asked.json else asked.format, self.path, offered)
        if self.path == files.STANDARD and formats.FORMATS[name].binary and sys.stdout.isatty():
            raise InputError(f"{name.upper()} can't be shown on a terminal. Add -o FILE.{name}.")
        check_look(render_options)
        self.format, self.is_screen = name, name == "table" and self.path == files.STANDARD

    def deliver(self, *results: Result[AnalysisResult]) -> None:
        if len(results) > 1 and self.format not in STREAMS:
            raise InputError(
                f"There are {len(results)} results here, and {self.format} holds one. "
                "Average them with --mean, or pick one, as in: "
                "sed -n 3p FILE | sdpa render - -o third.png"
            )
        pieces: list[bytes] = []
        notices = []
        for result in results:
            content, remarks = self._encode(result)
            pieces.append(in_stream(self.format, content, first=not pieces))
            notices += [*remarks, *result.value.notices]
        # A table has its warnings in its caption, so a terminal needn't see them twice.
        if not (self.is_screen and sys.stdout.isatty()):
            for notice in notices:
                if not (self.is_screen and notice.code == "sink"):  # it is part of the legend
                    STDERR.warn_once(notice.text)
        files.write(self.path, b"".join(pieces))
        if self.path != files.STANDARD and sys.stderr.isatty():
            STDERR.note(f"Wrote {self.path}")
        if any(result.value.failed for result in results):
            raise typer.Exit(Exit.SOME_FAILED)

    def _encode(self, result: Result[AnalysisResult]) -> Encoded:
        if not self.is_screen:
            return result.encode(self.format)
        from sdpa_cli.render.terminal.screen import Screen
        from sdpa_cli.render.terminal.to_lines import for_screen

        answer = result.value.for_output(formats.needs_of(["table"], result.render_options))
        return Encoded(
            for_screen(answer, result.render_options, Screen.of_stdout(result.render_options))
        )


def check_look(render_options: RenderOptions) -> None:
    if render_options.cmap:
        ramp(render_options.cmap)
