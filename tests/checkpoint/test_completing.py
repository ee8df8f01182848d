"""Adding optional files to a snapshot that is already in the cache."""

import json
import subprocess
import sys

import pytest

from tests.checkpoint.loopback import COMMIT, SHOW, Status
from tests.support import BERT, environment, sdpa

DENSE, ABSENT = "2_Dense/model.safetensors", "3_Dense/config.json"
PROGRAM = """
import json, sys
from sdpa_cli.checkpoint.locate import complete, locate
from sdpa_cli.errors import Listener

folder = locate(sys.argv[1], None, ("config.json",), bool, Listener()).folder
before = folder.fingerprint()
unsettled = complete(folder, sys.argv[2:], Listener())
assert folder.fingerprint() == before
print(json.dumps([unsettled, "httpx2" in sys.modules]))
"""


def complete(model, *names, **env):
    """The names left in doubt, and whether the HTTP client was imported."""
    command = [sys.executable, "-c", PROGRAM, model, *names]
    return json.loads(subprocess.check_output(command, env=environment(**env)))


@pytest.fixture(autouse=True)
def cached(hub):
    sdpa(*SHOW, **hub.env)
    hub.files[DENSE] = b"dense"
    hub.requests.clear()


@pytest.mark.parametrize("name", ["owner/model", "gpt2"])
def test_files_are_settled_at_the_snapshots_commit_and_only_once(hub, name):
    hub.moved["gpt2"] = "owner/model"
    home = hub.cache / f"models--{name.replace('/', '--')}"
    (hub.cache / "models--owner--model").rename(home)
    assert complete(name, DENSE, ABSENT, **hub.env) == [[], True]
    assert (home / "snapshots" / COMMIT / DENSE).read_bytes() == b"dense"
    assert {revision for _, revision, _ in hub.requests} == {COMMIT}
    assert complete(name, DENSE, ABSENT, **hub.env) == [[], False]


def test_a_hub_that_cannot_tell_settles_nothing(hub, unreachable):
    for env in (hub.offline, unreachable):
        assert complete("owner/model", DENSE, "config.json", **env)[0] == [DENSE]
    hub.fail("HEAD", "config.json", [Status(404)])
    assert complete("owner/model", ABSENT, **hub.env)[0] == [ABSENT]
    hub.commit = "f" * 40
    assert complete("owner/model", ABSENT, **hub.env)[0] == [ABSENT]


def test_nothing_is_fetched_for_a_local_folder_or_to_outside_the_snapshot(hub):
    assert complete(BERT, DENSE, **hub.env) == [[], False]
    assert complete("owner/model", "../up.json", **hub.env) == [["../up.json"], False]
    assert hub.requests == []
