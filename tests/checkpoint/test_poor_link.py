"""A download that is under way gets to its end."""

import signal
import subprocess
import time
from itertools import repeat

import pytest

from tests.checkpoint.loopback import SHOW, WEIGHTS, Cut, Status
from tests.support import SDPA, environment, refused, sdpa


@pytest.fixture
def begin(hub):
    """Starts a run that the test can watch, and sees that none outlives it."""
    runs = []

    def begun(**env):
        pipes = dict.fromkeys(("stdout", "stderr"), subprocess.PIPE)
        runs.append(subprocess.Popen([*SDPA, *SHOW], env=environment(**hub.env | env), **pipes))
        return runs[-1]

    yield begun
    for run in runs:
        run.kill()
        run.communicate()


def says(run, words):
    """Waits until the run has said this, or has ended."""
    return any(words.encode() in line for line in run.stderr)


def stuck_near_the_end(hub, begin):
    hub.fail("GET", WEIGHTS, [Cut(0.95, pause=True)])
    run = begin(SDPA_HUB_TIMEOUT=60)
    while not hub.starts or hub.drafts() != [hub.byte(0.95)]:
        assert run.poll() is None
        time.sleep(0.02)
    return run


def test_a_pause_is_announced_and_waited_out(hub, begin):
    hub.fail("GET", WEIGHTS, [Cut(0.95, pause=True)])
    run = begin()
    assert says(run, "Downloading") and says(run, "Waiting")
    hub.go_on.set()
    assert run.wait() == 0 and hub.starts == [0] and hub.has_delivered()


def test_a_connection_that_stays_silent_is_replaced(hub):
    hub.fail("GET", WEIGHTS, [Cut(0.95, pause=True)])
    assert "stalled" in sdpa(*SHOW, **hub.env).err
    assert hub.starts == [0, hub.byte(0.95)] and hub.has_delivered()


def test_any_number_of_breaks_is_borne_while_bytes_come(hub):
    shares = [step / 11 for step in range(11)]
    hub.fail("GET", WEIGHTS, map(Cut, shares[1:]))
    sdpa(*SHOW, **hub.env)
    assert hub.starts == list(map(hub.byte, shares)) and hub.has_delivered()


def test_a_server_that_ignores_range(hub):
    hub.ranges = False
    hub.fail("GET", WEIGHTS, [Cut(0.6), Cut(0.2), Status(403)])
    assert "can't resume" in refused(*SHOW, code=3, **hub.env)
    assert hub.drafts() == [hub.byte(0.6)]
    sdpa(*SHOW, **hub.env)
    assert hub.has_delivered()


def test_a_download_that_gets_no_further_is_given_up_and_kept(hub):
    hub.fail("GET", WEIGHTS, repeat(Cut(0.505)))
    message = refused(*SHOW, code=3, **hub.env | {"SDPA_HUB_TIMEOUT": 0.5})
    assert "50% of model.safetensors is kept" in message and not [*hub.cache.rglob(WEIGHTS)]
    hub.faults.clear()
    assert "Going on with model.safetensors" in sdpa(*SHOW, **hub.env).err
    assert hub.starts[-1] == hub.byte(0.505) and hub.has_delivered()


@pytest.mark.parametrize(("how", "code"), [(signal.SIGINT, 130), (signal.SIGKILL, -9)])
def test_a_stopped_run_is_resumed(hub, begin, how, code):
    run = stuck_near_the_end(hub, begin)
    run.send_signal(how)
    assert run.wait() == code
    sdpa(*SHOW, **hub.env)
    assert hub.starts == [0, hub.byte(0.95)] and hub.has_delivered()


def test_a_run_that_was_stopped_after_the_last_byte(hub):
    sdpa(*SHOW, **hub.env)
    blob = next(hub.cache.rglob(WEIGHTS)).resolve()
    blob.rename(blob.with_suffix(".incomplete"))
    sdpa(*SHOW, **hub.env)
    assert hub.starts == [0] and hub.has_delivered()


def test_first_runs_share_one_download(hub, begin):
    first = stuck_near_the_end(hub, begin)
    others = [begin(), begin()]
    assert all(says(run, "Another process is downloading model.safetensors") for run in others)
    hub.go_on.set()
    assert [run.wait() for run in (first, *others)] == [0, 0, 0]
    assert hub.starts == [0] and hub.has_delivered()


def test_a_waiting_run_takes_over_from_one_that_is_killed(hub, begin):
    first, second = stuck_near_the_end(hub, begin), begin()
    assert says(second, "Another process")
    first.kill()
    assert second.wait() == 0
    assert hub.starts == [0, hub.byte(0.95)] and hub.has_delivered()


def test_a_busy_hub_is_asked_again_with_the_reason_on_screen(hub):
    hub.fail("HEAD", "config.json", [Status(429, headers={"Retry-After": 1})])
    hub.fail("HEAD", "tokenizer.json", [Status(500)])
    hub.fail("GET", WEIGHTS, [Status(503, headers={"Retry-After": "whenever"})])
    said = sdpa(*SHOW, **hub.env).err
    assert f"Trying again in 1 s: {hub.address} answered HTTP 429" in said
    assert "HTTP 500" in said and "HTTP 503" in said and hub.has_delivered()


def test_a_hub_that_stays_busy_is_asked_only_a_few_times(hub):
    hub.fail("HEAD", "config.json", repeat(Status(503)))
    assert "HTTP 503" in refused(*SHOW, code=3, **hub.env).partition("error:")[2]
    assert len(hub.requests) == 4


def test_damaged_weights_are_fetched_once_more(hub):
    hub.fail("GET", WEIGHTS, ["damage"])
    assert "damaged" in sdpa(*SHOW, **hub.env).err
    assert hub.has_delivered()


def test_damaged_weights_are_never_kept(hub):
    hub.fail("GET", WEIGHTS, repeat("damage"))
    assert "SHA-256" in refused(*SHOW, code=3, **hub.env).partition("error:")[2]
    assert not hub.drafts() and not [*hub.cache.rglob(WEIGHTS)]
