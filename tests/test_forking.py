"""A forked run can't be told from one in a fresh interpreter."""

import os
import sys

import pytest

from tests import support
from tests.support import BERT, FOX, environment

pytestmark = pytest.mark.skipif(
    sys.platform != "linux" or bool(os.environ.get("SDPA_TESTS_FRESH")), reason="nothing is forked"
)


@pytest.mark.parametrize(
    ("arguments", "stdin", "env", "code"),
    [
        (["show", FOX], b"", {"SDPA_MODEL": BERT, "FORCE_COLOR": 1, "COLUMNS": 30}, 0),
        (["show", "-", "-m", "./bert", "-f", "png"], "café".encode(), {}, 0),
        (["show", b"caf\xe9", "-m", BERT], b"unread " * 100_000, {}, 2),
        (["show", "--help"], b"", {"FORCE_COLOR": 1, "COLUMNS": 60}, 0),
    ],
    ids=["variables", "folder and pipes", "bytes", "help"],
)
def test_a_fork_ends_as_a_fresh_interpreter_does(arguments, stdin, env, code):
    how = arguments, stdin, environment(**env), str(support.TINY)
    forked = support.forked(*how)
    assert forked, "a variable has changed since the tests began, so every run is slow"
    assert forked == support.afresh(*how) and forked[0] == code


@pytest.mark.parametrize("name", ["PYTHONIOENCODING", "OMP_NUM_THREADS", "MPLCONFIGDIR", "LC_ALL"])
def test_no_fork_where_an_import_may_read_a_variable(name):
    assert support.forked(["--version"], b"", environment(**{name: "other"}), ".") is None
