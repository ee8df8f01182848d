"""No key of a conversation is dropped silently."""

import json

import pytest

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
