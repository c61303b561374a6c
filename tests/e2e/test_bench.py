"""gradwire-bench, in trials too short to say anything about speed."""

import json
import os
import signal
from pathlib import Path
from xml.etree import ElementTree

import pytest
from support import BIN, is_running, wait_for

QUICK = ["gradwire-bench", "--seconds", 0.02, "--rows", 70001]
WORKLOADS = ["rtt", "rate", "dense-1m", "dense-64m", "sparse"]
SYSTEMS = ["gradwire", "zeromq", "socket"]


def bench(programs, *flags):
    lines = [json.loads(line) for line in programs.succeeds(*QUICK, "--json", *flags).splitlines()]
    assert all(line["value"] > 0 for line in lines)
    assert not list(programs.folder.glob("gradwire-bench-*"))
    return lines


def test_runs_five_workloads_on_three_systems(programs):
    lines = bench(programs, "--repeats", 1)
    assert [(line["workload"], line["system"], line["transport"]) for line in lines] == [
        (workload, system, "tcp") for workload in WORKLOADS for system in SYSTEMS
    ]
    for ours, bare, socket in zip(lines[::3], lines[1::3], lines[2::3], strict=True):
        assert ours["ratio"] == pytest.approx(ours["value"] / bare["value"])
        assert ours["ratio_to_socket"] == pytest.approx(ours["value"] / socket["value"])
    for line in lines:
        assert 0 < line["p50"] <= line["p90"] <= line["p99"] <= line["p999"]
        assert line["cpu_seconds_per_gb"] > 0


def test_reports_the_median_of_what_was_chosen(programs):
    flags = ["--systems", "zeromq", "--workloads", "rtt", "--transport", "tcp", "--repeats", 3]
    [line] = bench(programs, *flags)
    assert len(line["samples"]) == 3
    assert line["value"] == sorted(line["samples"])[1] <= line["p99"]


def test_prints_a_table(programs):
    heading, ours, bare, socket = programs.succeeds(
        *QUICK, "--workloads", "rate", "--repeats", 1
    ).splitlines()
    for column in ("to zeromq", "to socket"):
        assert float(ours[heading.index(column) :].split()[0]) > 0
    assert bare.split()[:3] == ["rate", "zeromq", "tcp"]
    assert socket.split()[:3] == ["rate", "socket", "tcp"]


def test_measures_storage_and_failover(programs):
    lines = bench(programs, "--workloads", "row-bytes,save,restore,failover", "--repeats", 1)
    assert [(line["workload"], line["unit"], line["replicas"]) for line in lines] == [
        ("row-bytes", "bytes/row", 1),
        ("save", "GB/s", 1),
        ("restore", "GB/s", 1),
        ("failover", "ms", 2),
    ]
    _, save, _, failover = lines
    assert save["ratio_to_dd"] == pytest.approx(save["value"] / save["dd"])
    assert (failover["optimizer"], failover["servers"]) == ("adam", 3)
    longest = [failover[f"{change}_ms"] for change in ("kill", "scale_up", "drain")]
    assert failover["value"] == max(longest) >= failover["median"] > 0 < failover["usual"]


def test_compares_half_precision_with_float32(programs):
    flags = ["--dim", 64, "--optimizer", "rowwise_adagrad", "--storage", "float32,float16,bfloat16"]
    flags += ["--systems", "gradwire", "--workloads", "sparse,row-bytes", "--repeats", 1]
    lines = {(line["workload"], line["storage"]): line for line in bench(programs, *flags)}
    for storage in ("float16", "bfloat16"):
        half, full = lines["sparse", storage], lines["sparse", "float32"]
        assert half["ratio_to_float32"] == pytest.approx(half["value"] / full["value"])
        half, full = lines["row-bytes", storage], lines["row-bytes", "float32"]
        assert half["counted"] + 64 * 2 < 0.58 * (full["counted"] + 64 * 4)


def test_measures_incremental_saves_and_readers(programs):
    flags = ["--workloads", "incremental,tracking,checkpoint-pull", "--repeats", 1]
    output = programs.succeeds(*QUICK, "--json", *flags)
    incremental, tracking, pull = map(json.loads, output.splitlines())
    assert incremental["value"] == pytest.approx(100 * incremental["ms"] / incremental["whole_ms"])
    assert 0 < incremental["percent_of_bytes"] < 50
    assert (tracking["unit"], pull["unit"]) == ("%", "rows/s")
    assert pull["value"] > 0 < pull["sparse"]


def test_compares_two_copies_with_one(programs):
    lines = bench(programs, "--workloads", "sparse", "--replicas", "1,2", "--repeats", 1)
    assert [line["replicas"] for line in lines] == [1, 2, 1, 1]
    one, two = lines[:2]
    assert two["ratio_to_one_copy"] == pytest.approx(two["value"] / one["value"])


def test_compares_every_transport_with_one_run_over_tcp(programs):
    flags = ["--workloads", "dense-1m", "--transport", "shm,zeromq,direct,tcp", "--repeats", 1]
    *ours, bare, socket = bench(programs, *flags)
    assert [line["transport"] for line in ours] == ["tcp", "direct", "zeromq", "shm"]
    assert (bare["system"], bare["transport"]) == ("zeromq", "tcp")
    assert (socket["system"], socket["transport"]) == ("socket", "tcp")
    for line in ours:
        assert line["ratio"] == pytest.approx(line["value"] / bare["value"])
        assert line["ratio_to_socket"] == pytest.approx(line["value"] / socket["value"])


