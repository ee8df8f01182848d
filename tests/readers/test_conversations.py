"""No key of a conversation is dropped silently."""

import json

import pytest

from sdpa_cli.readers.conversations import parse_conversation
from tests.support import LLAMA, refused, sdpa

SHOW = "show", "--messages", "-", "-m", LLAMA, "--json"
USER = {"role": "user", "content": "a fox"}


@pytest.mark.parametrize(
    ("given", "said"),
    [
        ({"messages": [USER], "documents": [{"text": "he slept"}]}, "ignores documents"),
        ([USER | {"images": ["a.png"]}], 'Message 1 of standard input has "images"'),
        ({"messages": [USER], "documents": [{"title": 3, "text": "a"}]}, '"title" of document 1'),
    ],
)
def test_a_key_that_adds_to_the_prompt_is_refused(given, said):
    assert said in refused(*SHOW, stdin=json.dumps(given))


def test_other_keys_get_a_notice():
    given = {"messages": [USER | {"name": "Ann"}], "enable_thinking": False, "documents": []}
    run = sdpa(*SHOW, stdin=json.dumps(given))
    assert run.json["text"] == "a fox" and 'reach the model: "enable_thinking"' in run.err
    given = {"messages": [USER], "tools": [{"name": "clock"}]}
    assert "ignores tools" in sdpa(*SHOW, stdin=json.dumps(given)).err


def test_a_row_with_content_that_the_template_would_miss_is_refused(tmp_path):
    row = {"messages": [{"role": "user", "content": "hello"}], "functions": [{"name": "f"}]}
    (tmp_path / "a.jsonl").write_text(json.dumps(row))
    run = sdpa("batch", tmp_path / "a.jsonl", "-m", LLAMA, "--json", code=1)
    assert '"functions"' in run.records[0]["error"]


def test_conversations_as_data_sets_keep_them(tmp_path):
    plain = [USER, {"role": "assistant", "content": "so he"}]
    rows = [
        plain,
        {"messages": json.dumps([{"id": 1} | one for one in plain])},
        {"messages": [USER | {"role": "User"}, {"role": "model", "content": "so he"}]},
        {"system": "", "messages": [{"role": "system", "content": ""}, *plain]},
        {"messages": ["a fox", "so he"]},
    ]
    (tmp_path / "a.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows), "utf-8")
    cell = rows[1]["messages"].replace('"', '""')
    (tmp_path / "a.csv").write_text(f'messages\n"{cell}"\n', "utf-8")
    records = sdpa("batch", tmp_path, "-m", LLAMA, "--json").records
    expected = sdpa(*SHOW, stdin=json.dumps(plain)).json["maps"]
    assert [record["maps"][0]["weights"] for record in records] == [
        [pytest.approx(row, abs=1e-5) for row in expected[0]["weights"]]
    ] * 6


def test_sharegpts_tool_calls():
    call, tools = {"name": "w", "arguments": {"city": "Oslo"}}, [{"name": "w"}]
    turns = {"human": "a fox", "function_call": json.dumps(call), "observation": "", "gpt": "no"}
    given = {"conversations": [{"from": who, "value": said} for who, said in turns.items()]}
    chat = parse_conversation(given | {"tools": json.dumps(tools)}, "it", print)
    assert chat.as_json() == {
        "messages": [
            USER,
            {
                "role": "assistant",
                "content": "",
                "tool_calls": [{"type": "function", "function": call}],
            },
            {"role": "tool", "content": ""},
            {"role": "assistant", "content": "no"},
        ],
        "tools": tools,
    }
    assert sdpa(*SHOW, stdin=json.dumps(given)).json["target"] == "no"
