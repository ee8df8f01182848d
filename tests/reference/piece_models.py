"""Small SentencePiece models, trained on the project's texts and laid out as published ones are."""

import io
import json
import tempfile
from pathlib import Path

import sentencepiece
from sentencepiece import sentencepiece_model_pb2

from tests.reference.recipes import TARGET, TEXT

SAMPLES = Path(__file__).parents[2] / "sample_texts"
# In place of the usual table, which takes 240 KB: white space, a ligature and a wide letter.
RULES = "9\t20\nA\t20\nA0\t20\nFB01\t66 69\nFF21\t41\n2026\t2E 2E 2E\n"
LETTERS = "abcdefghijklmnopqrstuvwxyz ABCDEFGHIJKLMNOPQRSTUVWXYZ 0123456789 .,?!'\"-()<>[]/_:"
GERMAN = "Thomas dachte, der Termin sei morgen, also schlief er aus. Der Fuchs schläft im Haus."


def train(size, texts=None, **options):
    if texts is None:
        texts = [(SAMPLES / f"{name}.txt").read_text("utf-8") for name in ("paragraph", "pronouns")]
    lines = "\n".join([*texts, TEXT, TARGET, LETTERS]).splitlines()
    written = io.BytesIO()
    with tempfile.TemporaryDirectory() as scratch:
        if "normalization_rule_name" not in options:
            (rules := Path(scratch, "rules.tsv")).write_text(RULES, "utf-8")
            options["normalization_rule_tsv"] = str(rules)
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(lines),
            model_writer=written,
            vocab_size=size,
            hard_vocab_limit=False,
            character_coverage=1.0,
            num_threads=1,
            minloglevel=2,
            **options,
        )
    model = sentencepiece_model_pb2.ModelProto.FromString(written.getvalue())
    model.normalizer_spec.ClearField("normalization_rule_tsv")
    return model


def t5(size=140, **options):
    return train(size, pad_id=0, eos_id=1, unk_id=2, bos_id=-1, **options)


def albert():
    controls, marks = ["[CLS]", "[SEP]", "[MASK]"], list('()"-.')
    ids = {"pad_id": 0, "unk_id": 1, "bos_id": -1, "eos_id": -1}
    model = train(140, control_symbols=controls, user_defined_symbols=marks, **ids)
    model.pieces.add(piece="▁2,", score=-5)
    return model


def deberta():
    names = {"pad_piece": "[PAD]", "bos_piece": "[CLS]", "eos_piece": "[SEP]", "unk_piece": "[UNK]"}
    return train(140, pad_id=0, bos_id=1, eos_id=2, unk_id=3, **names)


def byte_pairs(**options):
    verbatim = {"normalization_rule_name": "identity", "remove_extra_whitespaces": False}
    return train(400, model_type="bpe", byte_fallback=True, **verbatim, **options)


def llama():
    """As in Llama 2, a run of spaces has an early id and the lowest score."""
    model = byte_pairs()
    model.pieces.insert(259, type(model.pieces[0])(piece="▁▁", score=-1e9))
    return model


def gemma():
    ids = {"pad_id": 0, "eos_id": 1, "bos_id": 2, "unk_id": 3}
    names = {"bos_piece": "<bos>", "eos_piece": "<eos>"}
    whole = ["<mask>", "<unused0>", "<start_of_turn>", "\n"]
    return byte_pairs(add_dummy_prefix=False, user_defined_symbols=whole, **ids, **names)


MODELS = {
    "t5": t5,
    "fairseq": lambda: train(140),
    "albert": albert,
    "deberta": deberta,
    "llama": llama,
    "gemma": gemma,
}


def save_mt5(folder):
    """Its sentinels are pieces of the model, which also has pieces for bytes."""
    model = t5(390, byte_fallback=True)
    for number in (1, 0):
        model.pieces.add(piece=f"▁<extra_id_{number}>", score=0)
    (folder / "spiece.model").write_bytes(model.SerializeToString())
    (folder / "tokenizer_config.json").write_text(json.dumps({"extra_ids": 0}) + "\n")
    ids = {"pad_token_id": 0, "eos_token_id": 1, "decoder_start_token_id": 0}
    return {"vocab_size": len(model.pieces), **ids}


def save_marian(folder):
    """The ids are in an order of their own, with padding last. One piece has no id."""
    sides = {"source": train(140), "target": train(120, [GERMAN, GERMAN.lower()])}
    for side, model in sides.items():
        (folder / f"{side}.spm").write_bytes(model.SerializeToString())
    pieces = {p.piece for model in sides.values() for p in model.pieces if p.type == p.NORMAL}
    names = ["</s>", "<unk>", *sorted(pieces - {"Q"}), ">>deu<<", "<pad>"]
    (folder / "vocab.json").write_text(json.dumps({name: n for n, name in enumerate(names)}) + "\n")
    languages = {"source_lang": "en", "target_lang": "de"}
    (folder / "tokenizer_config.json").write_text(json.dumps(languages) + "\n")
    last = len(names) - 1
    ids = {"pad_token_id": last, "decoder_start_token_id": last, "eos_token_id": 0}
    return {"vocab_size": len(names), "bos_token_id": 0, "forced_eos_token_id": 0, **ids}


SAVERS = {"mt5": save_mt5, "marian": save_marian}
