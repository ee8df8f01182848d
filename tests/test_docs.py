"""The manual's examples are run, and must print the lines that it shows."""

import os
import re
import shlex
import shutil
import subprocess
import sys
import textwrap
from operator import attrgetter

import pytest

from sdpa_cli.analysis.model_info import CHECKED_ON_REAL
from sdpa_cli.checkpoint.names import ALIASES, DEFAULT
from sdpa_cli.commands import BY_NAME
from tests.support import ROOT, SDPA, environment, lacking, sdpa

README = ROOT / "README.md"
PAGES = [README, *sorted((ROOT / "docs").glob("*.md"))]
NAME = attrgetter("stem")


def examples(page):
    """Each command or script, with the lines that it should print."""
    for kind, block in re.findall(
        r"```(console|python)\n(.*?)```", page.read_text("utf-8"), re.DOTALL
    ):
        block = textwrap.dedent(block)
        if kind == "console":
            for example in re.split(r"^\$ ", block, flags=re.MULTILINE)[1:]:
                command, *printed = example.strip().splitlines()
                yield command, printed
        elif block.startswith("import"):
            yield (
                shlex.join([sys.executable, "-c", block]),
                re.findall(r"^# (.*)", block, re.MULTILINE),
            )


def models_of(script):
    """The Hub models that it names by their aliases, and the default."""
    named = re.findall(r"(?:-m |--model |load\(\")(\w+)", script)
    return sorted({DEFAULT, *named} & set(ALIASES))


@pytest.mark.parametrize("page", [page for page in PAGES if any(examples(page))], ids=NAME)
def test_examples(page, real, tmp_path):
    script = "\n".join(command for command, _ in examples(page))
    for model in models_of(script):
        real(model)
    for tool in ("bash", *re.findall(r"\b(jq|parallel) ", script)):
        if not shutil.which(tool):
            lacking(f"{tool} isn't installed")
    shutil.copytree(ROOT / "sample_texts", tmp_path / "sample_texts")
    shutil.copytree(ROOT / "docs" / "examples", tmp_path / "docs" / "examples")
    (tmp_path / "sdpa").write_text(f'#!/bin/sh\nexec {shlex.join(SDPA)} "$@"\n')
    (tmp_path / "sdpa").chmod(0o755)
    env = environment(PATH=f"{tmp_path}:{os.environ['PATH']}", COLUMNS=80)

    for command, printed in examples(page):
        done = subprocess.run(
            ["bash", "-o", "pipefail", "-c", command],
            cwd=tmp_path,
            env=env,
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stderr
        screen = " ".join((done.stdout + done.stderr).split())
        for line in printed:
            # After a digit, … stands for more digits, which differ from machine to machine.
            pieces = re.split(r"(?<=\d)…", " ".join(line.split()))
            assert re.search(r"(?:\d+|…)".join(map(re.escape, pieces)), screen), (command, line)


@pytest.mark.parametrize("page", PAGES, ids=NAME)
def test_no_example_hides_from_the_tests(page):
    shown = re.findall(r"^ *\$ (.*)", page.read_text("utf-8"), re.MULTILINE)
    assert set(shown) <= {command for command, _ in examples(page)}


def test_the_readme_lists_every_page():
    listed = re.findall(r"\(docs/([\w-]+\.md)\)", README.read_text("utf-8"))
    assert set(listed) == {page.name for page in PAGES if page != README}


@pytest.mark.parametrize("page", PAGES, ids=NAME)
def test_links(page):
    links = re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text("utf-8"))
    for file, anchor in links:
        target = page.parent / (file or page.name)
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]


@pytest.mark.parametrize("command", BY_NAME)
def test_every_command_has_examples_and_is_in_the_readme(command):
    assert f"sdpa {command}" in sdpa(command, "--help").out.partition("Examples:")[2]
    assert f"`sdpa {command}" in README.read_text("utf-8")


def test_the_help_starts_with_show_and_ends_with_examples():
    text = sdpa("--help", COLUMNS=80).out
    assert re.search(r"Start here.*\n\W+show ", text)
    assert text.index("Start here") < text.index("Learn the formula") < text.index("Process files")
    assert 'sdpa show "a quick brown fox"' in "\n".join(text.splitlines()[-8:])


def test_models_and_the_manual_name_the_same_types_as_checked_on_real_checkpoints():
    page = (ROOT / "docs/models.md").read_text("utf-8")
    table = page.partition("## Supported types")[2].partition("\n## ")[0]
    cells = [row.split("|")[1] for row in table.splitlines() if "| real and tiny" in row]
    assert set(re.findall("`(.+?)`", "".join(cells))) == set(CHECKED_ON_REAL)
