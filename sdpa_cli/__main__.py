"""The entry point. Turns every way of ending into a message and an exit code."""

import atexit
import errno
import gc
import io
import os
import sys
from contextlib import suppress
from typing import NoReturn

from sdpa_cli.errors import Exit, SdpaError
from sdpa_cli.files import ClosedPipe, refusal
from sdpa_cli.messages import STDERR


def main() -> NoReturn:
    # Together these save a fifth of a `show`: idle BLAS threads sleep instead of spinning,
    # the collector doesn't keep walking through freshly imported modules, and the process ends
    # without taking those modules apart.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "20")
    gc.set_threshold(100_000)
    code = _run()
    atexit._run_exitfuncs()
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError, ValueError):  # `files.write` has already reported any failure
            stream.flush()
    os._exit(code)


def _stand_in_for_closed_streams() -> None:
    """Else the next file to be opened would take a closed stream's number, and its output."""
    for name in ("stdin", "stdout", "stderr"):
        if getattr(sys, name) is None:
            # Lost warnings do no harm. Writing a result must fail, as it does to this.
            descriptor = os.open(os.devnull, os.O_WRONLY if name == "stderr" else os.O_RDONLY)
            setattr(sys, name, os.fdopen(descriptor, "r" if name == "stdin" else "w"))


def _run() -> int:
    _stand_in_for_closed_streams()
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # a legacy code page can't show other scripts
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    try:
        from sdpa_cli.cli.app import run

        run(sys.argv[1:])
    except SystemExit as end:  # the way that Typer returns
        return int(end.code or Exit.DONE)
    except KeyboardInterrupt:
        return Exit.INTERRUPTED
    except ClosedPipe:
        pass
    except Exception as problem:
        if isinstance(problem, OSError) and problem.errno == errno.EBADF:  # as from --help
            problem = refusal("to standard output", problem)
        if os.environ.get("SDPA_DEBUG") == "1":
            sys.excepthook(type(problem), problem, problem.__traceback__)
        elif isinstance(problem, SdpaError):
            STDERR.error(str(problem))
        else:
            STDERR.error(
                f"This is a fault in sdpa: {problem!r}. SDPA_DEBUG=1 shows where it arose."
            )
        return problem.exit_code if isinstance(problem, SdpaError) else Exit.FAULT
    return Exit.DONE


if __name__ == "__main__":
    main()
