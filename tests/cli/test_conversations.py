"""System prompts, conversations, given replies and markup that is typed by hand."""

import json
import subprocess

import numpy as np
import pytest

from sdpa_cli import load
from tests.support import BERT, GPT2, LLAMA, ROOT, SCHEMA, SDPA, altered, environment, refused, sdpa

TOKENS = "--level", "token", "--special", "keep", "--json"
EXAMPLE = ROOT / "docs" / "examples" / "chat.json"


def messages_of(*turns):
    roles = {"s": "system", "u": "user", "a": "assistant"}
    return [{"role": roles[turn[0]], "content": turn[2:]} for turn in turns]


CHAT = messages_of("s so he", "u a fox", "a a fox", "u he slept")
TYPED = "<s>system\nso he</s>\n<s>user\na fox</s>\n<s>assistant\na fox</s>\n<s>user\nhe slept</s>\n"


def run_chat(command, messages, *options, model=LLAMA, how=sdpa, **more):
    stdin = messages if isinstance(messages, str) else json.dumps(messages)
    return how(command, "--messages", "-", "-m", model, *options, stdin=stdin, **more)


def with_template(folder, template):
    copy = altered("llama-bf16", folder)
    (copy / "chat_template.jinja").write_text(template, "utf-8")
    return copy


def test_each_message_is_a_part():
    record = run_chat("show", {"messages": [*CHAT, *messages_of("a so")]}, "--json").json
    SCHEMA.validate(record)
    assert [(entry["role"], entry["part"]) for entry in record["messages"]] == [
        ("system", "system"),
        ("user", "turn1"),
        ("assistant", "turn2"),
        ("user", "text"),
        ("assistant", "target"),
    ]
    assert record["queries"] == "so he a fox a fox he slept so".split()
    places = zip(record["query_parts"], record["query_spans"], strict=True)
    assert [record[part][start:end] for part, (start, end) in places] == record["queries"]


def test_a_conversation_is_its_template_typed_out():
    typed = sdpa("show", f"{TYPED}<s>assistant\n", "-m", LLAMA, *TOKENS)
    np.testing.assert_array_equal(run_chat("show", CHAT, *TOKENS).weights, typed.weights)


def test_system_and_python_give_the_same():
    expected = run_chat("show", messages_of("s so he", "u a fox"), "--json").json
    assert sdpa("show", "a fox", "--system", "so he", "-m", LLAMA, "--json").json == expected
    found = load(LLAMA).attention(messages=messages_of("s so he", "u a fox")).to_dict()
    assert json.loads(json.dumps(found)) == expected


def test_system_in_a_batch():
    options = "--system", "so he", "-m", LLAMA, "--json"
    records = sdpa("batch", "-", *options, stdin="a fox\nhe slept\n").records
    assert [record["queries"][:3] for record in records] == [["so", "he", "a"], ["so", "he", "he"]]


@pytest.mark.parametrize(
    "command", [["explain"], ["predict"], ["why"], ["find", "--from", "slept"]]
)
def test_every_command_takes_a_conversation(command):
    record = run_chat(command[0], CHAT, *command[1:], "--json").json
    SCHEMA.validate(record)
    assert record["text"] == "he slept" and record["system"] == "so he"


@pytest.mark.parametrize(
    ("command", "is_piped"), [(["predict"], False), (["find", "--from", "slept"], True)]
)
def test_a_suggested_command_runs(command, is_piped, tmp_path):
    (path := tmp_path / "my chat.json").write_text(json.dumps(CHAT))
    run = sdpa(
        *command, "--messages", "-" if is_piped else path, "-m", LLAMA, stdin=json.dumps(CHAT)
    )
    line = run.out.splitlines()[-1].strip().replace("sdpa", f'"{SDPA[0]}" -m sdpa_cli', 1)
    assert ("THE_SAME_MESSAGES" in line) == is_piped
    line = line.replace("THE_SAME_MESSAGES", f'"{path}"')
    out = subprocess.check_output(f"{line} --json", shell=True, env=environment())  # sh or cmd
    assert json.loads(out)["turn2"] == "a fox"


