"""Run sdpa and transformers in turn, and print the medians and their ratios.

    python -m tests.benchmarks.race [PART ...]

The parts are show, onnx, batch, writing, long, prompt, pictures, why, patching, shapley,
classes, knockout, gradients, gguf and earlier. `gradients` needs Captum. `gguf` needs llama.cpp.

It needs sdpa, torch and transformers in one environment, and an otherwise idle Linux machine.
`onnx` also needs onnx and onnxruntime. `why` also races TransformerLens, if $LENS_PYTHON is a
Python that has it. `earlier` races against the sdpa program in $EARLIER_SDPA.
"""

import json
import os
import shutil
import struct
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np

import sdpa_cli
from tests.benchmarks.measure import SDPA, long_prompt, run, sentences

HERE = Path(__file__).parent
PEER, OURS = ((sys.executable, HERE / name) for name in ("peer.py", "ours.py"))
FOX = "a quick brown fox"
STORY = "Once upon a time, in a small village by the sea,"
IOI = "When Mary and John went to the store, John gave a drink to"
SWAPPED = IOI.replace("John gave", "Mary gave")
CIRCUIT = "9.9,9.6,10.0,7.3,7.9,8.6,8.10,5.5,5.9,6.9,3.0,0.1"
REVIEW = (
    "I went in expecting very little and came out oddly moved because the film never hurries its "
    "small story and the two leads carry every quiet scene with real warmth although the middle "
    "hour drags badly and the music tells you what to feel far too often so it is no masterpiece "
    "yet I would gladly watch it again tomorrow"
)

# The least that a `show` on these libraries can take: it runs no model and prints nothing.
LIBRARIES_ONLY = """
import gc, os, sys
os.environ["OPENBLAS_THREAD_TIMEOUT"] = "20"
gc.disable()
import numpy, tokenizers, typer
tokenizers.Tokenizer.from_file(sys.argv[1])
os._exit(0)
"""

# The best rate of one core while all are busy, for a product of the size that a model makes.
MATMUL = """
import time, numpy, threadpoolctl
threadpoolctl.threadpool_limits(1)
a, best = numpy.ones((1536, 1536), "f"), 9
for _ in range(40):
    start = time.perf_counter(); a @ a; best = min(best, time.perf_counter() - start)
print(2 * 1536**3 / best, threadpoolctl.threadpool_info()[0].get("architecture"))
"""


def facts(alias):
    subprocess.run([SDPA, "show", FOX, "-m", alias, "-l", "0"], capture_output=True, check=True)
    return json.loads(subprocess.check_output([SDPA, "models", alias, "--json"]))


def in_turn(rounds, *sides):
    return zip(*([side() for side in sides] for _ in range(rounds)), strict=True)


def row(work, ours, theirs, unit="s"):
    mine, peers = median(ours), median(theirs)
    print(f"| {work} | {mine:.3g} {unit} | {peers:.3g} {unit} | {peers / mine:.2f}× |", flush=True)


def show(work):
    for alias in ("minilm", "bert", "gpt2"):
        commands = (SDPA, "show", FOX, "-m", alias), (*PEER, "show", facts(alias)["model"], FOX)
        sides = [lambda command=command: run(*command) for command in commands]
        runs = [side[1:] for side in in_turn(8, *sides)]  # the first fills the disk cache
        row(f"`show`, whole process, {alias}", *([r.seconds for r in side] for side in runs))
        if alias == "minilm":
            row(
                "peak memory of that `show`", *([r.mebibytes for r in side] for side in runs), "MiB"
            )


