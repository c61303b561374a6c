"""Past each limit of docs/limits.md, the refusal names it, and takes little memory or time."""

import gzip
import os
import struct

import pytest
from support import BIN

# Threads' stacks count, at 8 MiB each.
SMALL = ["prlimit", f"--data={384 << 20}"]
CAPPED = [*SMALL, "--cpu=20"]
HUGE = 16 << 30


def write_sparse(path, start, size=HUGE):
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(start)
    os.truncate(path, size)


def refusal(programs, *argv, env=None):
    process = programs.start(*CAPPED, *argv, env=env)
    assert process.wait() in (1, 2), process.stderr
    return process.stderr


def test_calls(programs):
    # It opens 16,384 tables and spins in each wait, so its CPU time depends much on the host.
    output = programs.succeeds(*SMALL, BIN.parent / "tests/past_limits")
    refusals = dict(line.split("=", 1) for line in output.splitlines())
    expected = dict.fromkeys(["message", "reply", "send"], "16 GiB")
    named = ["handler", "table", "barrier", "route", "event", "key"]
    expected |= {f"{of} name": "1024" for of in named}
    expected |= {f"{of} value": "1048576" for of in ["metadata", "gathered", "event", "state"]}
    expected |= {"all metadata": "64 MiB", "row": "65536", "dense": str(2**36)}
    expected |= {"parameters": "limit is 64", "keys": str(2**30), "tables": "16384"}
    assert {name: refusals[name] for name in expected if expected[name] not in refusals[name]} == {}


@pytest.mark.parametrize(
    ("setting", "most"),
    [("workers", 65536), ("servers", 65536), ("partitions", 4096), ("replicas", 8), ("lanes", 64)],
)
def test_counts(programs, setting, most):
    programs.succeeds(*CAPPED, "gradwire", "config", f"--{setting}", most)
    assert f"to {most}," in refusal(
        programs, "gradwire", "run", f"--{setting}", most + 1, "--", "true"
    )


def test_settings(programs, tmp_path):
    write_sparse(tmp_path / "huge", b"{")
    (tmp_path / "deep").write_text('{"a":' * 500_000)
    assert "larger than 4MiB" in refusal(programs, "gradwire", "config", "--config", "huge")
    assert "more than 32 deep" in refusal(programs, "gradwire", "config", "--config", "deep")
    env = {"TF_CONFIG": "[" * 100_000}
    assert "more than 32 deep" in refusal(programs, "gradwire", "config", env=env)
    assert "limit is 65536" in refusal(programs, "gradwire", "config", "--secret-file", "huge")


def test_checkpoints(programs, tmp_path):
    deep, length = b"[" * 100, 50_000_000
    write_sparse(tmp_path / "huge/manifest.json", b"{")
    write_sparse(tmp_path / "deep/manifest.json", deep, length)
    write_sparse(tmp_path / "huge.safetensors", struct.pack("<Q", HUGE - 8))
    write_sparse(tmp_path / "deep.safetensors", struct.pack("<Q", length) + deep)
    for name, cause in (("huge", "100000000"), ("deep", "deeper than 16")):
        assert cause in refusal(programs, "gradwire", "checkpoint", "info", name)
        words = ["gradwire", "checkpoint", "import", f"{name}.safetensors", "imported"]
        assert cause in refusal(programs, *words)


def test_a_line_of_training_data(programs, tmp_path):
    write_sparse(tmp_path / "rows", b"1 1:1\n1 ")
    (tmp_path / "rows.gz").write_bytes(
        gzip.compress(b"1 1:1\n") + gzip.compress(b"1" * 2**20) * 4096
    )
    for name in ("rows", "rows.gz"):
        errors = refusal(programs, "gradwire-train", "--train", name, "--test", name)
        assert f"{name}:2: the line is longer than the limit of 16 MiB" in errors


def test_a_line_of_a_log_is_passed_over(programs, tmp_path):
    line = "I20260131 23:59:53.104511 1 gradwire:1] event=job_{} node=scheduler\n"
    write_sparse(tmp_path / "log", line.format("started").encode(), 512 << 20)
    with (tmp_path / "log").open("a") as log:
        log.write("\n" + line.format("end"))
    merged = programs.succeeds(*CAPPED, "gradwire", "log", "merge", "log")
    assert merged == line.format("started") + line.format("end")
