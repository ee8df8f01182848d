"""Runs of `sdpa` that don't wait for imports, which are most of a short run.

A server imports everything once, and forks for each run. The fork takes that run's arguments,
environment, folder and pipes, and then does what `python -m sdpa_cli` does.
"""

import atexit
import gc
import os
import pkgutil
import runpy
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from importlib import import_module
from multiprocessing.connection import Connection

LIBRARIES = """
    matplotlib.backends.backend_agg matplotlib.backends.backend_pdf matplotlib.backends.backend_svg
    matplotlib.style numpy.ma numpy.random rich.markdown
""".split()
"""What is otherwise imported only in the middle of a run."""

LEFT_TO_THE_RUN = "huggingface_hub", "textual", "typer.rich_utils"
"""These read the Hub's or the terminal's variables as they are imported."""

FREE_VARIABLES = (
    *("SDPA_", "HF_", "PYTEST_"),
    *("COLUMNS", "TERM", "COLORTERM", "NO_COLOR", "FORCE_COLOR", "NO_PROXY", "SOURCE_DATE_EPOCH"),
    "KMP_DUPLICATE_LIB_OK",  # threadpoolctl sets it, in pytest's process too
)
"""Runs may differ in variables that begin with these: no import in the server reads them."""


def _read_at_import(env):
    return {name: value for name, value in env.items() if not name.startswith(FREE_VARIABLES)}


class Server:
    """It starts with its first run, and does one run at a time."""

    def __init__(self, env):
        self._env, self._process = _read_at_import(env), None

    def suits(self, env, cwd):
        has_settings = os.path.exists(os.path.join(cwd, "matplotlibrc"))
        return sys.platform == "linux" and _read_at_import(env) == self._env and not has_settings

    def run(self, arguments, stdin, env, cwd, timeout):
        """The exit code, standard output and standard error."""
        if not self._process:
            self._start()
        (its_in, to_in), (from_out, its_out), (from_err, its_err) = (os.pipe() for _ in range(3))
        socket.send_fds(self._socket, [b"!"], [its_in, its_out, its_err])
        for descriptor in (its_in, its_out, its_err):
            os.close(descriptor)
        self._line.send((list(map(os.fsencode, arguments)), env, cwd, timeout))
        with ThreadPoolExecutor() as pool:
            pool.submit(_write, to_in, stdin)
            out, err = pool.map(_read, (from_out, from_err))
        return self._line.recv(), out, err

    def _start(self):
        self._socket, theirs = socket.socketpair()
        self._line = Connection(os.dup(self._socket.fileno()))
        # A fork keeps the server's sys.stdout and its kin, so these must be made for pipes too.
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        with theirs:
            command = [sys.executable, "-P", __file__, str(theirs.fileno())]
            self._process = subprocess.Popen(
                command, env=self._env, pass_fds=[theirs.fileno()], **pipes
            )
        atexit.register(self._stop)
        if not self._socket.recv(1):
            problem = self._process.communicate()[1].decode()
            self._process = None
            raise RuntimeError(f"No fork server. SDPA_TESTS_FRESH=1 does without.\n{problem}")

    def _stop(self):
        if self._process:
            self._process.kill()
            self._process.communicate()
        self._line.close()
        self._socket.close()


def _write(descriptor, content):
    with suppress(BrokenPipeError), open(descriptor, "wb") as pipe:
        pipe.write(content)


def _read(descriptor):
    with open(descriptor, "rb") as pipe:
        return pipe.read()


def _import_everything():
    package = import_module("sdpa_cli")
    for module in pkgutil.walk_packages(package.__path__, "sdpa_cli."):
        skipped = "sdpa_cli.__main__", "sdpa_cli.explorer.", "sdpa_cli.checkpoint.hub"
        if not module.name.startswith(skipped):
            import_module(module.name)
    for name in LIBRARIES:
        import_module(name)
    early = [name for name in LEFT_TO_THE_RUN if name in sys.modules]
    assert not early, f"A module of sdpa imports {early}: leave it out here."
    gc.freeze()  # else a fork's collector would touch, and so copy, every page


def _serve(descriptor):
    """Returns only in a fork, with what that is to run."""
    with socket.socket(fileno=descriptor) as client, Connection(os.dup(descriptor)) as line:
        client.send(b"!")
        while pipes := socket.recv_fds(client, 1, 3)[1]:
            request = line.recv()
            if not (child := os.fork()):
                return pipes, *request
            for pipe in pipes:
                os.close(pipe)
            line.send(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
    sys.exit()


def _become_sdpa(pipes, arguments, env, cwd, timeout):
    for number, pipe in enumerate(pipes):
        os.dup2(pipe, number)
        os.close(pipe)
    os.environ.update(env)
    os.chdir(cwd)
    sys.argv[1:] = map(os.fsdecode, arguments)
    signal.alarm(timeout)
    runpy.run_module("sdpa_cli", run_name="__main__", alter_sys=True)


if __name__ == "__main__":
    _import_everything()
    _become_sdpa(*_serve(int(sys.argv[1])))
