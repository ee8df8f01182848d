"""The files beside a vocabulary change the tokens as they do in transformers 5."""

import json

import pytest

from tests.internals import load, passage_of
from tests.reference.tokenizer_cases import CASES, folder_of, make_bare
from tests.support import FOX, TINY, altered, refused, sdpa

VERSION_4, VERSION_5 = (json.loads((TINY / f"tokens-{n}.json").read_text("utf-8")) for n in (4, 5))

# Version 5 drops token_type_ids or an added token here, and sdpa keeps them.
EXCEPTIONS = {"segments-plain", "bare-two-lists", "bare-mask", "unlisted"}
# The settings contradict tokenizer.json here, and both versions apply the settings.
OVERRIDES = {"cased", "accents-kept", "accents-cased", "chinese-joined"}
OVERRIDES |= {"prefix-gpt2", "prefix-roberta", "prefix-neox"}


@pytest.mark.parametrize("name", CASES)
def test_tokens_match_transformers_and_differences_get_a_warning(name, tmp_path):
    case = CASES[name]
    found = passage_of(load(folder_of(case, tmp_path)), case.text, chat=case.chat, pair=case.pair)
    expected = (VERSION_4 if name in EXCEPTIONS else VERSION_5)[name]
    assert {"ids": found.tokens.ids, "segments": found.tokens.segments} == expected
    has_warning = "tokens-disputed" in [notice.code for notice in found.notices]
    assert has_warning == (VERSION_4[name] != VERSION_5[name] or name in OVERRIDES)


def test_the_warning_names_the_setting_that_version_4_applies(tmp_path):
    run = sdpa("show", FOX, "-m", folder_of(CASES["start-llama"], tmp_path))
    assert "transformers 4 applies add_bos_token" in " ".join(run.err.split())


def test_the_warning_names_the_token_that_tokenizer_json_would_give(tmp_path):
    file = altered("bert", tmp_path) / "tokenizer.json"
    file.write_text(
        file.read_text("utf-8").replace('"lowercase":true', '"lowercase":false'), "utf-8"
    )
    warning = " ".join(sdpa("show", "The fox", "-m", file.parent).err.split())
    assert 'At token 1 sdpa has "the"' in warning and "tokenizer.json on its own" in warning
    assert sdpa("show", "the fox", "-m", file.parent).err == ""


def test_a_prefix_space_leaves_the_first_span_whole(tmp_path):
    folder = folder_of(CASES["prefix-roberta"], tmp_path)
    file = json.loads((folder / "tokenizer.json").read_text("utf-8"))
    file["post_processor"] |= {"trim_offsets": True, "add_prefix_space": False}
    (folder / "tokenizer.json").write_text(json.dumps(file))
    record = sdpa("show", "slept in", "-m", folder, "--level", "token", "--json").json
    assert record["key_spans"][0] == [0, 5]


def test_an_unsupported_class_in_config_json_is_refused_by_name(tmp_path):
    folder = altered("bert", tmp_path, tokenizer_class="BertJapaneseTokenizer")
    assert "BertJapaneseTokenizer" in refused("show", FOX, "-m", folder, code=3)


def test_an_unknown_class_follows_tokenizer_json_with_a_warning(tmp_path):
    folder = altered("bert", tmp_path, tokenizer_class="HerbertTokenizer")
    assert "HerbertTokenizer" in sdpa("show", FOX, "-m", folder).err
    make_bare(folder)
    assert "HerbertTokenizer" in refused("show", FOX, "-m", folder, code=3)
