"""Weights written by torch.save: memory-mapped, and never executed, even if damaged."""

import io
import os
import pickle
import random
import shutil
import struct
import zipfile
from collections import Counter

import numpy as np
import pytest

import sdpa_cli
from sdpa_cli.checkpoint.weights import Weights
from sdpa_cli.errors import ModelError
from tests.checkpoint.loopback import SHOW, WEIGHTS
from tests.cli.test_show import imports
from tests.models.test_parity import assert_parity
from tests.support import BERT, FOX, ROOT, TINY, altered, refused, sdpa

PICKLED, BIN = ROOT / "tests/pickled", "pytorch_model.bin"
CASES = "bert/zip bert/views gpt2/older bert-classifier-f16/older llama-bf16/sharded".split()
ZIP, OLDER = ((PICKLED / case / BIN).read_bytes() for case in ("bert/zip", "gpt2/older"))
GRID = np.arange(24.0).reshape(4, 6)


def with_pickles(case, tmp_path):
    folder = altered(case.partition("/")[0], tmp_path)
    (folder / WEIGHTS).unlink()
    return shutil.copytree(PICKLED / case, folder, dirs_exist_ok=True)


def folder_with_bin(content, tmp_path):
    folder = with_pickles("bert/zip", tmp_path)
    (folder / BIN).write_bytes(content)
    return folder


def show_error(content, tmp_path):
    return refused("show", FOX, "-m", folder_with_bin(content, tmp_path), code=3)


def repacked(changes, source=ZIP, compression=zipfile.ZIP_STORED):
    """The archive as another program packs it: unaligned. A change of None drops the member."""
    packed = io.BytesIO()
    with (
        zipfile.ZipFile(io.BytesIO(source)) as old,
        zipfile.ZipFile(packed, "w", compression) as new,
    ):
        for member in old.namelist():
            name = member.partition("/")[2]
            if (content := changes.get(name, old.read(member))) is not None:
                new.writestr(f"modèle/{name}", content)
    return packed.getvalue()


def open_weights(content, tmp_path):
    (tmp_path / BIN).write_bytes(content)
    return Weights.open("odd", [tmp_path / BIN])


def one_tensor(offset, shape, strides, count=24, last=b""):
    """An archive of GRID's 24 numbers, with a Python 2 pickle that describes this tensor."""
    storage = b"(U\7storagectorch\nFloatStorage\nU\x010U\3cpu" + opcodes(count) + b"tQ"
    arguments = storage + opcodes(offset) + opcodes(shape) + opcodes(strides) + b"\x89N" + last
    tensor = b"ctorch._utils\n_rebuild_tensor_v2\n(" + arguments + b"tR"
    state = b"\x80\2ccollections\nOrderedDict\n]](U\1w" + tensor + b"ea\x85R."
    return repacked({"data.pkl": state}, (PICKLED / "odd-zip.bin").read_bytes())


def opcodes(value):
    return pickle.dumps(value, 2)[2:-1]


@pytest.mark.parametrize("case", CASES)
def test_attention_matches_transformers(case, tmp_path):
    assert_parity(case.partition("/")[0], with_pickles(case, tmp_path), tmp_path)


def test_a_tied_output_head(tmp_path):
    ours, usual = (
        sdpa("predict", FOX, "--json", "-m", folder).json["rows"]
        for folder in (with_pickles("gpt2/older", tmp_path), TINY / "gpt2")
    )
    assert ours == [pytest.approx(row, abs=1e-5) for row in usual]


@pytest.mark.parametrize("form", ["zip", "older", "big-endian"])
def test_views_and_types(form):
    w = Weights.open("odd", [PICKLED / f"odd-{form}.bin"])
    expected = {"grid": GRID, "tied": GRID, "corner": GRID[1:3, 2::2], "repeated": GRID[[0] * 3]}
    expected |= {"scalar": GRID[3, 5], "empty": GRID[4:], "half": GRID.T, "brain": GRID[2]}
    for name, numbers in expected.items():
        np.testing.assert_array_equal(w[name], np.float32(numbers), strict=True)
    assert np.shares_memory(w.stored("tied"), w.stored("corner"))
    assert not w.stored("grid").flags.writeable and "step" not in w
    for name, kind in (("double", "F64"), ("eighth", "F8_E4M3"), ("ids", "I64")):
        with pytest.raises(ModelError, match=f"stores {name} as {kind}"):
            w[name]


