"""`gradwire checkpoint`, against files that Python's safetensors package writes and reads."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

COMMAND = ("gradwire", "checkpoint")
# Saved in version 1 of the format, which every later Gradwire must read.
SAMPLE = Path(__file__).parents[1] / "checkpoint/samples/v1"


def round_trip(programs, tensors):
    save_file(tensors, programs.folder / "in.safetensors", metadata={"format": "np"})
    programs.succeeds(*COMMAND, "import", "in.safetensors", "saved modèle")
    assert "is whole" in programs.succeeds(*COMMAND, "verify", "saved modèle")
    programs.succeeds(*COMMAND, "export", "saved modèle", "out.safetensors")
    return load_file(programs.folder / "out.safetensors")


def test_export_gives_back_what_was_imported(programs):
    random = np.random.default_rng(1)
    tensors = {
        "users é.keys": np.arange(50_000, dtype=np.uint64) - np.uint64(7),
        "users é.values": random.random((50_000, 9), dtype=np.float32),
        "layer.0.values": random.random(600_001, dtype=np.float32),
        "empty.keys": np.zeros(0, dtype=np.uint64),
        "empty.values": np.zeros((0, 4), dtype=np.float32),
    }
    np.testing.assert_equal(round_trip(programs, tensors), tensors)

    info = json.loads(programs.succeeds(*COMMAND, "info", "saved modèle", "--json"))
    shapes = {t["name"]: t.get("size") or (t["rows"], t["dim"]) for t in info["tables"]}
    assert shapes == {"users é": (50_000, 9), "layer.0": 600_001, "empty": (0, 4)}


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_import_takes_the_types_that_numpy_makes(programs, dtype):
    out = round_trip(
        programs, {"t.keys": np.array([-1, 5]), "t.values": np.array([0.5, -3], dtype)}
    )
    assert out["t.keys"].tolist() == [2**64 - 1, 5]
    assert out["t.values"].tolist() == [[0.5], [-3]]
    assert out["t.values"].dtype == np.float32


@pytest.mark.parametrize("dtype", ["i1", "i2", "i4", "u1", "u2", "u4"])
def test_import_widens_keys(programs, dtype):
    keys = [np.iinfo(dtype).min, 5, np.iinfo(dtype).max]
    out = round_trip(programs, {"t.keys": np.array(keys, dtype), "t.values": np.ones(3)})
    assert out["t.keys"].tolist() == [key % 2**64 for key in keys]


def test_import_takes_a_state_dict(programs):
    matrix = np.arange(400_000, dtype=np.float32).reshape(-1, 2)
    tensors = {"e.weight": matrix, "fc.bias": matrix[1], "conv.weight": np.ones((2, 1, 3))}
    expected = {
        "e.weight.keys": np.arange(len(matrix)),
        "e.weight.values": matrix,
        "fc.bias.values": matrix[1],
        "conv.weight.values": np.ones(6),
    }
    np.testing.assert_equal(round_trip(programs, tensors), expected)


@pytest.mark.parametrize(
    ("key", "value", "error"),
    [
        (-3, 0, '"t.keys" repeats the key -3'),
        (-4, np.nan, '"t.values" has a value in row 199999 that is nan'),
        (-4, -np.inf, "row 199999 that is -inf"),
        (-4, 1e39, "row 199999 that is inf"),
    ],
)
def test_import_refuses_a_bad_row(programs, key, value, error):
    keys, values = np.arange(200_000) - 3, np.zeros((200_000, 3))
    keys[-1], values[-1, 1] = key, value
    save_file({"t.keys": keys, "t.values": values}, programs.folder / "in")
    assert error in programs.fails(*COMMAND, "import", "in", "saved")
    assert not (programs.folder / "saved").exists()


def test_a_tilde_is_the_home_folder(programs):
    home = programs.folder / "home"
    home.mkdir()
    gradwire = ("env", f"HOME={home}", "gradwire")
    programs.succeeds(*gradwire, "checkpoint", "export", SAMPLE, "~/model")
    programs.succeeds(*gradwire, "checkpoint", "import", "~/model", "~/saved")
    programs.succeeds(*gradwire, "checkpoint", "verify", "~/saved")
    programs.fails(*gradwire, "run", "--job-dir", "~/job", "--workspace", "~/work", "--", "false")
    assert {path.name for path in home.iterdir()} == {"model", "saved", "job", "work"}
    assert not (programs.folder / "~").exists()


@pytest.mark.parametrize(
    "flag", ["--job-dir", "--checkpoint-dir", "--recovery-path", "--log-dir", "--workspace"]
)
def test_a_url_is_refused(programs, flag):
    assert "is a URL" in programs.fails("gradwire", "run", flag, "s3://bucket/run", "--", "true")
    assert "is a URL" in programs.fails(*COMMAND, "export", SAMPLE, "s3://bucket/run")
    assert not (programs.folder / "s3:").exists()


def test_info_shows_a_saved_job(programs):
    lines = [
        " ".join(line.split()) for line in programs.succeeds(*COMMAND, "info", SAMPLE).splitlines()
    ]
    assert {"step 3", "workers 2", "users sparse 2 x 2 adam 0.25", "bias dense 3 sgd 0.5"} <= set(
        lines
    )


def test_python_reads_a_saved_job_and_its_export(programs):
    files = [load_file(path) for path in SAMPLE.glob("*/*.safetensors")]
    assert {name for file in files for name in file if name.startswith("users.")} == {
        "users.keys",
        "users.values",
        "users.state",
        "users.last_steps",
        "users.candidate_keys",
        "users.candidate_sightings",
        "users.candidate_last_steps",
    }
    programs.succeeds(*COMMAND, "export", SAMPLE, "out.safetensors")
    out = load_file(programs.folder / "out.safetensors")
    assert set(out) == {"users.keys", "users.values", "bias.values"}
    rows = dict(zip(out["users.keys"].tolist(), out["users.values"].tolist(), strict=True))
    assert rows == {0: pytest.approx([-0.25, 0.25]), 2**64 - 1: pytest.approx([0.25, -0.25])}
    assert out["bias.values"].tolist() == [-0.5, -1, -1.5]


def test_every_damaged_file_is_named_and_nothing_is_exported(programs):
    shutil.copytree(SAMPLE, programs.folder / "copy")
    first, second = sorted(programs.folder.glob("copy/*/*.safetensors"))
    first.write_bytes(first.read_bytes()[:-1] + b"\x55")
    second.write_bytes(second.read_bytes()[:-1])
    error = programs.fails(*COMMAND, "verify", "copy")
    assert f"{first.name} is damaged" in error
    assert f"{second.name} is damaged" in error
    assert first.name in programs.fails(*COMMAND, "export", "copy", "out.safetensors")
    assert not list(programs.folder.glob("out*"))


def test_mistakes_are_explained(programs):
    assert "no committed checkpoint in /" in programs.fails(*COMMAND, "info", ".")
    assert "absent" in programs.fails(*COMMAND, "verify", "absent")
    assert "OUT is required" in programs.fails(*COMMAND, "export", SAMPLE)
    (programs.folder / "model.pt").write_bytes(b"PK\x03\x04" + bytes(range(100)))
    assert "not a safetensors file" in programs.fails(*COMMAND, "import", "model.pt", "saved")
    save_file({"weight": np.zeros(3, np.int32)}, programs.folder / "in.safetensors")
    assert "TABLE.values" in programs.fails(*COMMAND, "import", "in.safetensors", "saved")
    assert not (programs.folder / "saved").exists()
