"""Store the outputs of a release, once. What is stored is never remade or edited.

python -m tests.released.make PATH-OF-THE-INSTALLED-SDPA NUMBER

1/ is from commit 2a1294f, 2/ from 6eb01e3, and 3/ from 470345f.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.released.commands import (
    BATCH_INPUTS,
    BATCHES,
    COMMANDS,
    GRADED_BATCHES,
    LABELLED_BATCHES,
    OUTPUTS,
    SETTINGS,
    Command,
    add_classifier,
    flags_in,
)
from tests.support import ROOT, environment


def main(program, number):
    program = os.path.abspath(program)
    settings = environment(**SETTINGS)
    del settings["PYTHONPATH"]  # the installed release must answer, and not this checkout

    def run(command, cwd=ROOT):
        done = subprocess.run(
            [program, *command.arguments],
            input=command.stdin.encode(),
            capture_output=True,
            env=settings,
            cwd=cwd,
        )
        if done.returncode != command.code:
            sys.exit(f"sdpa {command.line}: {done.stderr.decode()}")
        return done.stdout

    folder = Path(__file__).parent / number
    folder.mkdir()
    with tempfile.TemporaryDirectory() as work:  # a journal records the paths of its inputs
        batch = Path(work)
        for name, content in BATCH_INPUTS.items():
            (batch / name).write_bytes(content.encode())
        classifier = add_classifier(batch)
        for command in (*BATCHES, *LABELLED_BATCHES.values(), *GRADED_BATCHES.values()):
            run(command, cwd=batch)
        shutil.rmtree(classifier)
        shutil.copytree(batch, folder / "batch")

    for name, command in OUTPUTS.items():
        (folder / name).write_bytes(run(command))

    helps = {"": "--help"} | {name: f"{name} --help-all" for name in COMMANDS}
    flags = {name: flags_in(run(Command(line)).decode()) for name, line in helps.items()}
    (folder / "flags.json").write_text(json.dumps(flags, indent=1) + "\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
