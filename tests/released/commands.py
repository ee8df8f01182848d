"""The commands whose outputs are stored for each release. Add to these, and change none.

They run in the project's root, but for the batch commands, which run in the stored `batch/`.
"""

import re
import shlex
from typing import NamedTuple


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
}
"""Each stored file, and the command that printed it."""

# A cache that doesn't exist, so that `models` says the same on every machine.
SETTINGS = {"HF_HUB_CACHE": "no-cache", "HF_HUB_OFFLINE": "1", "COLUMNS": "200"}

BATCH_INPUTS = {
    "notes.txt": "A quick fox.\nThe dog slept. So did he.\nA bell \a rang.\n",
    "reviews.csv": 'stars,body\n5,"Good, and cheap"\n',
}
_BATCH_OPTIONS = "-m textbook -f json,png --dpi 30 --jobs 1 -o out"
BATCHES = [
    Command(f"batch notes.txt --split sentence {_BATCH_OPTIONS}", code=1),
    Command(f"batch reviews.csv --column body {_BATCH_OPTIONS}"),
]

COMMANDS = "show batch render explain compute find heads probe explore models".split()


def flags_in(help_text):
    """The flags that a help page declares, and not those that it merely mentions."""
    declarations = re.findall(r"^[│|] (?:[* ]  )?(--[\w-]+(?: +-\w\b)?)", help_text, re.MULTILINE)
    return sorted(flag for declaration in declarations for flag in declaration.split())
