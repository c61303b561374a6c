"""`gradwire checkpoint`, against files that Python's safetensors package writes and reads."""

import contextlib
import json
import pty
import re
import shutil
import signal
import subprocess
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file
from support import BIN, TIMEOUT, wait_for
from training import command, train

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
        "conv.weight.values": np.ones((2, 1, 3)),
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


TRAINING = ("--rows", 10**6, "--batch", 1, "--consistency", "sync")


@pytest.fixture
def chain(programs):
    """The folders of a chain under "saved", from its whole checkpoint to the folder's newest."""

    def long_chain():
        for path in sorted(programs.folder.glob("saved/*/manifest.json")):
            with contextlib.suppress(ValueError):  # The manifest may be half written.
                if len(bases := json.loads(path.read_text()).get("bases", [])) >= 2:
                    return path.parent, len(bases)
        return None

    saves = ["--checkpoint-dir", "saved", "--checkpoint-interval", "20ms"]
    saves += ["--checkpoint-incremental", "--checkpoint-keep", 10**6]
    job = programs.start(*command(*TRAINING, workers=1, job=saves))
    last, bases = wait_for(long_chain, "a chain of three checkpoints")
    job.send_signal(signal.SIGTERM)
    job.wait()
    folders = sorted(last.parent.glob("gradwire-checkpoint-*"))
    end = folders.index(last) + 1
    for later in folders[end:]:
        shutil.rmtree(later)
    return folders[end - bases - 1 : end]


def info_of(programs, folder):
    return json.loads(programs.succeeds(*COMMAND, "info", folder, "--json"))


def exported(programs, folder):
    """Each table's values, in the order of their keys."""
    programs.succeeds(*COMMAND, "export", folder, "out")
    tensors = load_file(programs.folder / "out")
    for name in [name for name in tensors if name.endswith(".keys")]:
        order = np.argsort(tensors[name])
        for each in (name, name.removesuffix("keys") + "values"):
            tensors[each] = tensors[each][order]
    return tensors


def test_a_chain_reads_as_a_whole_checkpoint(programs, chain):
    train(programs, *TRAINING, "--restore", "saved", "--epochs", 0, "--save", "whole", workers=1)
    info, whole = info_of(programs, "saved"), info_of(programs, "whole")
    assert info["bases"] == [str(each) for each in reversed(chain[:-1])]
    assert info["bytes"] < info["chain_bytes"]
    assert (info["step"], info["tables"], whole["bases"]) == (whole["step"], whole["tables"], [])
    assert f"a chain of {len(chain)} checkpoints" in programs.succeeds(*COMMAND, "info", "saved")
    assert "is whole" in programs.succeeds(*COMMAND, "verify", "saved")
    np.testing.assert_equal(exported(programs, "saved"), exported(programs, "whole"))


@pytest.mark.parametrize("out", [[], ["elsewhere"]], ids=["in place", "elsewhere"])
def test_a_compacted_chain_needs_none_of_its_links(programs, chain, out):
    info, tensors = info_of(programs, "saved"), exported(programs, "saved")
    assert "compacted" in programs.succeeds(*COMMAND, "compact", "saved", *out)
    for link in chain:
        shutil.rmtree(link)
    (folder,) = out or ["saved"]
    whole = info_of(programs, folder)
    assert (whole["step"], whole["tables"], whole["bases"]) == (info["step"], info["tables"], [])
    np.testing.assert_equal(exported(programs, folder), tensors)
    assert "whole already" in programs.succeeds(*COMMAND, "compact", folder)


def test_a_damaged_or_missing_link_is_named(programs, chain):
    readers = [("verify", "saved"), ("export", "saved", "out"), ("compact", "saved", "out")]
    file = max(chain[0].glob("partition-*"), key=lambda path: path.stat().st_size)
    file.write_bytes(file.read_bytes()[:-1])
    for words in readers:
        assert f"{chain[0].name}/{file.name}" in programs.fails(*COMMAND, *words)
    shutil.rmtree(chain[1])
    for words in [("info", "saved"), *readers]:
        assert chain[1].name in programs.fails(*COMMAND, *words)
    assert not [path for path in programs.folder.glob("out*") if path.is_file()]
    assert not list(programs.folder.glob("out/*"))


def on_a_terminal(*argv):
    """Runs a program that prints little, and returns what its terminal got."""
    screen, terminal = pty.openpty()
    with open(screen, "rb", buffering=0) as shown:
        with open(terminal, "wb") as stream:
            subprocess.run(argv, stdout=stream, stderr=stream, check=True, timeout=TIMEOUT)
        text = b""
        with contextlib.suppress(OSError):  # The end of a terminal's output is an error.
            while more := shown.read(4096):
                text += more
    return text.decode()


@pytest.mark.parametrize(
    ("verb", "doing"),
    [
        ("verify", "verifying"),
        ("export", "exporting"),
        ("compact", "compacting"),
        ("import", "importing"),
    ],
)
def test_progress_shows_only_on_a_terminal(programs, tmp_path, verb, doing):
    save_file({"t.values": np.ones(10, np.float32)}, tmp_path / "in")
    source = tmp_path / "in" if verb == "import" else SAMPLE
    argv = [BIN / "gradwire", "checkpoint", verb, source]
    argv += [] if verb == "verify" else [tmp_path / "out"]
    progress, _, last_line = on_a_terminal(*argv).rpartition("\r\x1b[K")
    assert re.search(rf"{doing}: \d+%", progress)
    assert str(source) in last_line
    piped = subprocess.run(argv, capture_output=True, check=True, timeout=TIMEOUT)
    assert piped.stderr == b""
    assert b"\r" not in piped.stdout