def test_zip64_with_no_byte_order(tmp_path, monkeypatch):
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 10)
    content = repacked({"byteorder": None})
    assert b"PK\6\6" in content
    assert_parity("bert", folder_with_bin(content, tmp_path), tmp_path)


def test_safetensors_under_the_other_name(tmp_path):
    assert_parity(
        "bert", folder_with_bin((TINY / "bert" / WEIGHTS).read_bytes(), tmp_path), tmp_path
    )


@pytest.mark.parametrize("name", ["bert", "bert-masked-lm-sharded"])
def test_safetensors_are_preferred(name, tmp_path):
    folder = altered(name, tmp_path)
    (folder / BIN).write_bytes(b"never read")
    assert_parity(name, folder, tmp_path)


def test_safetensors_need_no_unpickling():
    assert "pickletools" not in imports("show", FOX, "-m", BERT)


def test_a_repository_with_only_pickles(hub, tmp_path):
    case = "llama-bf16/sharded"
    folder = with_pickles(case, tmp_path)
    hub.files = {path.name: path.read_bytes() for path in folder.iterdir()}
    hub.files["training_args.bin"] = b"never wanted"
    first = sdpa(*SHOW, **hub.env)
    local = sdpa("show", FOX, "--json", "-m", TINY / folder.name)
    np.testing.assert_allclose(first.weights, local.weights, atol=1e-6)
    fetched = {name for name in hub.downloads() if ".bin" in name}
    assert fetched == {path.name for path in (PICKLED / case).iterdir()}
    assert sdpa(*SHOW, **hub.offline).out == first.out


def test_a_repository_with_both_is_not_asked_for_its_pickle(hub):
    hub.serve("bert-masked-lm-sharded")
    sdpa(*SHOW, **hub.env)
    assert BIN in hub.files and not [file for _, _, file in hub.requests if ".bin" in file]


class Touch:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


@pytest.mark.parametrize(("form", "protocol"), [("zip", 4), ("older", 2), ("bare", 2)])
def test_a_pickle_that_would_create_a_file(form, protocol, tmp_path):
    trace = tmp_path / "trace"
    program = pickle.dumps({"weight": Touch(trace)}, protocol)
    pickle.loads(program)["weight"].close()
    os.remove(trace)  # proves that running the pickle creates the file
    preamble = OLDER[: OLDER.index(b"\x80\2ccollections")]
    forms = {"zip": repacked({"data.pkl": program}), "older": preamble + program, "bare": program}
    assert 'io.open", which is no part of' in show_error(forms[form], tmp_path)
    assert not trace.exists()


