import functools
import json

import pytest

import sdpa_cli
from tests.reference.task_cases import ANSWERS, CASES, LAYOUTS, assemble


@pytest.fixture(scope="session")
def layouts():
    return json.loads(LAYOUTS.read_text("utf-8"))


@pytest.fixture(scope="session")
def expected():
    """What transformers answered, by the name of a checkpoint or of a question."""
    return json.loads(ANSWERS.read_text("utf-8"))


@pytest.fixture(scope="session")
def folder(layouts, tmp_path_factory):
    """Gives the folder of a tiny checkpoint with a task. Tests share it, so none may change it."""

    @functools.cache
    def assembled(name):
        return assemble(CASES[name], layouts[name], tmp_path_factory.mktemp("task"))

    return assembled


@pytest.fixture(scope="session")
def model(folder):
    return functools.cache(lambda name: sdpa_cli.load(folder(name)))
