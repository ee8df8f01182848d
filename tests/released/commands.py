"""The commands whose outputs are stored for each release. Add to these, and change none.

They run in the project's root, but for the batch commands, which run in the stored `batch/`.
"""

import os
import re
import shlex
import shutil
from typing import NamedTuple

from tests.support import TINY


class Command(NamedTuple):
    line: str
    stdin: str = ""
    code: int = 0

    @property
    def arguments(self):
        return shlex.split(self.line)


BERT, GPT2, T5 = (f"-m tests/tiny/{name}" for name in ("bert", "gpt2", "t5"))
TEXTS = "a quick brown fox\nso he slept, the dog saw\n"
LINKS = """text,from,to,relation
Thomas thought he slept,he,Thomas,pronoun
the dog saw the fox,the#2,fox,determiner
a quick brown fox,a,fox,determiner
"""

RESULTS = {
    "pair": Command(f"show 'Thomas slept in' --pair 'Who slept?' {BERT}"),
    "generated": Command(f"show 'so he slept' --generate 3 {GPT2}"),
    "cross": Command(f"show 'so he slept' --target 'the fox' {T5}"),
    "each-head": Command(f"show 'a fox' --each head --level token --special keep {BERT}"),
    "focus": Command("show 'a quick brown café' --focus quick -m textbook"),
    "contribution": Command(f"show 'a quick fox' --view contribution -l 1 -H 0,2 {BERT}"),
    "rollout": Command(f"show 'a quick fox' --view rollout --special drop {BERT}"),
}
REPORTS = {
    "find": Command(f"find 'Thomas thought he slept' --from he --to Thomas {BERT}"),
    "heads": Command(f"heads - {BERT}", TEXTS),
    "probe": Command(f"probe - {BERT}", LINKS),
}
JSON_ONLY = {
    "explain": Command(f"explain 'so he slept' -l 1 -H 2 {GPT2}"),
    "compute": Command("compute --q '1 0; 0 1; 1 1' --v '1; 2; 3' --labels 'the cat sat' --causal"),
    "models": Command("models"),
    "models-t5": Command("models tests/tiny/t5"),
    "stream": Command("batch - -m textbook --jobs 1", "a fox\na bell \a rang\n", code=1),
}

CLASSIFIER, MASKED = "-m tests/tiny/bert-classifier-f16", "-m tests/tiny/bert-masked-lm-sharded"
ANSWERS = {
    "predict-class": Command(f"predict 'a quick fox' --pair 'Who slept?' {CLASSIFIER}"),
    "predict-mask": Command(f"predict 'a [MASK] fox [MASK]' --top 2 {MASKED}"),
    "predict-next": Command(f"predict 'so he slept' {GPT2}"),
    "predict-generated": Command(f"predict 'so he slept' --generate 3 {GPT2}"),
    "why-word": Command(f"why 'a quick brown fox' {CLASSIFIER}"),
    "why-sentence": Command(f"why 'A fox. He slept.' --by sentence --generate 2 {GPT2}"),
    "why-link": Command(f"why 'a quick fox' --by link -l 1 {CLASSIFIER}"),
    "why-head": Command(f"why 'so he slept' --by head --answer the --versus a {GPT2}"),
    "why-patched": Command(f"why 'a fox' --by head --against 'a dog' {CLASSIFIER}"),
}
DIFFS = {
    "diff-texts": Command(f"diff 'so he slept' 'so the dog slept' {BERT}"),
    "diff-models": Command(f"diff 'a quick fox' {BERT} {CLASSIFIER}"),
}
_ASKED = "tests/released/2/batch"
MEANS = {
    "mean-heads": Command(f"render {_ASKED}/heads --mean --group label"),
    "mean-maps": Command(f"render {_ASKED}/maps --mean"),
}


def _in_formats(commands, *formats):
    return {
        f"{name}.{format}": command._replace(
            line=command.line + (" --json" if format == "json" else f" -f {format} -o -")
        )
        for name, command in commands.items()
        for format in formats
    }


OUTPUTS = {
    **_in_formats(RESULTS, "json", "npz"),
    **_in_formats({"generated": RESULTS["generated"]}, "csv"),
    **_in_formats(REPORTS, "json", "csv"),
    **_in_formats(JSON_ONLY, "json"),
    **_in_formats(ANSWERS, "json", "csv"),
    **_in_formats(DIFFS, "json", "npz"),
    **_in_formats(MEANS, "json", "csv", "npz"),
    "all-heads.json": Command(f"explain 'a fox' -l 1 --all-heads --json {BERT}"),
}
"""Each stored file, and the command that printed it."""

# A cache that doesn't exist, so that `models` says the same on every machine.
SETTINGS = {"HF_HUB_CACHE": "no-cache", "HF_HUB_OFFLINE": "1", "COLUMNS": "200"}

BATCH_INPUTS = {
    "notes.txt": "A quick fox.\nThe dog slept. So did he.\nA bell \a rang.\n",
    "reviews.csv": 'stars,body\n5,"Good, and cheap"\n',
    "labelled.csv": "text,label\na fox,LABEL_0\nthe fox,LABEL_1\na dog,LABEL_0\nso he,LABEL_1\n",
}
_BATCH_OPTIONS = "-m textbook -f json,png --dpi 30 --jobs 1 -o out"
BATCHES = [
    Command(f"batch notes.txt --split sentence {_BATCH_OPTIONS}", code=1),
    Command(f"batch reviews.csv --column body {_BATCH_OPTIONS}"),
]
_LABELLED = "batch labelled.csv --keep label --jobs 1 -m classifier"
LABELLED_BATCHES = {
    "answers": Command(f"{_LABELLED} --ask predict -f json,csv -o answers"),
    "heads": Command(f"{_LABELLED} --ask why --by head -f json -o heads"),
    "maps": Command(f"{_LABELLED} -f npz -o maps"),
}
"""By output folder."""


def add_classifier(folder):
    """Copy in the model of those batches, with fixed times, which are part of its fingerprint."""
    copy = shutil.copytree(TINY / "bert-classifier-f16", folder / "classifier")
    for path in copy.iterdir():
        os.utime(path, (10**9, 10**9))
    return copy


COMMANDS = """
    show batch render explain compute find heads probe explore models predict why diff
""".split()


def flags_in(help_text):
    """The flags that a help page declares, and not those that it merely mentions."""
    declarations = re.findall(r"^[│|] (?:[* ]  )?(--[\w-]+(?: +-\w\b)?)", help_text, re.MULTILINE)
    return sorted(flag for declaration in declarations for flag in declaration.split())
