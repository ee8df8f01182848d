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
_PATCHED = f"why 'so the dog' --against 'so dog the' --answer fox --versus quick {GPT2}"
LATER_ANSWERS = {
    "predict-asked": Command(f"predict 'a quick fox' --answer LABEL_0 {CLASSIFIER}"),
    "predict-lens": Command(f"predict 'so he slept' --each layer {GPT2}"),
    "predict-likelihood": Command(
        f"predict 'so he slept' --task likelihood --versus 'he so slept' {GPT2}"
    ),
    "why-shapley": Command(f"why 'a quick brown fox' --method shapley {CLASSIFIER}"),
    "why-sampled": Command(
        f"why 'so the dog saw a quick fox' --method shapley --runs 40 {CLASSIFIER}"
    ),
    "why-phrases": Command(
        f"why 'a quick brown fox' --phrase quick --phrase fox --together {CLASSIFIER}"
    ),
    "why-cited": Command(
        f"why 'A fox. He slept.' --by sentence --each sentence --target 'So he. The dog.' {GPT2}"
    ),
    "why-weight": Command(f"why 'the dog saw a fox' --from dog --to fox --at 1.2 {BERT}"),
    "why-mlp": Command(f"{_PATCHED} --by mlp"),
    "why-layer": Command(f"{_PATCHED} --by layer"),
    "why-values": Command(f"{_PATCHED} --by head --patch v"),
    "why-through": Command(f"{_PATCHED} --by head --through 1.0,1.2 --patch q"),
    "why-logits": Command(f"{_PATCHED} --by head --through logits"),
    "why-together": Command(f"{_PATCHED} --by head --together -H 0.1,1.2"),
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
_GRADED = "tests/released/3/batch"
ANSWER_MEANS = {
    "mean-words": Command(f"render {_GRADED}/words --mean"),
    "mean-accuracy": Command(f"render {_GRADED}/graded --mean"),
    "mean-paired": Command(f"render {_GRADED}/scores --mean --group who --paired verb"),
    "mean-two-way": Command(f"render {_GRADED}/scores --mean --group verb,who"),
    "mean-together": Command(f"render {_GRADED}/together --mean"),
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
    **_in_formats(LATER_ANSWERS, "json", "csv"),
    **_in_formats(ANSWER_MEANS, "json", "csv"),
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
    "paired.csv": "text,other,who,verb,gold\n"
    "the fox slept,the dog slept,fox,slept,0\nthe dog slept,the fox slept,dog,slept,1\n"
    "the fox saw,the dog saw,fox,saw,label_1\nthe dog saw,the fox saw,dog,saw,1.0\n"
    "the fox thought,the dog thought,fox,thought,\nthe dog thought,the fox thought,dog,thought,0\n",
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
_PAIRED = "batch paired.csv --jobs 1 -m classifier -f json"
GRADED_BATCHES = {
    "graded": Command(f"{_PAIRED} --ask predict --label gold -o graded"),
    "words": Command(f"{_PAIRED} --ask why --label gold -o words"),
    "scores": Command(f"{_PAIRED} --ask predict --answer LABEL_1 --keep who,verb -o scores"),
    "together": Command(
        f"{_PAIRED} --ask why --by head --together -H 0.1,1.2 --answer LABEL_1 "
        "--set against=other -o together"
    ),
}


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