@pytest.mark.parametrize("name", ["saved.json", "saved.npz"])
def test_a_saved_conversation_reopens(name, tmp_path):
    options = "--target", "so he"
    run_chat("show", CHAT, *options, "-o", tmp_path / name)
    assert (
        sdpa("render", tmp_path / name, "--json").json
        == run_chat("show", CHAT, *options, "--json").json
    )


@pytest.mark.parametrize(
    ("messages", "message"),
    [
        ("", "is empty"),
        ('[{"role": "user",]', "line 1, column"),
        ("[]\n[]", "one conversation"),
        ({"role": "user", "content": "a"}, "no list of messages"),
        ([*CHAT, "hi"], 'Message 5 of standard input is "hi"'),
        ([CHAT[1], {"role": "user"}], 'Message 2 of standard input has no "content"'),
        ([{"role": "usr", "content": "a"}], 'Message 1 of standard input has the role "usr"'),
        ([{"role": "user", "content": None}], "Message 1 of standard input has null"),
        (messages_of("u a", "a  "), "Message 2 of standard input is empty"),
        (messages_of("u a", "a \x1b"), "Message 2 of standard input has a control character"),
        (messages_of("s a"), 'no message whose role is "user"'),
    ],
)
def test_a_malformed_conversation_is_refused(messages, message):
    assert message in run_chat("show", messages, how=refused)


def test_conflicting_options_are_refused(tmp_path):
    assert "takes the place of the text" in run_chat("show", CHAT, "a fox", how=refused)
    assert "system prompt already" in run_chat("show", CHAT, "--system", "a", how=refused)
    assert "no chat template" in run_chat("show", CHAT, model=GPT2, how=refused)
    (path := tmp_path / "chat.json").write_text(json.dumps(CHAT))
    assert "also an input" in refused("why", "--messages", path, "-m", LLAMA, "-o", path)
    assert json.loads(path.read_text("utf-8")) == CHAT


def test_a_template_that_drops_a_message_is_refused(tmp_path):
    model = with_template(tmp_path, "<s>{{ messages[-1].content }}")
    assert "message 1 (system)" in run_chat("show", CHAT, model=model, how=refused, code=3)


def test_generate_replaces_a_closing_message():
    run = run_chat("show", [*CHAT, *messages_of("a so")], "--generate", 2, "--json")
    assert "target" not in run.json and "closing message is left out" in run.err


def test_truncating_drops_the_oldest_exchanges():
    long = messages_of("s so he", *["u a fox", "a a fox"] * 40, "u he slept", "a so he")
    assert "The conversation has" in run_chat("show", long, how=refused)
    run = run_chat("show", long, "--truncate", "--json")
    assert [run.json[part] for part in ("system", "text", "target")] == [
        "so he",
        "he slept",
        "so he",
    ]
    assert "turn1" not in run.json and "oldest messages" in run.err
    assert run.json["messages"][1]["role"] == "user"


def test_a_target_is_read_after_the_text():
    given = sdpa("show", "a fox", "--target", " he slept", "-m", GPT2, *TOKENS)
    np.testing.assert_array_equal(
        given.weights, sdpa("show", "a fox he slept", "-m", GPT2, *TOKENS).weights
    )
    assert given.json["target"] == " he slept" and given.json["query_parts"][-1] == "target"
    assert "slept*" in sdpa("show", "a fox", "--target", "he slept", "-m", GPT2).out


def test_typed_markup_is_special():
    typed = "<s>user\na fox</s>\n<s>he slept"
    keys = sdpa("show", typed, "-m", LLAMA, "--level", "turn", "--json").json["keys"]
    assert keys == ["user\na fox", "he slept", "[special]"]
    assert "[SEP]" in sdpa("show", "a [SEP] fox", "-m", BERT, "--json").json["queries"]
    assert "</s>" in run_chat("show", messages_of("u a </s> fox"), "--json").json["queries"]


