"""`predict` and `why` refuse what they can't do with one message that says what to change."""

import shutil

import pytest

import sdpa_cli
from sdpa_cli.errors import InputError, ModelError
from tests.reference.task_cases import LABELS, PAIR, TEXT
from tests.support import BERT, altered, refused

PASSAGE = {"pair": PAIR}


@pytest.mark.parametrize(
    ("name", "arguments", "facts"),
    [
        ("bert/classes", ["why", TEXT, "--answer", "mauve"], ["mauve", *LABELS]),
        ("bert/mask", ["predict", TEXT], ["[MASK]"]),
        ("bert/classes", ["why", "the dog", "--by=head", "--against=so he slept in"], ["4", "6"]),
        ("gpt2/classes", ["predict", TEXT, "--task", "next"], ["--task classification"]),
        ("bert/classes", ["predict", TEXT, "--focus", "dog"], ["--focus"]),
    ],
)
def test_the_command_line_prints_one_message(folder, name, arguments, facts):
    message = refused(*arguments, "-m", folder(name)).replace(str(folder(name)), "")
    assert [fact for fact in facts if fact not in message] == []


@pytest.mark.parametrize("command", ["predict", "why"])
def test_an_encoder_with_no_task_head_is_pointed_to_show(command):
    assert "sdpa show" in refused(command, TEXT, "-m", BERT)


def test_too_much_work_names_a_coarser_unit(tmp_path):
    roomy = altered("llama-3", tmp_path, max_position_embeddings=8192)
    assert "--by word" in refused("why", "-m", roomy, "--by", "link", stdin=". " * 1900)


def test_too_many_words_name_sentences(model, monkeypatch):
    monkeypatch.setattr("sdpa_cli.analysis.why.experiment.MAX_OPERATIONS", 1e6)
    with pytest.raises(InputError, match="--by sentence"):
        model("bert/classes").why(TEXT)


@pytest.mark.parametrize(
    ("name", "options", "fact"),
    [
        ("bert/classes", {"versus": "mauve"}, "red, green, blue"),
        ("bert/tokens", {"focus": "dog", "answer": "mauve"}, "red, green, blue"),
        ("bert/classes", {"answer": "red", "versus": "red"}, "--versus"),
        ("bert/classes", {"focus": "dog"}, "--focus"),
        ("bert/classes", {"like": PAIR}, "--task classification"),
        ("bert/classes", {"generate": 2}, "--generate"),
        ("bert/classes", {"against": TEXT}, "--by head"),
        ("bert/classes", {"attention": "cross"}, "--attention"),
        ("bert/classes", {"by": "turn"}, "--by word"),
        ("bert/classes", {"by": "head", "layer": "2"}, "layer"),
        ("bert/classes", {"by": "link", "head": "4"}, "head"),
        ("bert/classes", {"by": "head", "against": " "}, "--against"),
        ("bert/classes", {"by": "head", "against": "so\x1b[2J"}, "U+001B"),
        ("bert/classes", {"task": "mask"}, "--task classification"),
        ("bert/classes", {"task": "tokens"}, "--task classification"),
        ("modernbert/tokens", {"task": "mask"}, "--task tokens"),
        ("bart/classes", {"task": "next"}, "--task classification"),
        ("t5/question", {"task": "next"}, "--task question"),
        ("qwen3/tokens", {"task": "next"}, "--task tokens"),
        ("t5/embed-dense", {"task": "next"}, "--task similarity"),
        ("gpt2/classes", {"target": "so"}, "--target"),
        ("bert/score", {"versus": "red"}, "--versus"),
        ("bert/tokens", {"focus": "cat"}, "cat"),
        ("bert/question", {}, "--pair"),
        ("bert/question", PASSAGE | {"answer": "zebra"}, "zebra"),
        ("bert/question", PASSAGE | {"answer": "fox", "versus": "fox"}, "--versus"),
        ("bert/mask", {"text": "the [MASK] slept", "answer": "zebra"}, "5 tokens"),
        ("bert/mask", {"text": "the [MASK] slept", "focus": "the"}, "--focus"),
        ("bert/embed-cls", PASSAGE, "--like"),
        ("bert/embed-cls", {"answer": "red"}, "--answer"),
        ("bert/embed-cls", {"like": ""}, "--like"),
        ("gpt2/next", {"answer": "so", "generate": 2}, "--generate"),
        ("gpt2/next", {"answer": ""}, "--answer"),
        ("gpt2/next", {"answer": "zebra " * 20}, "64"),
        ("gpt2/next", {"answer": "so he", "versus": "so he"}, "--versus"),
        ("gpt2/next", {"text": "a", "by": "link"}, "--by head"),
        ("t5/next", {"by": "link", "attention": "decoder"}, "encoder"),
    ],
)
def test_options_that_do_not_fit(model, folder, name, options, fact):
    with pytest.raises(InputError) as caught:
        model(name).why(**{"text": TEXT} | options)
    assert fact in str(caught.value).replace(str(folder(name)), "")


def test_an_embedder_predicts_only_with_a_second_text(model):
    with pytest.raises(InputError, match="--like"):
        model("bert/embed-cls").predict(TEXT)


def test_an_untied_bart_is_refused_by_name(tmp_path):
    with pytest.raises(ModelError, match="tie_word_embeddings"):
        sdpa_cli.load(altered("bart", tmp_path, tie_word_embeddings=False)).predict(TEXT)


def test_labels_that_do_not_match_the_outputs(folder, tmp_path):
    copy = shutil.copytree(folder("bert/classes"), tmp_path / "copy")
    shutil.copy(folder("bert/regression") / "config.json", copy)
    with pytest.raises(ModelError, match="id2label"):
        sdpa_cli.load(copy).predict(TEXT)
