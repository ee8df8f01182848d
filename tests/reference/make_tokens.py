"""Store what AutoTokenizer makes of each case, in tests/tiny/tokens-4.json or tokens-5.json.

python -m tests.reference.make_tokens

Run it once with transformers 4.57 installed, and once with version 5.
"""

import json
import tempfile
from pathlib import Path

import transformers

from tests.reference.tokenizer_cases import CASES, folder_of
from tests.support import TINY


def tokens_of(case):
    with tempfile.TemporaryDirectory() as scratch:
        tokenizer = transformers.AutoTokenizer.from_pretrained(folder_of(case, Path(scratch)))
    if case.chat:
        chat = [{"role": "user", "content": case.text}]
        found = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_dict=True)
    else:
        found = tokenizer(case.text, case.pair, padding=False, truncation=False)
    ids = found["input_ids"]
    return {"ids": ids, "segments": found.get("token_type_ids", [0] * len(ids))}


if __name__ == "__main__":
    lines = [f'"{name}": {json.dumps(tokens_of(case))}' for name, case in CASES.items()]
    file = TINY / f"tokens-{transformers.__version__[0]}.json"
    file.write_text("{\n" + ",\n".join(lines) + "\n}\n", "utf-8")
