"""Store what AutoTokenizer makes of SentencePiece models, in tests/tiny/pieces/.

python -m tests.reference.make_pieces

Run it once with transformers 4.57 installed, and once with version 5. It trains any missing model.
"""

import json
import tempfile
from pathlib import Path

import transformers

from tests.reference.piece_cases import PAIR, PIECE_CASES, PIECES, TEXTS, piece_folder
from tests.reference.piece_models import MODELS


def tokens_of(case):
    with tempfile.TemporaryDirectory() as scratch:
        tokenizer = transformers.AutoTokenizer.from_pretrained(piece_folder(case, Path(scratch)))
    found = {"ids": tokenizer(TEXTS)["input_ids"]}
    if case.family == "marian":
        return found | {"target": tokenizer(text_target=TEXTS)["input_ids"]}
    pair = tokenizer(*PAIR)
    segments = pair.get("token_type_ids", [0] * len(pair["input_ids"]))
    return found | {"pair": [pair["input_ids"], segments]}


if __name__ == "__main__":
    PIECES.mkdir(exist_ok=True)
    for name, train in MODELS.items():
        if not (file := PIECES / f"{name}.model").exists():
            file.write_bytes(train().SerializeToString())
    lines = [
        f'"{name}": {json.dumps(tokens_of(case), separators=(",", ":"))}'
        for name, case in PIECE_CASES.items()
    ]
    file = PIECES / f"ids-{transformers.__version__[0]}.json"
    file.write_text("{\n" + ",\n".join(lines) + "\n}\n", "utf-8")
