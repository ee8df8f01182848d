"""Store the outputs of a release, once. What is stored is never remade or edited.

python -m tests.released.make PATH-OF-THE-INSTALLED-SDPA NUMBER

1/ is from version 0.1.0, commit 2a1294f.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

from tests.released.commands import (
    BATCH_INPUTS,
    BATCHES,
    COMMANDS,
    OUTPUTS,
    SETTINGS,
    Command,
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
    for name, command in OUTPUTS.items():
        (folder / name).write_bytes(run(command))

    flags = {name: flags_in(run(Command(f"{name} --help")).decode()) for name in ("", *COMMANDS)}
    (folder / "flags.json").write_text(json.dumps(flags, indent=1) + "\n")

    batch = folder / "batch"
    batch.mkdir()
    for name, content in BATCH_INPUTS.items():
        (batch / name).write_bytes(content.encode())
    for command in BATCHES:
        run(command, cwd=batch)


if __name__ == "__main__":
    main(*sys.argv[1:])
