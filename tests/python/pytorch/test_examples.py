"""The examples and the benchmark that have many tables."""

import gzip
import importlib.util
import random
import re
import shutil
import sys

import pytest
import torch
from support import ROOT

DLRM = sys.executable, ROOT / "examples/dlrm.py"
RUN = ("gradwire", "run", "--workers", "2", "--servers", "2", "--")
FIRST = "\t".join(["1", "3", "", "-1", *["0"] * 10, "68fd1e64", "", *["0000000a"] * 23, ""])
SECOND = "\t".join(["0", *[""] * 39])
CLEAN = f"{FIRST}\n{SECOND}\n"


@pytest.fixture(scope="module")
def read():
    spec = importlib.util.spec_from_file_location("criteo", ROOT / "examples/criteo.py")
    criteo = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(criteo)

    def read_as(path, data):
        path.write_bytes(data.encode() if isinstance(data, str) else data)
        return criteo.parse(list(criteo.Log([path])))

    return read_as


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("day_0", CLEAN),
        ("day_0.gz", gzip.compress(CLEAN.encode(), mtime=0)),
        ("windows.txt", "\ufeff" + CLEAN.replace("\n", "\r\n")),
        ("typed.txt", f"\n{FIRST.upper()}\n\n{SECOND}"),
        ("pandas.tsv", CLEAN.replace("\t3\t", "\t3.0\t")),
    ],
    ids=lambda value: value if len(value) < 20 else "",
)
def test_a_log_reads_alike_however_it_was_saved(read, tmp_path, name, data):
    counts, ids, labels = read(tmp_path / name, data)
    assert labels.tolist() == [1, 0]
    assert counts[0, :3].tolist() == pytest.approx([1.386294, 0, -0.693147])
    assert [ids[x].tolist() for x in ("C1", "C2", "C3")] == [[0x68FD1E64, -1], [-1, -1], [10, -1]]


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        ("test.txt", FIRST[2:], "line 1: it has 39 .* no labels"),
        ("a.csv", CLEAN.replace("\t", ","), "Separate them with tabs"),
        ("a.txt", "\t".join(["label"] * 40) + "\n" + CLEAN, "no header"),
        ("a.txt", CLEAN + FIRST.replace("68fd1e64", "6.8E+65"), "line 3: field 15 is '6.8E.65'"),
        ("a.gz", gzip.compress(CLEAN.encode())[:-9], "cannot read"),
        ("a.txt", gzip.compress(CLEAN.encode()), r"in a \.gz"),
        ("a.txt", CLEAN.encode("utf-16"), "UTF-8"),
    ],
    ids=lambda value: value if len(value) < 20 else "",
)
def test_a_log_that_cannot_be_read_says_why(read, tmp_path, name, data, message):
    with pytest.raises(SystemExit, match=message):
        read(tmp_path / name, data)


def test_a_damaged_log_is_read_or_refused(read, tmp_path):
    choose, outcomes = random.Random(0), set()
    for _ in range(2000):
        data = bytearray(CLEAN.encode())
        at = choose.randrange(len(data))
        piece = bytes([choose.choice(b"\t\n\r 09af-.e\0\xff")]) * choose.choice([0, 1, 1, 29, 5000])
        data[at : at + choose.randrange(3)] = piece
        try:
            outcomes.add(bool(torch.isfinite(read(tmp_path / "a", data).counts).all()))
        except SystemExit as refusal:
            outcomes.add(str(tmp_path / "a") in str(refusal) and "refused")
    assert outcomes == {True, "refused"}


def test_the_dlrm_learns_and_resumes_with_the_same_result(programs, tmp_path):
    flags, folder = ("--generate=30000", "--batch-size=512", "--save-every=40"), tmp_path / "run"
    whole = programs.succeeds(*RUN, *DLRM, *flags, "--folder", folder)
    assert float(whole.split()[1]) > 0.75

    shutil.rmtree(max(folder.glob("*/manifest.json")).parent)
    resumed = programs.start(*RUN, *DLRM, *flags, "--folder", folder)
    assert resumed.succeeds() == whole
    assert re.search(r"resuming at step 40.*\[#{30}\] 100% step 53", resumed.stderr, re.DOTALL)
    assert "another --folder" in programs.fails(*DLRM, "--folder", folder)


def test_the_dlrm_takes_files_with_fewer_lines_than_workers(programs, tmp_path):
    (tmp_path / "train.gz").write_bytes(gzip.compress(FIRST.encode()))
    (tmp_path / "test").write_text(CLEAN)
    output = programs.succeeds(*RUN, *DLRM, tmp_path / "train.gz", "--test", tmp_path / "test")
    assert re.fullmatch(r"auc \S+ log loss 0\.\d+ on 2 lines\n", output)


def test_the_readmes_model_learns(programs):
    output = programs.succeeds(*RUN, sys.executable, ROOT / "examples/existing_model.py")
    assert float(output.split()[1]) < 0.1


def test_the_benchmark_compares_systems(programs):
    pytest.importorskip("torchrec")
    systems = ["fbgemm", "collection-tcp", "modules-shm"]
    flags = "--repeats=1", "--batches=2", "--systems", *systems
    lines = programs.succeeds(sys.executable, ROOT / "bench/click.py", *flags).splitlines()
    assert [line.split()[0] for line in lines[1:]] == systems
