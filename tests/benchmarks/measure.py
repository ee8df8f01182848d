"""What the benchmarks share: real sentences, and running a process."""

import os
import random
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from pydoc_data.topics import topics
from typing import NamedTuple

SDPA = str(Path(sys.executable).with_name("sdpa"))


def sentences(count):
    """Different sentences of 6 to 30 words, from the language reference that comes with Python."""
    prose = " ".join(" ".join(topics.values()).replace('"', "").split())
    found = {
        s
        for s in re.split(r"(?<=[.:;?]) ", prose)
        if re.fullmatch(r"[A-Za-z][\w ,()’'-]+[.:;?]", s)
    }
    return random.Random(0).sample(sorted(s for s in found if 6 <= len(s.split()) <= 30), count)


def long_prompt(length):
    """A text and a reply of 16 tokens, which together have this many tokens of SmolLM2."""
    from tests.internals import load

    tokenizer, text = load("smollm2").tokenizer, " ".join(sentences(700))
    reply = " The answer is that the name is bound in the block where the function was defined"
    assert len(tokenizer.encode(reply)) == 16
    return text[: tokenizer.encode(text).spans[length - 17][1]], reply


class Run(NamedTuple):
    seconds: float
    mebibytes: float  # the peak of resident memory
    said: str


def run(*command, watch=None):
    """`watch` is called with the process id every 10 ms."""
    env = {k: v for k, v in os.environ.items() if k != "PYTHONDONTWRITEBYTECODE"} | {
        "HF_HUB_OFFLINE": "1"
    }
    with tempfile.TemporaryFile("w+") as errors:
        start = time.perf_counter()
        process = subprocess.Popen(
            map(str, command), stdout=subprocess.DEVNULL, stderr=errors, env=env
        )
        while not (ended := os.wait4(process.pid, os.WNOHANG if watch else 0))[0]:
            watch(process.pid)
            time.sleep(0.01)
        seconds, process.returncode = time.perf_counter() - start, ended[1]
        errors.seek(0)
        said = errors.read()
    if process.returncode:
        sys.exit(f"{command} failed:\n{said}")
    return Run(seconds, ended[2].ru_maxrss / 1024, said)