def earlier(work):
    (work / "texts.txt").write_text("\n".join(sentences(500)), "utf-8")
    (work / "few.txt").write_text("\n".join(sentences(100)), "utf-8")
    heads = "why", IOI, "-m", "gpt2", "--bos", "--answer", "Mary", "--by", "head"
    races = {
        "`show`, minilm": (21, "show", FOX),
        "`show`, gpt2": (7, "show", FOX, "-m", "gpt2"),
        "500 sentences to JSON": (3, "batch", work / "texts.txt", "--json"),
        "100 PNGs": (3, "batch", work / "few.txt", "--force", "-o", "FOLDER"),
        "512 tokens, bert": (3, "show", " ".join(sentences(60)), "-m", "bert", "--truncate"),
        "32 tokens generated": (3, "predict", STORY, "-m", "smollm2", "--generate", "32"),
        "144 heads patched": (3, *heads, "--against", SWAPPED),
        "144 heads zeroed": (3, *heads),
        "60 words deleted": (3, "why", REVIEW, "-m", "sst2"),
    }
    for title, (rounds, *arguments) in races.items():
        sides = [
            partial(run, program, *(work / folder if one == "FOLDER" else one for one in arguments))
            for program, folder in ((SDPA, "now"), (os.environ["EARLIER_SDPA"], "then"))
        ]
        seconds = ([one.seconds for one in side[1:]] for side in in_turn(rounds + 1, *sides))
        row(f"{title}, whole process, against an earlier sdpa", *seconds)


def onnx(work):
    subprocess.run(
        [sys.executable, HERE / "onnx_export.py", facts("minilm")["model"], work],
        capture_output=True,
        check=True,
    )
    peer, texts = (sys.executable, HERE / "onnx_peer.py"), sentences(1000)
    (work / "texts.txt").write_text("\n".join(texts), "utf-8")
    races = {
        "`show`": (22, ("show", FOX), ("show", work, FOX)),
        "1,000 sentences to JSON": (
            8,
            ("batch", work / "texts.txt", "--json"),
            ("batch", work, work / "texts.txt"),
        ),
    }
    for title, (rounds, ours, theirs) in races.items():
        runs = in_turn(rounds, partial(run, SDPA, *ours), partial(run, *peer, *theirs))
        row(
            f"{title}, whole process, against ONNX Runtime",
            *([one.seconds for one in side[1:]] for side in runs),
        )

    floor = partial(run, sys.executable, "-c", LIBRARIES_ONLY, work / "tokenizer.json")
    runs = in_turn(22, floor, partial(run, *peer, "show", work, FOX))
    seconds = ([one.seconds for one in side[1:]] for side in runs)
    row("only NumPy, Typer and the tokenizer loaded, against ONNX Runtime's `show`", *seconds)

    (work / "texts.txt").write_text("\n".join(texts[:40]), "utf-8")
    by_token = "--level", "token", "--special", "keep", "--json"
    ours = subprocess.check_output([SDPA, "batch", work / "texts.txt", *by_token])
    theirs = subprocess.check_output([*peer, "batch", work, work / "texts.txt"])
    gap = max(
        np.abs(
            np.subtract(json.loads(own)["maps"][0]["weights"], json.loads(other)["weights"])
        ).max()
        for own, other in zip(ours.splitlines(), theirs.splitlines(), strict=True)
    )
    if gap > 1e-4:
        sys.exit(f"The maps differ from ONNX Runtime's by {gap:.1e}.")
    return f"The maps are within {gap:.0e} of ONNX Runtime's."


def writing(work):
    script, name = (sys.executable, HERE / "writing_peer.py"), facts("smollm2")["model"]
    sides = (partial(run, *script, side, name, STORY) for side in ("ours", "theirs"))
    ours, theirs = ([one.said.splitlines()[-2:] for one in side] for side in in_turn(5, *sides))
    if ours[0][0] != theirs[0][0]:
        sys.exit("sdpa and transformers wrote other tokens.")
    seconds = ([float(said) for _, said in side] for side in (ours, theirs))
    row("64 tokens generated, loading excluded, smollm2", *seconds)


def warm(work, title, alias, texts):
    (work / "texts.txt").write_text("\n".join(texts), "utf-8")
    name = facts(alias)["model"]
    commands = (*OURS, name, work / "texts.txt"), (*PEER, "warm", name, work / "texts.txt")
    ours, theirs = in_turn(5, *(lambda c=c: float(run(*c).said.split()[-1]) for c in commands))
    row(title, ours, theirs)
    return median(ours)


