"""The entry point. Turns every way of ending into a message and an exit code."""

import io
import os
import sys

from sdpa_cli import messages
from sdpa_cli.errors import Exit, SdpaError
from sdpa_cli.files import ClosedPipe


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # a legacy code page can't show other scripts
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    try:
        from sdpa_cli.cli.app import run

        run(sys.argv[1:])
    except KeyboardInterrupt:
        sys.exit(Exit.INTERRUPTED)
    except ClosedPipe:
        _silence_stdout()
    except Exception as problem:
        if os.environ.get("SDPA_DEBUG") == "1":
            raise
        _silence_stdout()
        if isinstance(problem, SdpaError):
            messages.error(str(problem))
            sys.exit(problem.exit_code)
        messages.error(f"This is a fault in sdpa: {problem!r}. SDPA_DEBUG=1 shows where it arose.")
        sys.exit(Exit.FAULT)


def _silence_stdout() -> None:
    """Python flushes standard output once more as it exits, and would complain if that failed."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)


if __name__ == "__main__":
    main()
