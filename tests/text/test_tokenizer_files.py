"""The files beside a vocabulary change the tokens as they do in transformers."""

import json

import pytest

from tests.internals import load, passage_of
from tests.reference.tokenizer_cases import CASES, folder_of, make_bare
from tests.support import FOX, TINY, altered, refused, sdpa

OLDER, NEWER = (json.loads((TINY / f"tokens-{n}.json").read_text()) for n in (4, 5))


@pytest.mark.parametrize("name", CASES)
def test_tokens_are_those_of_transformers_and_a_dispute_is_told(name, tmp_path):
    case = CASES[name]
    passage = passage_of(load(folder_of(case, tmp_path)), case.text, chat=case.chat, pair=case.pair)
    found = {"ids": passage.tokens.ids, "segments": passage.tokens.segments}
    assert found in (OLDER[name], NEWER[name])
    disputes = [notice.text for notice in passage.notices if notice.code == "tokens-disputed"]
    if OLDER[name] == NEWER[name]:
        assert disputes == []
    else:
        assert f"transformers {4 if found == NEWER[name] else 5} has" in disputes[0]


def test_a_dispute_reaches_the_user(tmp_path):
    run = sdpa("show", FOX, "-m", folder_of(CASES["start-llama"], tmp_path))
    assert 'sdpa has "a" and transformers 4 has "<s>"' in " ".join(run.err.split())


def test_a_space_in_front_takes_no_letter_from_the_first_word(tmp_path):
    folder = folder_of(CASES["prefix-roberta"], tmp_path)
    file = json.loads((folder / "tokenizer.json").read_text("utf-8"))
    file["post_processor"] |= {"trim_offsets": True, "add_prefix_space": False}
    (folder / "tokenizer.json").write_text(json.dumps(file))
    record = sdpa("show", "slept in", "-m", folder, "--level", "token", "--json").json
    assert record["key_spans"][0] == [0, 5]


def test_a_default_that_overrules_the_file_is_told(tmp_path):
    file = altered("bert", tmp_path) / "tokenizer.json"
    file.write_text(file.read_text().replace('"lowercase":true', '"lowercase":false'))
    run = sdpa("show", "The fox", "-m", file.parent)
    assert 'sdpa has "the" and tokenizer.json on its own' in " ".join(run.err.split())


@pytest.mark.parametrize("bare", [False, True])
def test_a_class_named_only_in_the_config_is_refused_by_name(bare, tmp_path):
    folder = altered("bert", tmp_path, tokenizer_class="BertJapaneseTokenizer")
    if bare:
        make_bare(folder)
    assert "BertJapaneseTokenizer" in refused("show", FOX, "-m", folder, code=3)


def test_an_unknown_class_follows_the_file_with_a_warning(tmp_path):
    folder = altered("bert", tmp_path, tokenizer_class="HerbertTokenizer")
    assert "HerbertTokenizer" in sdpa("show", FOX, "-m", folder).err
    make_bare(folder)
    assert "HerbertTokenizer" in refused("show", FOX, "-m", folder, code=3)