def batch(work):
    from sdpa_cli.cores import available
    from tests.internals import load

    shares = []
    for alias, count in (("minilm", 1000), ("bert", 200)):
        texts, model = sentences(count), load(alias)
        seconds = warm(work, f"{count:,} sentences, start-up excluded, {alias}", alias, texts)
        # A layer has 12 matrices of width × width. The last needs only those of Q, K and V.
        per_token = 2 * model.sizes.width**2 * (12 * (model.sizes.layers - 1) + 3)
        shares.append(
            (alias, per_token * sum(len(model.tokenizer.encode(t)) for t in texts) / seconds)
        )
    cores = [
        subprocess.Popen([sys.executable, "-c", MATMUL], stdout=subprocess.PIPE, encoding="utf-8")
        for _ in range(available())
    ]
    rates, kernels = zip(*(core.communicate()[0].split() for core in cores), strict=True)
    peak = sum(map(float, rates))
    reached = " and ".join(f"{rate / peak:.0%} on {alias}" for alias, rate in shares)
    return (
        f"float32 matmul peaks at {peak / 1e9:.0f} GFLOP/s ({kernels[0]} kernels). The batch "
        f"reaches {reached}."
    )


def long(work):
    warm(work, "one 512-token text, start-up excluded, bert", "bert", [" ".join(sentences(60))])


def prompt(work):
    name, gaps = facts("smollm2")["model"], []
    for length in (4000, 8000):
        text, reply = long_prompt(length)
        (work / "prompt.txt").write_text(text, "utf-8")

        def side(which, reply=reply):
            arguments = which, name, work / "prompt.txt", reply, work / f"{which}.npy"
            return float(run(sys.executable, HERE / "long_peer.py", *arguments).said.split()[-1])

        title = f"a reply's 16 rows in {length:,} tokens, start-up excluded, smollm2"
        row(title, *in_turn(3, partial(side, "ours"), partial(side, "theirs")))
        gaps.append(np.abs(np.load(work / "ours.npy") - np.load(work / "theirs.npy")).max())
    if max(gaps) > 1e-4:
        sys.exit(f"The reply's rows differ from the peer's by {max(gaps):.1e}.")
    return f"The reply's rows are within {max(gaps):.1e} of the peer's."


def pictures(work):
    (work / "texts.txt").write_text("\n".join(sentences(200)), "utf-8")

    def ours():
        shutil.rmtree(work / "out", ignore_errors=True)
        seconds = run(SDPA, "batch", work / "texts.txt", "-o", work / "out").seconds
        sizes = (
            struct.unpack(">II", png.read_bytes()[16:24]) for png in sorted(work.glob("out/*.png"))
        )
        (work / "sizes.txt").write_text("\n".join("{} {}".format(*size) for size in sizes), "utf-8")
        return seconds

    def theirs():
        return run(
            *PEER,
            "pictures",
            facts("minilm")["model"],
            work / "texts.txt",
            work,
            work / "sizes.txt",
        ).seconds

    row("200 sentences to 200 PNGs, whole process", *in_turn(3, ours, theirs))


def last_numbers(done):
    return [float(number) for number in done.said.splitlines()[-1].split()]


def warm_why(title, alias, options, task, *texts, rounds=3):
    """Returns the largest effect on each side."""
    name = facts(alias)["model"]
    ours = partial(run, sys.executable, HERE / "why_ours.py", name, json.dumps(options))
    theirs = partial(run, sys.executable, HERE / "why_peer.py", task, name, "warm", *texts)
    sides = [
        np.array([last_numbers(one) for one in side]) for side in in_turn(rounds, ours, theirs)
    ]
    row(f"{title}, start-up excluded, {alias}", *(side[:, 1] for side in sides))
    return [side[0, 0] for side in sides]