BAD_FILES = {
    "module": ((PICKLED / "module.bin").read_bytes(), "torch.nn.modules.linear.Linear"),
    "nested": ((PICKLED / "nested.bin").read_bytes(), "epoch, state_dict"),
    "expanded": ((PICKLED / "expanded.bin").read_bytes(), "larger than the whole file"),
    "pointer": (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
    "compressed": (repacked({}, compression=zipfile.ZIP_DEFLATED), "is compressed"),
    "empty": (b"", "cut off"),
    "cut zip": (ZIP[:-100], "cut off"),
    "cut older": (OLDER[:-1], f"of its {len(OLDER):,} bytes"),
    "cut in the pickle": (OLDER[:900], "cut off"),
    "lost storage": (repacked({"data/0": None}), "isn't a state dict"),
    "short storage": (repacked({"data/0": b"1234"}), "isn't a state dict"),
    "byte order": (repacked({"byteorder": b"middle"}), "isn't a state dict"),
    "escape in a name": (b"\x80\2c\x1b[2J\nx\n.", "[2J.x"),
    "instance": (b"(ifractions\nFraction\n.", "fractions.Fraction"),
}


@pytest.mark.parametrize("name", BAD_FILES)
def test_bad_files(name, tmp_path):
    content, said = BAD_FILES[name]
    message = show_error(content, tmp_path)
    assert said in message and BIN in message and "\x1b" not in message


EXPENSIVE = {
    "memo index": b"}r\xff\xff\xff\x7f.",
    "string length": b"\x8d" + struct.pack("<Q", 2**62),
    "array length": b"\x96" + struct.pack("<Q", 2**40),
    "deep key": b"})" + b"\x85" * 200_000 + b"Ns.",
    "deep value": b"]" * 100_000 + b"a" * 99_999 + b".",
    "doubling key": b"})" + b"q\0h\0\x86" * 100 + b"Ns.",
    "one list, often": b"ccollections\nOrderedDict\nq\0]("
    + b"".join(b"U\5%05dN\x86" % n for n in range(20_000))
    + b"e\x85q\1"
    + b"h\0h\1R" * 50_000
    + b".",
}


@pytest.mark.parametrize("name", EXPENSIVE)
def test_pickles_that_ask_for_all_memory_or_time(name, tmp_path):
    assert "isn't a state dict" in show_error(repacked({"data.pkl": EXPENSIVE[name]}), tmp_path)


def test_a_tensor_may_end_where_its_storage_does(tmp_path):
    w = open_weights(one_tensor(13, (2, 5), (6, 1)), tmp_path)
    np.testing.assert_array_equal(w["w"], GRID[2:, 1:])


@pytest.mark.parametrize(
    "tensor",
    [
        (14, (2, 5), (6, 1)),
        (-1, (2,), (1,)),
        (0, (2,), (-1,)),
        (0, (-1,), (1,)),
        (0, (2, 2), (1,)),
        (0, (2.0,), (1,)),
        (0, (5,), (2**62,)),
        (0, (0, 2**40), (1, 1)),
        (0, (25,), (1,), 25),
        (0, (2,), (1,), 24, opcodes({"neg": True})),
    ],
)
def test_a_tensor_that_does_not_fit_its_storage(tensor, tmp_path):
    with pytest.raises(ModelError, match=BIN):
        open_weights(one_tensor(*tensor), tmp_path)


def test_an_older_file_whose_storages_are_misplaced(tmp_path):
    first = OLDER.index(b"e.", OLDER.index(b"\x80\2]q\0(")) + 2
    with pytest.raises(ModelError, match="isn't a state dict"):
        open_weights(OLDER[:first] + bytes(4) + OLDER[first:], tmp_path)


def mutated(content, seed):
    """Mostly at the two ends, where the pickle and the archive's directory are."""
    chance, content = random.Random(seed), bytearray(content)
    for _ in range(chance.choice([1, 1, 1, 4])):
        at = chance.choice([chance.randrange(5000), -chance.randrange(2, 3000)]) % len(content)
        match chance.randrange(8):
            case 0:
                del content[at : at + chance.choice([1, 8, 1000])]
            case 1:
                content[at:at] = chance.randbytes(chance.randrange(1, 9))
            case 2:
                content[at : at + 4] = b"\xff\xff\xff\x7f"
            case 3 | 4:
                content[at] = chance.choice([0, 1, chance.randrange(256)])
            case _:
                content[at] ^= 1 << chance.randrange(8)
    return content


@pytest.mark.filterwarnings("ignore:invalid .*escape sequence")
@pytest.mark.parametrize("case", ["bert/views", "gpt2/older"])
def test_a_mutated_file_loads_or_is_refused(case, tmp_path):
    file = with_pickles(case, tmp_path) / BIN
    valid, endings = file.read_bytes(), Counter()
    for seed in range(150):
        file.unlink()  # the last one may still be mapped
        file.write_bytes(mutated(valid, seed))
        try:
            weights = sdpa_cli.load(file.parent).attention(FOX).weights
        except ModelError as problem:
            endings[problem.exit_code] += 1
        else:
            assert np.isfinite(weights).all()
            endings[0] += 1
    assert set(endings) == {0, 3}