@pytest.mark.parametrize("system", [*SYSTEMS, "grpc", "mpi", "pytorch"])
def test_a_system_moves_the_right_data_at_any_size(programs, system):
    flags = ["--systems", system, "--transport", "shm", "--repeats", 1]
    if system == "pytorch":
        if "GRADWIRE_TORCH_PYTHON" not in os.environ:
            pytest.skip("needs an interpreter with PyTorch in GRADWIRE_TORCH_PYTHON")
        flags += ["--python", os.environ["GRADWIRE_TORCH_PYTHON"]]
    if system in ("grpc", "mpi", "pytorch") and not list(BIN.glob(f"gradwire-bench-{system}*")):
        pytest.skip("needs a build with -DGRADWIRE_BENCH_PEERS=ON")
    work = ["--workloads", "rate,dense,sparse", "--sizes", "8,4100k", "--zipf", 1.5]
    lines = bench(programs, *flags, *work)
    assert [line.get("bytes") for line in lines] == [8, 4100 * 1024, 8, 4100 * 1024, None]
    assert (lines[-1]["rows"], lines[-1]["zipf"]) == (70001, 1.5)


def test_the_socket_echoes_batches_that_do_not_divide_its_window(programs):
    flags = ["--systems", "socket", "--workloads", "rtt,rate", "--repeats", 1]
    assert len(bench(programs, *flags, "--sizes", "3000,72k,136k,20m")) == 8


def test_several_workers_share_servers_with_and_without_encryption(programs):
    job = ["--systems", "gradwire", "--workers", 3, "--servers", 2, "--lanes", 2, "--encrypt"]
    lines = bench(programs, *job, "--workloads", "rate,dense-1m,sparse", "--repeats", 1)
    assert {(line["workers"], line["servers"], line["lanes"]) for line in lines} == {(3, 2, 2)}
    assert [line["encrypt"] for line in lines] == [False, True] * 3
    assert lines[1]["ratio_to_clear_text"] == pytest.approx(lines[1]["value"] / lines[0]["value"])


def test_draws_a_sweep(programs):
    flags = ["--systems", "zeromq", "--repeats", 1, "--chart", "chart.svg"]
    lines = bench(
        programs, *flags, "--workloads", "rtt,sparse", "--sizes", "4k,64,1m", "--rows", "80k"
    )
    assert lines[-1]["ratio_to_fewest_rows"] == pytest.approx(
        lines[-1]["value"] / lines[-2]["value"]
    )
    texts = set(ElementTree.parse(programs.folder / "chart.svg").getroot().itertext())
    assert {"rtt", "64 B", "4 KiB", "1 MiB", "zeromq tcp", "zeromq tcp, 80.0k rows"} <= texts


def test_measures_the_job_that_it_is_started_in(programs):
    job = ["gradwire", "run", "--workers", 2, "--servers", 3, "--"]
    flags = ["--json", "--repeats", 2, "--workloads", "links,rtt,dense-1m,sparse"]
    lines = [json.loads(line) for line in programs.succeeds(*job, *QUICK, *flags).splitlines()]
    assert all(line["value"] > 0 for line in lines)
    assert [(line["worker"], line["server"]) for line in lines[:6]] == [
        (f"worker/{worker}", f"server/{server}") for worker in range(2) for server in range(3)
    ]
    assert [(line["workers"], line["servers"]) for line in lines[6:]] == [(2, 3)] * 3
    assert "--lanes has no effect in a job" in programs.fails(*job, *QUICK, "--lanes", 2)


def test_points_out_a_shaped_link(programs, network):
    for task in range(3):
        network.connect(f"host{task}", f"10.0.0.{task + 1}/24")
    tbf = ["root", "tbf", "rate", "40mbit", "burst", "64kb", "latency", "50ms"]
    programs.succeeds(*network.on("host1"), "tc", "qdisc", "add", "dev", "eth0", *tbf)
    job = ["--scheduler", "10.0.0.1:7420", "--servers", 2, "--insecure=1", "--share-memory=0"]
    command = ["gradwire", "exec", *job, "--", *QUICK, "--workloads", "links", "--repeats", 3]
    tasks = [
        programs.start(*network.on(f"host{task}"), *command, env={"PMI_RANK": task, "PMI_SIZE": 3})
        for task in range(3)
    ]
    output = "".join(task.succeeds() for task in tasks)
    [finding] = [line for line in output.splitlines() if "server/1 (10.0.0.2) is slow" in line]
    assert "GB/s from the server" in finding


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
        (["--storage", "float8"], "float8"),
        (["--workloads", "sparse", "--optimizer", "adam", "--workers", 2], "only sgd"),
        (["--seconds", "nan"], "--seconds"),
        (["--zipf", "nan"], "--zipf"),
        (["--sizes", "100"], "multiple of 8"),
        (["--sizes", "-8"], "--sizes"),
        (["--sizes", "4k", "--workloads", "sparse"], "--sizes needs"),
        (["--workloads", "links"], "gradwire exec"),
        (["--systems", "pytorch"], "--python"),
        (["--chart", "absent/chart.svg"], "absent/chart.svg"),
        (["--systems", "zeromq", "--workloads", "save"], "save needs gradwire"),
    ],
)
def test_a_bad_choice_is_named(programs, flags, message):
    assert message in programs.fails("gradwire-bench", *flags)
