"""A tokenizer that is only a SentencePiece model gives the tokens that transformers gives."""

import json
import random
import shutil
from pathlib import Path

import pytest
from huggingface_hub import hf_hub_download

from sdpa_cli.checkpoint.folder import Folder
from sdpa_cli.errors import ModelError
from sdpa_cli.text.tokenizer import Tokenizer
from sdpa_cli.text.tokenizer_config import TokenizerConfig
from tests.internals import load, passage_of
from tests.reference.piece_cases import PAIR, PIECE_CASES, PIECES, TEXTS, piece_folder
from tests.support import FOX, TINY, altered, lacking, refused, sdpa

VERSION_4, VERSION_5 = (json.loads((PIECES / f"ids-{n}.json").read_text("utf-8")) for n in (4, 5))
SAMPLES = Path(__file__).parents[2] / "sample_texts"


def tokenizer_of(name, folder, **settings):
    case = PIECE_CASES[name]
    piece_folder(case, folder)
    settings = json.loads((folder / "tokenizer_config.json").read_text("utf-8")) | settings
    file = Folder(name, None, folder).tokenizer_files()[0]
    return Tokenizer(folder / file, TokenizerConfig(case.family, settings, {}))


def pieces(text, tokens):
    return [text[slice(*span)].strip() for span in tokens.spans if span]


@pytest.mark.parametrize("name", PIECE_CASES)
def test_ids_match_transformers_5_and_differences_from_4_get_a_warning(name, tmp_path):
    tokenizer = tokenizer_of(name, tmp_path)
    for text, older, newer in zip(
        TEXTS, VERSION_4[name]["ids"], VERSION_5[name]["ids"], strict=True
    ):
        assert tokenizer.encode(text).ids == newer, text
        assert tokenizer.ambiguity_warnings(text) or older == newer, text
    assert not tokenizer.ambiguity_warnings(TEXTS[0])
    if "pair" in VERSION_4[name]:
        both = tokenizer.encode(*PAIR)
        assert [both.ids, both.segments] == VERSION_4[name]["pair"]
        differs = VERSION_4[name]["pair"] != VERSION_5[name]["pair"]
        assert bool(tokenizer.pair_warnings()) == differs


@pytest.mark.parametrize("name", "t5 marian camembert albert deberta llama phi3 gemma".split())
def test_a_span_holds_the_letters_of_its_token(name, tmp_path):
    tokenizer, text = tokenizer_of(name, tmp_path), "狐狸 🦊 the  thought, he slept"
    tokens = tokenizer.encode(text, template=False)
    names = [tokenizer.name(number).strip() for number in tokens.ids]
    pairs = list(zip(names, pieces(text, tokens), strict=True))
    assert [*dict.fromkeys("".join(piece for _, piece in pairs))][:3] == ["狐", "狸", "🦊"]
    plain = [(own, piece) for own, piece in pairs if piece.isascii()]
    assert "".join(piece for _, piece in plain) == "thethought,heslept"
    assert all(own == piece for own, piece in plain)


@pytest.mark.parametrize("name", ["t5", "llama", "gemma", "marian"])
def test_generated_tokens_spell_their_text(name, tmp_path):
    tokenizer = tokenizer_of(name, tmp_path)
    ids = tokenizer.encode_reply("so he slept in", template=False).ids
    assert tokenizer.continuation([], ids)[0] == "so he slept in"


def test_an_unused_piece_can_be_renamed(tmp_path):
    listed = {"5": {"content": "<turn>", "special": True}}  # it was <unused0>
    tokenizer = tokenizer_of("gemma", tmp_path, added_tokens_decoder=listed)
    assert tokenizer.encode("<turn>").ids == [2, 5]


def test_marian_tokenizes_its_target_with_target_spm():
    model, expected = load(TINY / "marian"), VERSION_5["marian"]
    assert expected["target"] != expected["ids"]
    for text, ids in zip(TEXTS, expected["target"], strict=True):
        assert passage_of(model, FOX, target=text).produced.ids == ids


def test_marian_labels_are_as_typed():
    options = "--target", "Der Fuchs schläft", "--attention", "cross", "--json"
    record = sdpa("show", "The ﬁne  fox…", "-m", TINY / "marian", *options).json
    assert record["keys"][:4] == ["The", "ﬁne", "fox", "…"]
    assert record["queries"][:3] == ["Der", "Fuchs", "schläft"]


def test_the_unknown_token_is_found_under_any_name(tmp_path):
    tokenizer = tokenizer_of("deberta", tmp_path)
    assert tokenizer.encode("狐").ids[-2] == tokenizer.unknown


def test_the_real_t5_has_the_tokens_of_its_tokenizer_json(real, tmp_path):
    model = load(real("t5"))
    try:
        file = hf_hub_download(model.name, "spiece.model", local_dir=tmp_path)
    except OSError as problem:
        lacking(f"spiece.model couldn't be fetched: {problem}")
    rebuilt = Tokenizer(Path(file), model.tokenizer.config)
    lines = [line for path in SAMPLES.iterdir() for line in path.read_text("utf-8").splitlines()]
    for text in [*lines, *TEXTS]:
        assert rebuilt.encode(text) == model.tokenizer.encode(text)


@pytest.mark.parametrize(
    ("name", "file", "kept"),
    [
        ("mt5", "spiece.model", 0),
        ("mt5", "spiece.model", 16 + 15 + 16),
        ("mt5", "spiece.model", 1000),
        ("marian", "target.spm", 1000),
        ("marian", "vocab.json", 100),
    ],
)
def test_a_damaged_file_is_refused(name, file, kept, tmp_path):
    path = altered(name, tmp_path) / file
    path.write_bytes(path.read_bytes()[:kept])
    assert file in refused("show", FOX, "-m", path.parent, code=3)


@pytest.mark.parametrize("name", ["albert", "marian"])
def test_a_file_with_changed_bytes_works_or_is_refused(name, tmp_path):
    config = tokenizer_of(name, tmp_path).config
    file = tmp_path / (PIECE_CASES[name].file or "source.spm")
    whole, rng, refusals = file.read_bytes(), random.Random(0), 0
    for _ in range(50):
        changed = bytearray(whole)
        changed[rng.randrange(len(whole))] = rng.randrange(256)
        file.write_bytes(changed)
        try:
            tokenizer = Tokenizer(file, config)
        except ModelError:
            refusals += 1
        else:
            assert tokenizer.encode(" ".join(TEXTS)).ids
    assert 0 < refusals < 50


def test_a_replacement_that_is_not_text_is_refused(tmp_path):
    file = altered("marian", tmp_path) / "source.spm"
    file.write_bytes(file.read_bytes().replace(b"fi\0", b"\xffi\0"))
    assert "source.spm" in refused("show", "ﬁne", "-m", file.parent, code=3)


def test_a_class_that_cannot_be_rebuilt_is_refused_by_name(tmp_path):
    folder = altered("mt5", tmp_path, tokenizer_class="PegasusTokenizer")
    assert "PegasusTokenizer" in refused("show", FOX, "-m", folder, code=3)


def test_marian_needs_both_of_its_models(tmp_path):
    folder = altered("marian", tmp_path)
    shutil.copy(TINY / "bart" / "tokenizer.json", folder)
    (folder / "target.spm").unlink()
    assert "target.spm" in refused("show", FOX, "-m", folder, code=3)
