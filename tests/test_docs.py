"""The manual's examples are run, and must print the lines that it shows."""

import os
import re
import shlex
import shutil
import subprocess
import sys
import textwrap

import pytest

from sdpa_cli.cli.app import COMMANDS
from tests.support import ROOT, SDPA, environment, lacking, sdpa

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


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


@pytest.mark.parametrize(
    ("name", "tools", "models"),
    [
        ("tutorial", [], ["minilm"]),
        ("averages", [], ["minilm", "gpt2"]),
        ("formats", [], ["minilm"]),
        ("recipes", ["jq", "parallel"], ["minilm", "sst2", "reranker"]),
        ("why", [], ["sst2", "gpt2"]),
        ("comparing", [], ["minilm", "distilbert", "sst2"]),
        ("prompts", [], ["smollm2"]),
    ],
)
def test_examples(name, tools, models, real, tmp_path):
    for model in models:
        real(model)
    for tool in ("bash", *tools):
        if not shutil.which(tool):
            lacking(f"{tool} isn't installed")
    shutil.copytree(ROOT / "sample_texts", tmp_path / "sample_texts")
    shutil.copytree(ROOT / "docs" / "examples", tmp_path / "docs" / "examples")
    (tmp_path / "sdpa").write_text(f'#!/bin/sh\nexec {shlex.join(SDPA)} "$@"\n')
    (tmp_path / "sdpa").chmod(0o755)
    env = environment(PATH=f"{tmp_path}:{os.environ['PATH']}", COLUMNS=80)

    found = list(examples(ROOT / "docs" / f"{name}.md"))
    assert found
    for command, printed in found:
        done = subprocess.run(
            ["bash", "-o", "pipefail", "-c", command],
            cwd=tmp_path,
            env=env,
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stderr
        for line in printed:
            assert " ".join(line.split()) in " ".join(done.stdout.split()), command


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    links = re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text("utf-8"))
    for file, anchor in links:
        target = page.parent / (file or page.name)
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_has_examples_and_is_in_the_readme(command):
    assert f"sdpa {command}" in sdpa(command, "--help").out.partition("Examples:")[2]
    assert f"`sdpa {command}" in PAGES[0].read_text("utf-8")
