"""What `why` is asked of the checkpoints in task_cases.py."""

from tests.reference.task_cases import LONG, OTHER, PAIR, SHORT, TEXT


def _questions():
    """A checkpoint, and the keywords of `why`. `read` says where a whole text's answer is read."""
    first, last, everywhere = {"read": "first"}, {"read": "last"}, {"read": "all"}
    paired, many = {"text": SHORT, "pair": PAIR}, {"answer": "the brown dog"}
    one_mask = {"text": "the dog [MASK] in, so"}
    common = [
        ("bert/classes", first),
        ("bert/classes", first | paired | {"answer": "green", "versus": "red"}),
        ("distilbert/multi", first | {"answer": "blue"}),
        ("distilbert/multi", first | {"answer": "blue", "versus": "green"}),
        ("roberta-bf16/score", first | paired),
        ("xlm-roberta/regression", first | {"answer": "green"}),
        ("modernbert/mean", everywhere),
        ("mpnet/tokens", {"focus": 5}),
        ("bert/tokens", {"focus": 2, "answer": "red", "versus": "blue"}),
        ("neox/tokens", {"focus": 4}),
        ("distilbert/question", paired | {"answer": "fox was"}),
        ("roberta-bf16/question", paired | {"answer": "quick", "versus": "in tomorrow"}),
        ("gpt2/question", paired | {"answer": "fox"}),
        ("bert/mask", one_mask),
        ("modernbert/mask", one_mask | {"answer": "fox", "versus": "saw"}),
        ("mpnet/mask", {"text": "the <mask> slept, so <mask> was", "focus": 1}),
        ("bart/mask", {"text": "the dog <mask> in, so"}),
        ("llama-3/classes", last),
        ("bart/classes", last | paired),
        ("t5/classes", last),
        ("gpt2/next", {}),
        ("gpt2/next", {"answer": "the", "versus": "in"}),
        ("neox/next", many),
        ("llama-bf16/next", many | {"versus": "was so"}),
        ("mistral/next", {"target": ", he saw"}),
        ("qwen2-window/next", {"generate": 3}),
        ("qwen3/next", many),
        ("gemma2/next", {}),
        ("gemma3-text/next", many),
        ("t5/next", {}),
        ("flan-t5/next", many | {"versus": "so"}),
        ("bart/next", {"generate": 3}),
        ("mpnet/embed-mean", everywhere | {"like": PAIR}),
        ("bert/embed-cls", first),
        ("qwen3/embed-last", last | {"like": PAIR}),
        ("t5/embed-dense", everywhere | {"like": PAIR}),
    ]
    for by in ("word", "head", "link"):
        for name, options in common:
            yield name, {"text": TEXT, "by": by} | options
        for name in ("bert/classes", "modernbert/classes", "gemma2/next", "flan-t5/next"):
            yield name, {"text": TEXT, "by": by, "layer": [1], "head": [0, 2]} | first
        yield "qwen2-window/next", {"text": TEXT, "by": by, "layer": [0], "head": [3]} | many
    yield "bert/question", paired | {"by": "word"}
    yield "t5/tokens", {"text": TEXT, "by": "word", "focus": 1}
    yield "bart/question", paired | {"by": "word", "answer": "fox"}
    for by in ("sentence", "line", "paragraph"):
        yield "bert/classes", {"text": LONG, "by": by} | first

    patched = {"text": TEXT, "by": "head", "against": OTHER}
    for name, options in common:
        if "text" not in options:
            yield name, patched | options
    yield "bert/classes", patched | {"pair": PAIR}
    yield "bert/question", patched | {"pair": PAIR, "answer": "fox was"}
    yield "bert/mask", patched | one_mask | {"against": "the fox [MASK] so, so"}
    for name, options in (("t5/next", many), ("bart/next", many), ("bart/classes", {})):
        for kind in ("encoder", "decoder", "cross"):
            yield name, {"text": TEXT, "by": "head", "attention": kind} | options
            yield name, patched | {"attention": kind} | options


def _name(case, options):
    details = [
        f"{key}={value}" if key == "attention" else key
        for key, value in options.items()
        if key not in ("text", "by", "read")
    ]
    return "-".join([options["by"], case, *details])


QUESTIONS = {_name(case, options): (case, options) for case, options in _questions()}


# Grouped keys, sliding windows, a soft cap and learned sinks. The long prompts run in chunks.
KNOCKOUT_MODELS = [
    *((name, 1) for name in ("llama-3", "mistral", "qwen2-window", "gemma2", "gpt-oss")),
    *((name, 90) for name in ("llama-3", "gemma2")),
]
KNOCKOUT_REPLY = " so he slept in"


def knockout_prompt(repeats):
    """A text and its phrases. The last phrase holds the token from which the reply is read."""
    phrases = ["Thomas thought", " ".join(["a quick brown fox was so"] * repeats), "the dog"]
    return " ".join(phrases), phrases


RECENT_MODELS = "gemma4 gemma4-experts qwen3.5 qwen3-vl qwen2.5-vl mistral-small".split()
RECENT_TEXTS = "so he slept in the fox", "so he slept in he fox"