def test_deleting_a_turn_drops_the_message():
    options = "--target", "so he", "--by", "turn", "--json"
    whole = run_chat("why", CHAT, *options).json
    effects = {row["part"]: row["effect"] for row in whole["rows"]}
    for place, part in enumerate(["system", "turn1", "turn2"]):
        shorter = run_chat("why", CHAT[:place] + CHAT[place + 1 :], *options).json
        assert effects[part] == pytest.approx(whole["score"] - shorter["score"], abs=1e-4)


def test_a_turn_that_the_template_needs_is_emptied(tmp_path):
    strict = "{% if messages | length < 4 %}{{ raise_exception('no') }}{% endif %}"
    model = with_template(
        tmp_path, strict + "{% for m in messages %}<s>{{ m.content }}{% endfor %}<s>"
    )
    run = run_chat("why", CHAT, "--by", "turn", "--json", model=model)
    assert len(run.json["rows"]) == 4 and all(row["effect"] for row in run.json["rows"])


def test_passages_that_begin_alike_are_told_apart():
    text = "\n\n".join(f"so he thought the fox was {word}" for word in ("quick", "brown"))
    lines = sdpa("why", text, "--by", "paragraph", "-m", GPT2).out.splitlines()
    assert [line.split()[:2] for line in lines if line.startswith("@")][:2] == [
        ["@0", "…quick"],
        ["@1", "…brown"],
    ]
    typed_back = "--level", "paragraph", "--focus", "@1 …brown", "--json"
    assert sdpa("show", text, "-m", GPT2, *typed_back).json["focus"] == 1


def test_a_long_reply_is_printed_whole():
    reply = "Thomas thought the appointment was tomorrow"
    run = run_chat("why", messages_of("s so", "u a fox"), "--target", reply, "--by", "turn")
    assert f"The reply: {reply}" in run.prose
    assert "stays at <0.01%" not in run.prose


def test_the_page_shows_the_prompt_with_its_roles(visit, tmp_path):
    messages = messages_of("s so <b>he", "u a fox\n\nhe slept")
    run_chat("why", messages, "--by", "paragraph", "-o", tmp_path / "why.html")
    page = visit(tmp_path / "why.html")
    assert page.locator(".message > b").all_inner_texts() == ["system", "user"]
    assert page.locator(".shaded span[title]").all_inner_texts() == [
        "so <b>he",
        "a fox",
        "he slept",
    ]
    run_chat("show", CHAT, "--target", "so", "-o", tmp_path / "show.html")
    visit(tmp_path / "show.html")


def test_a_long_prompt_fits_a_screen(tmp_path):
    model = altered("llama-bf16", tmp_path, max_position_embeddings=2048)
    text = "\n\n".join(["the fox slept and so he thought"] * 40)
    for by in ("word", "paragraph"):
        assert len(sdpa("why", text, "--by", by, "-m", model).out.splitlines()) < 70
    assert "@39" in sdpa("why", text, "--by", "paragraph", "--top", 40, "-m", model).out


def test_why_finds_the_source_paragraph_of_a_reply(real):
    """The values are from transformers."""
    options = "--messages", EXAMPLE, "-m", real("smollm2"), "--target", "Ingrid Halvorsen", "--json"
    record = sdpa("why", *options, "--by", "paragraph").json
    effects = {row["index"]: row["effect"] for row in record["rows"] if row["part"] == "text"}
    assert record["score"] == pytest.approx(-3.793, abs=2e-3)
    assert effects == pytest.approx({0: -0.512, 1: 24.251, 2: -0.780, 3: -0.822}, abs=3e-3)
    shown = sdpa("show", *options, "--level", "paragraph", "--rows", "reply")
    assert shown.weights[0, 1:5] == pytest.approx([0.0327, 0.1123, 0.0312, 0.0400], abs=1e-4)


def test_a_request_with_its_system_prompt_beside_the_messages():
    blocks = [{"type": "text", "text": "a fox"}, {"type": "text", "text": "he slept"}]
    request = {"system": "so he", "messages": [{"role": "user", "content": blocks}]}
    record = run_chat("show", request, "--json").json
    assert (record["system"], record["text"]) == ("so he", "a fox\nhe slept")


