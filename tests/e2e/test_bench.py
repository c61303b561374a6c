"""gradwire-bench, in trials too short to say anything about speed."""

import json
import signal
from pathlib import Path

import pytest
from support import is_running, wait_for

QUICK = ["gradwire-bench", "--seconds", 0.02, "--rows", 70001]
WORKLOADS = ["rtt", "rate", "dense-1m", "dense-64m", "sparse"]


def bench(programs, *flags):
    lines = [json.loads(line) for line in programs.succeeds(*QUICK, "--json", *flags).splitlines()]
    assert all(line["value"] > 0 for line in lines)
    assert not list(programs.folder.glob("gradwire-bench-*"))
    return lines


def test_runs_five_workloads_on_both_systems(programs):
    lines = bench(programs, "--repeats", 1)
    assert [(line["workload"], line["system"], line["transport"]) for line in lines] == [
        (workload, system, "tcp") for workload in WORKLOADS for system in ("gradwire", "zeromq")
    ]
    for ours, bare in zip(lines[::2], lines[1::2], strict=True):
        assert ours["ratio"] == pytest.approx(ours["value"] / bare["value"])


def test_reports_the_median_of_what_was_chosen(programs):
    flags = ["--systems", "zeromq", "--workloads", "rtt", "--transport", "tcp", "--repeats", 3]
    [line] = bench(programs, *flags)
    assert len(line["samples"]) == 3
    assert line["value"] == sorted(line["samples"])[1] <= line["p99"]


def test_prints_a_table(programs):
    heading, ours, bare = programs.succeeds(
        *QUICK, "--workloads", "rate", "--repeats", 1
    ).splitlines()
    assert float(ours[heading.index("to zeromq") :]) > 0
    assert bare.split()[:3] == ["rate", "zeromq", "tcp"]


def test_measures_storage_and_failover(programs):
    lines = bench(programs, "--workloads", "row-bytes,save,restore,failover", "--repeats", 1)
    assert [(line["workload"], line["unit"], line["replicas"]) for line in lines] == [
        ("row-bytes", "bytes/row", 1),
        ("save", "GB/s", 1),
        ("restore", "GB/s", 1),
        ("failover", "ms", 2),
    ]


def test_compares_two_copies_with_one(programs):
    one, two, bare = bench(programs, "--workloads", "sparse", "--replicas", "1,2", "--repeats", 1)
    assert [line["replicas"] for line in (one, two, bare)] == [1, 2, 1]
    assert two["ratio_to_one_copy"] == pytest.approx(two["value"] / one["value"])


def test_leaves_no_process_when_it_is_killed(programs):
    process = programs.start("gradwire-bench", "--workloads", "rtt", "--seconds", 600)
    listing = Path(f"/proc/{process.pid}/task/{process.pid}/children")
    wait_for(lambda: len(listing.read_text().split()) == 2, "a server and a worker")
    children = listing.read_text().split()
    process.send_signal(signal.SIGKILL)
    wait_for(lambda: not any(map(is_running, children)), "them to end")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--workloads", "rtt,fast"], "fast"),
        (["--transport", "pigeon"], "pigeon"),
        (["--repeats", 0], "--repeats"),
        (["--systems", "zeromq", "--workloads", "save"], "save needs gradwire"),
    ],
)
def test_a_bad_choice_is_named(programs, flags, message):
    assert message in programs.fails("gradwire-bench", *flags)
