"""CamemBERT, ELECTRA, ALBERT and DeBERTa: their tasks and their own settings, against torch."""

import functools
import json

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import sdpa_cli
from sdpa_cli.engine.run import attention_layers
from sdpa_cli.errors import InputError, ModelError
from tests.answers.test_predict import assert_rows
from tests.internals import load, passage_of
from tests.reference import encoder_cases as cases
from tests.reference.recipes import PAIR, TEXT
from tests.reference.task_cases import assemble, predictions
from tests.support import FOX, SCHEMA, TINY, altered, reference, refused, sdpa

ANSWERS = json.loads(cases.ENCODER_ANSWERS.read_text("utf-8"))
ARRAYS = dict(np.load(TINY / "deberta-v2/more.npz"))
EVERY_HEAD = {"level": "token", "special": "keep", "each": "head"}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    @functools.cache
    def assembled(name):
        place = tmp_path_factory.mktemp("task")
        return assemble(cases.ENCODER_CASES[name], ANSWERS[f"layout-{name}"], place)

    return assembled


@pytest.mark.parametrize("name", cases.ENCODER_CASES)
def test_predict(folder, name):
    model, case = sdpa_cli.load(folder(name)), cases.ENCODER_CASES[name]
    for keywords, rows in zip(predictions(case), ANSWERS[name], strict=True):
        record = model.predict(**keywords, top=3).to_dict()
        assert record["task"] == case.task
        assert_rows(record, rows)


@pytest.mark.parametrize("name", cases.ENCODER_QUESTIONS)
def test_why(folder, name):
    case, options = cases.ENCODER_QUESTIONS[name]
    keywords = {key: value for key, value in options.items() if key != "read"}
    if "focus" in options:
        keywords["focus"] = f"@{options['focus']}"
    record, expected = sdpa_cli.load(folder(case)).why(**keywords).to_dict(), ANSWERS[name]
    assert record["score"] == pytest.approx(expected["score"], abs=1e-4)
    order = {
        "word": lambda row: (row["part"] == "pair", row["index"]),
        "head": lambda row: (row["layer"], row["head"]),
        "link": lambda row: (row["query_index"], row["key_index"]),
    }
    effects = [row["effect"] for row in sorted(record["rows"], key=order[options["by"]])]
    assert effects == pytest.approx(np.ravel(expected["effects"]).tolist(), abs=1e-4)


def test_a_discriminator_names_its_labels():
    run = sdpa("predict", FOX, "-m", TINY / "electra")
    assert "LABEL" not in run.out and ("original" in run.out or "replaced" in run.out)


def test_debertas_newer_mask_layers_count_only_if_the_config_says_so(tmp_path):
    name = "deberta-v2/mask-newer"
    layout = ANSWERS[f"layout-{name}"]
    published = layout | {"config": layout["config"] | {"legacy": None, "architectures": None}}
    model = sdpa_cli.load(assemble(cases.ENCODER_CASES[name], published, tmp_path))
    with pytest.raises(InputError, match="no layers for any task"):
        model.predict("the [MASK] slept")


@pytest.mark.parametrize("variant", cases.TERMS)
def test_debertas_settings(variant, tmp_path):
    model = sdpa_cli.load(altered(cases.base_of(variant), tmp_path, **cases.TERMS[variant]))
    weights = model.attention(TEXT, layer=-1, **EVERY_HEAD).weights
    np.testing.assert_allclose(weights.reshape(ARRAYS[variant].shape), ARRAYS[variant], atol=1e-4)


def test_deberta_reads_past_the_length_that_it_was_trained_on():
    model = sdpa_cli.load(TINY / "deberta-v2")
    result = model.attention(cases.LONG_TEXT, layer=1, head=0, level="token", special="keep")
    assert "trained on 512" in " ".join(result.warnings)
    weights = result.weights.reshape(682, 682)[cases.LONG_ROWS]
    np.testing.assert_allclose(weights, ARRAYS["long"], rtol=1e-3, atol=1e-7)


@pytest.mark.parametrize("name", ["deberta-v2", "deberta-unshared"])
def test_the_convolution_stays_within_each_text_of_a_pack(name):
    model = load(TINY / name)
    texts = [("so", None), (TEXT, PAIR), (TEXT, PAIR), (f"{TEXT} {TEXT}", None)]
    passages = [passage_of(model, text, pair=pair) for text, pair in texts]
    (last,) = [
        layer.weights
        for members, layer in attention_layers(model, passages, "self", 1)
        if members == [1, 2] and layer.spec.index == 1
    ]
    np.testing.assert_allclose(last, [reference(name)["self"][1]] * 2, atol=1e-4)


@pytest.mark.parametrize(
    ("name", "unused", "settings"),
    [
        ("deberta-v3", {"embeddings.position_embeddings.weight": (64, 16)}, {}),
        (
            "bert",
            {"embeddings_project.weight": (16, 16)},
            {"model_type": "electra", "embedding_size": 16},
        ),
    ],
)
def test_tensors_that_the_config_leaves_out_go_unused(name, unused, settings, tmp_path):
    file = altered(name, tmp_path, **settings) / "model.safetensors"
    extra = {key: np.tri(*shape, dtype=np.float32) for key, shape in unused.items()}
    save_file(load_file(file) | extra, file)
    weights = sdpa_cli.load(file.parent).attention(TEXT, pair=PAIR, **EVERY_HEAD).weights
    expected = reference(name)["self"]
    np.testing.assert_allclose(weights.reshape(expected.shape), expected, atol=1e-4)


def test_explain_shows_both_relative_terms():
    asked = "explain", TEXT, "-m", TINY / "deberta-v3", "-l", 0, "-H", 2
    record = sdpa(*asked, "--json").json
    SCHEMA.validate(record)
    for name in ("content_to_position", "position_to_content"):
        np.testing.assert_allclose(record[name], ARRAYS[name][2], atol=1e-4)
    for more in ([], ["--focus", "he"], ["-f", "svg"]):
        said = sdpa(*asked, *more).prose
        assert "Content → position" in said and "Position → content" in said and "√12" in said


@pytest.mark.parametrize(
    ("name", "settings", "named"),
    [
        ("deberta-v3", {"pos_att_type": "c2p|p2p"}, "p2p in pos_att_type"),
        ("deberta-v3", {"pos_att_type": [["c2p"]]}, "in pos_att_type"),
        ("deberta-v3", {"norm_rel_ebd": "batch_norm"}, "batch_norm in norm_rel_ebd"),
        ("deberta-v3", {"position_buckets": 1}, "1 position_buckets"),
        ("deberta-v3", {"relative_attention": False}, "no positions"),
        ("deberta-v2", {"conv_kernel_size": 4}, "even conv_kernel_size"),
        ("deberta-v2", {"conv_act": "mish"}, "activation mish"),
        ("albert", {"position_embedding_type": "relative_key"}, "relative_key"),
        ("albert", {"inner_group_num": 1000}, "inner_group_num"),
        ("electra", {"is_decoder": True}, "is_decoder"),
        ("electra", {"embedding_size": 12}, "for a width of 12"),
    ],
)
def test_refusals(name, settings, named, tmp_path):
    with pytest.raises(ModelError, match=named):
        sdpa_cli.load(altered(name, tmp_path, **settings))


def test_the_first_deberta_is_refused(tmp_path):
    folder = altered("deberta-v3", tmp_path, model_type="deberta")
    assert "is of type deberta, which" in refused("show", FOX, "-m", folder, code=3)
