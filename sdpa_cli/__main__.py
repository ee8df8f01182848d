"""The entry point: runs the command line, and turns exceptions into messages and exit codes."""

import atexit
import errno
import gc
import io
import os
import sys
from contextlib import suppress
from typing import NoReturn

from sdpa_cli.errors import Exit, SdpaError
from sdpa_cli.files import ClosedPipe, write_error
from sdpa_cli.messages import STDERR


def main() -> NoReturn:
    # Together these save a fifth of a `show`: idle BLAS threads sleep instead of spinning, and the
    # collector doesn't keep walking through freshly imported modules.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "20")
    gc.set_threshold(100_000)
    code: int = Exit.FAULT
    # Exit handlers run last to first, so this one follows all that the run adds. It saves the time
    # of freeing every module, and of writing again to a closed pipe.
    atexit.register(lambda: os._exit(code))
    code = _run()
    with suppress(OSError):  # `files.write` has reported it
        sys.stdout.flush()
    sys.exit(code)


def _reopen_closed_streams() -> None:
    """Point closed standard streams at /dev/null, so that no file gets their descriptors."""
    for name in ("stdin", "stdout", "stderr"):
        if getattr(sys, name) is None:
            # Warnings may be discarded, but writing a result must fail: stdout is read-only.
            descriptor = os.open(os.devnull, os.O_WRONLY if name == "stderr" else os.O_RDONLY)
            setattr(sys, name, os.fdopen(descriptor, "r" if name == "stdin" else "w"))


def _run() -> int:
    _reopen_closed_streams()
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # a legacy code page can't show other scripts
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    if sys.platform == "win32":
        import colorama

        colorama.just_fix_windows_console()  # which otherwise prints colour codes as text
    try:
        from sdpa_cli.cli.app import run

        run(sys.argv[1:])
    except SystemExit as end:  # Typer always ends with this
        return int(end.code or Exit.DONE)
    except KeyboardInterrupt:
        return Exit.INTERRUPTED
    except ClosedPipe:
        pass
    except Exception as error:
        if isinstance(error, OSError) and error.errno == errno.EBADF:  # as from --help
            error = write_error("to standard output", error)
        if os.environ.get("SDPA_DEBUG") == "1":
            sys.excepthook(type(error), error, error.__traceback__)
        elif isinstance(error, SdpaError):
            STDERR.error(str(error))
        else:
            STDERR.error(f"This is a bug in sdpa: {error!r}. SDPA_DEBUG=1 shows the traceback.")
        return error.exit_code if isinstance(error, SdpaError) else Exit.FAULT
    return Exit.DONE


if __name__ == "__main__":
    main()