def patching(work):
    zeroed = {"text": IOI, "bos": True, "answer": "Mary", "versus": "John", "by": "head"}
    patched = zeroed | {"against": SWAPPED}
    for title, *race in [
        ("144 heads zeroed", zeroed, "heads", IOI),
        ("144 heads patched", patched, "heads", IOI, SWAPPED),
        ("`--by layer`", patched | {"by": "layer"}, "layers", IOI, SWAPPED),
        ("`--through logits`", patched | {"through": "logits"}, "logits", IOI, SWAPPED),
        ("`--circuit`", patched | {"circuit": CIRCUIT}, "circuit", IOI, SWAPPED, CIRCUIT),
    ]:
        check_same(title, *warm_why(title, "gpt2", *race))


def subsets_of(units, runs):
    """What is left of the units in each run, sampled as `why` samples them."""
    from sdpa_cli.analysis.why.shapley import complement, sample_subsets

    subsets = [(), *sample_subsets(len(units), runs // 2 - 1, 0)]
    subsets += [complement(subset, len(units)) for subset in subsets]
    return [[units[n] for n in subset] for subset in subsets]


def shapley(work):
    from transformers import AutoTokenizer

    words = REVIEW.split()[:20]
    options = {"text": " ".join(words), "method": "shapley", "runs": 256}
    texts = [" ".join(left) for left in subsets_of(words, 256)]
    warm_why("256 runs of 20 words", "sst2", options, "reviews", json.dumps(texts))

    passages, reply = [" ".join(sentences(16)[n::8]) for n in range(8)], "It is an object."
    question = "What is a function?"
    content = [{"type": "text", "text": text} for text in (*passages, question)]
    options = {"messages": [{"role": "user", "content": content}], "target": reply, "by": "part"}
    tokenizer = AutoTokenizer.from_pretrained(facts("smollm2")["model"])
    chats = [
        [{"role": "user", "content": "\n".join([*left, question])}]
        for left in subsets_of(passages, 64)
    ]
    texts = tokenizer.apply_chat_template(chats, tokenize=False, add_generation_prompt=True)
    options |= {"method": "shapley", "runs": 64}
    warm_why("64 runs over 8 passages", "smollm2", options, "prompts", json.dumps(texts), reply)


def check_same(title, ours, theirs):
    if abs(ours - theirs) > 2e-3 * max(abs(theirs), 1):
        sys.exit(f"{title}: the largest effects differ, {ours} and {theirs}")


def classes(work):
    text, names = " ".join(REVIEW.split()[:20]), "films,sport,politics,cooking,travel"
    options = {"text": text, "classes": names}
    title = "`predict` with 5 classes"
    check_same(
        title, *warm_why(title, "nli", options | {"predict": True}, "zero_shot", text, names)
    )
    check_same(
        "classes", *warm_why("20 words deleted, 5 classes", "nli", options, "classes", text, names)
    )


def against_ourselves(title, alias, quick, slow, rounds=3):
    """Two ways of `why`, in this process."""
    model = sdpa_cli.load(alias)

    def seconds(options):
        start = time.perf_counter()
        model.why(**options)
        return time.perf_counter() - start

    seconds(quick)
    row(f"{title}, {alias}", *in_turn(rounds, partial(seconds, quick), partial(seconds, slow)))


def knockout(work):
    pool, reply = sentences(160), " The name is bound in the block where the function was defined,"
    reply += " and it stays so until that ends"
    lines = [" ".join(pool[n::50][: 2 + (n < 12)]) for n in range(50)]
    options = {"text": "\n".join(lines), "answer": reply, "by": "line"}
    tokenizer = sdpa_cli.load("smollm2").loaded.tokenizer
    title = f"`--knockout`, 50 lines of {len(tokenizer.encode(options['text'])):,} tokens"
    hidden = options | {"knockout": True}
    check_same(
        title, *warm_why(title, "smollm2", hidden, "knockout", options["text"], reply, rounds=1)
    )
    against_ourselves("the same against deletion", "smollm2", hidden, options, rounds=1)
    passages = {"text": "\n".join(" ".join(pool[n::8][:3]) for n in range(8)), "answer": reply}
    cited = passages | {"by": "line", "each": "sentence"}
    title = "`--each` on 8 passages against `--method occlusion`"
    against_ourselves(title, "smollm2", cited, cited | {"method": "occlusion"})
    cited |= {"text": options["text"]}
    title = "`--each` on the 50 lines against `--knockout` of one at a time"
    against_ourselves(title, "smollm2", cited, hidden, rounds=1)


def gradients(work):
    review, forty = " ".join(REVIEW.split() * 5), " ".join(REVIEW.split()[:40])
    for title, alias, options in [
        ("all heads, 14 tokens", "smollm2", {"text": IOI, "against": SWAPPED, "by": "head"}),
        (
            "all heads, 40 words",
            "smollm2",
            {"text": f"Bad: {forty}", "against": f"Good: {forty}", "by": "head"},
        ),
        ("the links of 40 words", "sst2", {"text": forty, "by": "link"}),
        ("300 words", "sst2", {"text": review}),
    ]:
        title = f"`--method gradient` against each in turn: {title}"
        against_ourselves(title, alias, options | {"method": "gradient"}, options, rounds=1)
    text = " ".join(REVIEW.split()[:28])
    options = {"text": text, "answer": "POSITIVE", "method": "integrated"}
    title = "`--method integrated`, 28 words, against Captum"
    check_same(title, *warm_why(title, "sst2", options, "integrated", text))


def gguf(work):
    from tests.reference.check_gguf import quantised_smollm2

    models = quantised_smollm2(work, "Q4_K_M"), facts("smollm2")["model"]
    runs = in_turn(8, *(partial(run, SDPA, "show", FOX, "-m", model) for model in models))
    seconds = ([one.seconds for one in side[1:]] for side in runs)
    row("`show`, whole process, smollm2 as Q4_K_M, against its safetensors", *seconds)


def why(work):
    gpt2, sst2 = facts("gpt2")["model"], facts("sst2")["model"]
    heads = IOI, "-m", gpt2, "--bos", "--answer", "Mary", "--versus", "John", "--by", "head"
    patching = (*heads, "--against", SWAPPED)
    hooks = sys.executable, HERE / "why_peer.py"
    races = {
        "144 heads of gpt2 patched, against hooks": (
            patching,
            (*hooks, "heads", gpt2, "once", IOI, SWAPPED),
        ),
        "144 heads of gpt2 zeroed, against hooks": (heads, (*hooks, "heads", gpt2, "once", IOI)),
        "60 words deleted, sst2": ((REVIEW, "-m", sst2), (*hooks, "words", sst2, "once", REVIEW)),
    }
    if python := os.environ.get("LENS_PYTHON"):
        lens = python, HERE / "lens_peer.py", gpt2, IOI, SWAPPED
        races["144 heads of gpt2 patched, against TransformerLens"] = patching, lens
    for title, (options, peer) in races.items():
        ours, theirs = in_turn(5, partial(run, SDPA, "why", *options), partial(run, *peer))
        record = json.loads(subprocess.check_output([SDPA, "why", *options, "--json"]))
        largest, peers = abs(record["rows"][0]["effect"]), last_numbers(theirs[0])[0]
        if abs(largest - peers) > 1e-3:
            sys.exit(f"{title}: the largest effects differ, {largest} and {peers}")
        seconds = ([one.seconds for one in side] for side in (ours, theirs))
        row(f"`why`, whole process, {title}", *seconds)


if __name__ == "__main__":
    parts = {
        part.__name__: part
        for part in (
            show,
            onnx,
            batch,
            writing,
            long,
            prompt,
            pictures,
            why,
            patching,
            shapley,
            classes,
            knockout,
            gradients,
            gguf,
        )
    }
    if "EARLIER_SDPA" in os.environ:
        parts["earlier"] = earlier
    print("| work | sdpa | peer | ratio |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        remarks = [parts[name](Path(folder)) for name in sys.argv[1:] or parts]
    print("", *filter(None, remarks), sep="\n")
