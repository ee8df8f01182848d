"""Model files that would take endless time or memory. Each run has a cap on both."""

import subprocess
import sys

import pytest

from tests.support import FOX, altered, start

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the caps are Linux's")

NESTED = b"[" * 100_000


def cap_memory():
    import resource

    resource.setrlimit(resource.RLIMIT_AS, (3 * 2**30, 3 * 2**30))


def refused_soon(folder, *options):
    with start("show", FOX, "-m", folder, *options, preexec_fn=cap_memory) as process:
        try:
            _, message = process.communicate(timeout=20)
        except subprocess.TimeoutExpired:
            process.kill()
            raise
    assert process.returncode == 3 and message.count(b"error:") == 1, message
    return " ".join(message.decode().split())


@pytest.mark.parametrize(
    ("name", "key"),
    [
        ("bert", "num_hidden_layers"),
        ("gpt2", "n_head"),
        ("neox", "hidden_size"),
        ("modernbert", "num_hidden_layers"),
        ("qwen3", "head_dim"),
        ("t5", "num_decoder_layers"),
        ("bart", "decoder_attention_heads"),
    ],
)
def test_a_size_of_a_billion(name, key, tmp_path):
    assert key in refused_soon(altered(name, tmp_path, **{key: 10**9}))


@pytest.mark.parametrize(
    "file", ["config.json", "tokenizer_config.json", "tokenizer.json", "model.safetensors"]
)
def test_endless_nesting(file, tmp_path):
    folder = altered("bert", tmp_path)
    length = len(NESTED).to_bytes(8, "little") if file == "model.safetensors" else b""
    (folder / file).write_bytes(length + NESTED)
    assert file in refused_soon(folder)


@pytest.mark.parametrize(
    ("template", "said"),
    [
        ("{% for i in range(99999) %}{% for j in range(99999) %}{% endfor %}{% endfor %}", "3 sec"),
        ("{{ 9 ** (9 ** 9) }}", "3 seconds"),
        ('{{ "ab " * 3000000 }}', "characters"),
        ('{{ "a" | center(2 * 10 ** 9) | length }}', "memory"),
    ],
)
def test_a_chat_template_that_runs_away(template, said, tmp_path):
    folder = altered("gpt2", tmp_path)
    (folder / "chat_template.jinja").write_text(template + "{{ messages[0].content }}", "utf-8")
    message = refused_soon(folder, "--chat")
    assert "chat template failed" in message and said in message