@pytest.mark.parametrize("end", ["<|im_start|>assistant\n", "assistant<|end_header_id|>\n\n"])
def test_piped_markup_keeps_the_line_breaks_before_the_reply(end):
    assert sdpa("show", "-m", GPT2, "--json", stdin=f"so {end}").json["text"] == f"so {end}"
    assert sdpa("show", "-m", GPT2, "--json", stdin="my assistant\n").json["text"] == "my assistant"


def test_deleting_the_system_prompt_brings_in_no_default(tmp_path):
    turns = "{% for m in messages %}<s>{{ m.content }}{% endfor %}<s>"
    default = "{% if messages[0].role != 'system' %}<s>the quick brown fox slept{% endif %}"
    model = with_template(tmp_path, default + turns)
    why = run_chat("why", messages_of("s so", "u a fox"), "--answer", "he", "--json", model=model)
    plain = with_template(tmp_path / "plain", "<s>" + turns)
    empty = run_chat("predict", messages_of("u a fox"), "--answer", "he", "--json", model=plain)
    (row,) = (row for row in why.json["rows"] if row["part"] == "system")
    assert why.json["score"] - row["effect"] == pytest.approx(empty.json["score"], abs=1e-4)


def test_why_says_when_it_follows_only_a_first_token():
    assert "only the reply's first token" in run_chat("why", CHAT, "--by", "turn").prose
    assert "first token" not in run_chat("why", CHAT, "--by", "turn", "--target", "a fox").prose


def show_call(folder, expression, call):
    """The record of a chat whose template writes `expression` for the call's arguments, `a`."""
    template = (
        "{% for m in messages %}{{ m.content }}{% for c in m.tool_calls or [] %}"
        "{% set a = (c.function or c).arguments %}{{ " + expression + " }}{% endfor %}{% endfor %}"
    )
    asking = {"role": "assistant", "content": None, "tool_calls": [call]}
    chat = [*messages_of("u a fox"), asking, {"role": "tool", "content": "so"}]
    return run_chat("show", chat, *TOKENS, model=with_template(folder, template))


@pytest.mark.parametrize(
    ("expression", "written"),
    [
        ("a | tojson", '{"city": "Tromsø"}'),
        ("a if a is string else a | tojson", '{"city": "Tromsø"}'),
        ("a.items() | map('join', '=') | join", "city=Tromsø"),
        ("'(' + a + ')'", r'({"city":"Troms\u00f8"})'),
        ("a + ')'", r'{"city":"Troms\u00f8"})'),
        ("'(' ~ a", r'({"city":"Troms\u00f8"}'),
        ("a", r'{"city":"Troms\u00f8"}'),
    ],
)
@pytest.mark.parametrize("is_nested", [True, False])
def test_arguments_given_as_json_are_encoded_once(expression, written, is_nested, tmp_path):
    function = {"name": "w", "arguments": r'{"city":"Troms\u00f8"}'}
    run = show_call(tmp_path / "a", expression, {"function": function} if is_nested else function)
    typed = show_call(tmp_path / "b", json.dumps(written, ensure_ascii=False), {"name": "w"})
    np.testing.assert_array_equal(run.weights, typed.weights)
    assert "JSON object" not in run.out


@pytest.mark.parametrize("arguments", ['{"city": "Os', "", "[1]"])
def test_arguments_that_are_no_json_object_stay_a_string(arguments, tmp_path):
    run = show_call(tmp_path / "a", "'(' + a", {"function": {"arguments": arguments}})
    typed = show_call(tmp_path / "b", json.dumps(f"({arguments}"), {"name": "w"})
    np.testing.assert_array_equal(run.weights, typed.weights)
    assert "aren't a JSON object" in run.json["warnings"][0]


def test_arguments_with_half_an_emoji(tmp_path):
    run = show_call(tmp_path / "a", "a | tojson", {"arguments": r'{"a": "\ud83d"}'})
    typed = show_call(tmp_path / "b", json.dumps(r'{"a": "\ud83d"}'), {"name": "w"})
    np.testing.assert_array_equal(run.weights, typed.weights)
