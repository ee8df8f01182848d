"""Take an output folder for one run, beside other shards of the same job."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from sdpa_cli import files
from sdpa_cli.batch.ledger import Ledger
from sdpa_cli.batch.outputs import OutputFolder
from sdpa_cli.errors import OutputError
from sdpa_cli.readers.paths import RECORD_FOLDER


@contextmanager
def claim(path: Path, shard: tuple[int, int]) -> Iterator[OutputFolder]:
    """Open a folder for one shard. If the run fails before it writes anything, no trace is left."""
    records = path / RECORD_FOLDER
    stem = records / "shard-{}-of-{}".format(*shard)
    made = [folder for folder in (records, *records.parents) if not os.path.lexists(folder)]
    journal, lock = stem.with_suffix(".jsonl"), FileLock(stem.with_suffix(".lock"))
    try:
        records.mkdir(parents=True, exist_ok=True)
        with lock.acquire(timeout=2):
            ledger = Ledger(journal)
            try:
                _refuse_other_sharings(path, shard[1])
                yield OutputFolder(path, ledger, stem.with_suffix(".part"))
            finally:
                ledger.close()
                if made and shard[1] == 1 and not journal.stat().st_size:
                    shutil.rmtree(records, ignore_errors=True)
                    with suppress(OSError):
                        for folder in made[1:]:
                            folder.rmdir()
    except Timeout:
        raise OutputError(
            f"Another sdpa run is writing into {path}. Wait for it to end. Runs that share a "
            "folder each need a --shard I/N, with the same N and an I of their own."
        ) from None
    except OSError as problem:
        message = str(files.refusal(path, problem))
        if journal.is_file():
            message += " The same command then does only what is left."
        raise OutputError(message) from problem


def _refuse_other_sharings(path: Path, shards: int) -> None:
    """A run that shares out the texts in another way would write the same files as this one."""
    for lock in (path / RECORD_FOLDER).glob("shard-*.lock"):
        if not lock.stem.endswith(f"-of-{shards}"):
            with FileLock(lock, timeout=2):
                pass
