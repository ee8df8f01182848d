"""Rules for the source that the linters can't check."""

import ast
import shutil
import subprocess
import sys
from collections import Counter

from tests.support import BERT, FOX, ROOT, environment

SOURCES = sorted((ROOT / "sdpa_cli").rglob("*.py"))


def repeated(names):
    return [name for name, count in Counter(names).items() if count > 1]


def test_no_two_files_share_a_name():
    assert repeated(path.name for path in SOURCES if path.name != "__init__.py") == []


def test_no_two_types_share_a_name():
    names = []
    for path in SOURCES:
        for node in ast.parse(path.read_text("utf-8")).body:
            if isinstance(node, ast.ClassDef):
                names.append(node.name)
            elif isinstance(node, ast.Assign) and isinstance(node.targets[0], ast.Name):
                name = node.targets[0].id
                if name[0].isupper() and not name.isupper():  # an alias, not a constant
                    names.append(name)
    assert repeated(names) == []


def test_the_example_of_a_new_command_works_in_every_format(tmp_path):
    package = shutil.copytree(ROOT / "sdpa_cli", tmp_path / "sdpa_cli")
    page = (ROOT / "docs" / "adding-a-command.md").read_text("utf-8")
    question, method, command = (part.partition("```")[0] for part in page.split("```python\n")[1:])
    (package / "questions" / "lengths.py").write_text(question, "utf-8")
    (package / "cli" / "lengths_command.py").write_text(command, "utf-8")
    model = package / "api" / "model.py"
    before = "    def explain("
    model.write_text(model.read_text("utf-8").replace(before, f"{method}\n{before}"), "utf-8")

    def lengths(name):
        arguments = [sys.executable, "-m", "sdpa_cli", "lengths", FOX, "-m", BERT, "-f", name]
        env = environment(PYTHONPATH=tmp_path)
        return subprocess.check_output(arguments, cwd=tmp_path, env=env)

    for name in ("table", "json", "csv", "svg", "html"):
        assert b"quick" in lengths(name)
    assert lengths("png").startswith(b"\x89PNG")
