import functools
import os
import signal
import subprocess

# Before NumPy loads. Idle BLAS threads that spin would take a core from the other test worker.
os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "10")

import pytest
from hypothesis import settings

from tests import browsing
from tests.support import SDPA, environment, lacking

# A shell starts a background job with Ctrl-C ignored, which the commands under test would inherit.
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


@functools.cache
def _fetch_problem(name):
    command = [*SDPA, "show", "hello", "-m", name, "-l", "0", "--json"]
    done = subprocess.run(command, capture_output=True, encoding="utf-8", env=environment())
    return done.stderr if done.returncode == 3 else None


@pytest.fixture
def real():
    """Gives a model's name once it is in the cache. Large ones are fetched only in CI."""

    def fetched(name="minilm"):
        from sdpa_cli.api import catalogue

        cached = {row["alias"] for row in catalogue().models if row["on_disk"]}
        if name not in ("minilm", *cached) and not os.environ.get("CI"):
            pytest.skip(f"{name} is a large download: run `sdpa show hi -m {name}`, or set CI=1")
        if problem := _fetch_problem(name):
            lacking(problem)
        return name

    return fetched


@pytest.fixture(scope="session")
def browser():
    """Chromium, or Firefox if $SDPA_TESTS_BROWSER says so."""
    from playwright.sync_api import sync_playwright

    browsing.program()  # so that its lack is reported before Playwright starts
    with sync_playwright() as playwright:
        yield browsing.launch(playwright)


@pytest.fixture
def visit(browser):
    """Opens a file in the browser. A console error or an outside request fails the test."""
    context, faults = browser.new_context(viewport={"width": 1280, "height": 900}), []

    def opened(path, fragment="", may_load=()):
        page = context.new_page()
        own = (path.as_uri(), "data:", "about:", *may_load)
        page.on("console", lambda line: line.type == "error" and faults.append(line.text))
        page.on("pageerror", lambda problem: faults.append(str(problem)))
        page.on(
            "request", lambda request: request.url.startswith(own) or faults.append(request.url)
        )
        page.goto(path.as_uri() + fragment)
        return page

    yield opened
    context.close()
    assert faults == []
