"""The tasks of CamemBERT, ELECTRA, ALBERT and DeBERTa, built as those of task_cases.py are."""

from tests.reference import task_cases as t

ENCODER_ANSWERS = t.TINY / "encoders.json"
FAMILIES = {
    "camembert": "Camembert",
    "electra": "Electra",
    "albert": "Albert",
    "deberta-v2": "DebertaV2",
    "deberta-v3": "DebertaV2",
    "deberta-unshared": "DebertaV2",
}

LONG_TEXT = "so the quick brown fox slept in. he saw who thought the dog was thomas, " * 40
LONG_ROWS = [0, 170, 171, 340, 341, 511, 512, 681]
"""The rows that are kept of its 682 tokens: the ends, and where stretches meet."""

TERMS = {
    "only-c2p": {"pos_att_type": ["c2p"]},
    "only-p2c": {"pos_att_type": "p2c"},
    "near-buckets": {"max_relative_positions": 7},
    "absolute": {"relative_attention": False},
}
"""Other settings for the weights of deberta-v3, or for the last one, of deberta-unshared."""


def base_of(variant):
    return "deberta-unshared" if variant == "absolute" else "deberta-v3"


def _cases():
    for base, family in FAMILIES.items():
        yield "classes", t.Case(base, family + t.SEQUENCE, "classification", t.labelled())
        yield "score", t.Case(base, family + t.SEQUENCE, "score", t.labelled(1))
        yield "tokens", t.Case(base, family + t.TOKEN, "tokens", t.labelled())
        yield "question", t.Case(base, family + t.SPAN, "question", t.labelled(2))
        yield "mask", t.Case(base, f"{family}ForMaskedLM", "mask", {})
        yield "mask-untied", t.Case(base, f"{family}ForMaskedLM", "mask", t.UNTIED)
    yield "replaced", t.Case("electra", "ElectraForPreTraining", "tokens", {})
    yield "pretraining", t.Case("albert", "AlbertForPreTraining", "mask", {})
    yield "mask-newer", t.Case("deberta-v2", "DebertaV2ForMaskedLM", "mask", {"legacy": False})
    tanh = t.labelled(pooler_hidden_act="tanh")
    yield "tanh", t.Case("deberta-v3", f"DebertaV2{t.SEQUENCE}", "classification", tanh)


ENCODER_CASES = {f"{case.base}/{kind}": case for kind, case in _cases()}


def _questions():
    first, paired = {"read": "first"}, {"text": t.SHORT, "pair": t.PAIR}
    for by in ("word", "head", "link"):
        for name, options in [
            ("camembert/classes", first),
            ("electra/replaced", {"focus": 5, "answer": "replaced"}),
            ("electra/score", first | paired),
            ("albert/mask", {"text": "the dog [MASK] in, so"}),
            ("albert/classes", first),
            ("deberta-v2/classes", first | paired),
            ("deberta-v3/question", paired | {"answer": "fox was"}),
            ("deberta-unshared/tokens", {"focus": 2}),
        ]:
            yield f"{by}-{name}", (name, {"text": t.TEXT, "by": by} | options)
    for name in ("albert/classes", "deberta-v2/classes"):
        yield f"against-{name}", (name, {"text": t.TEXT, "by": "head", "against": t.OTHER})


ENCODER_QUESTIONS = dict(_questions())
