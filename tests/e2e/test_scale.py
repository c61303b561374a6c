"""Large jobs over TCP, one process a node. With -s they print the figures of docs/scale.md."""

import re
import statistics
import time
from pathlib import Path

import pytest
from support import BIN, SCENARIO, wait_for


def start(programs, scenario, workers, servers):
    folder = f"{scenario}-{workers}"
    size = ["--workers", workers, "--servers", servers, "--lanes", 1]
    flags = ["--job-dir", folder, *size, "--share-memory=false"]
    return folder, programs.start("gradwire", "run", *flags, "--", SCENARIO, scenario)


def meet(programs, workers, servers):
    """Returns the scheduler's totals for each node of a job that only passes a barrier."""
    began = time.monotonic()
    folder, job = start(programs, "meet", workers, servers)
    job.succeeds()
    seconds = time.monotonic() - began
    logs = "".join(
        path.read_text() for path in (programs.folder / folder).rglob("*.log") if path.is_file()
    )
    assert logs.count("event=node_finished") == workers + servers
    totals = re.findall(r"event=totals node=scheduler (.*)", logs)[-1]
    each = {
        name: int(value) / (workers + servers) for name, value in re.findall(r"(\w+)=(\d+)", totals)
    }
    print(
        f"\n{workers} workers, {servers} servers: {seconds:.2f} s; for each node",
        f"{each['requests_received']:.1f} requests, {each['bytes_sent']:.0f} bytes sent,",
        f"{each['bytes_received']:.0f} received",
    )
    return each


def usage(pid):
    """Descriptors, private KiB, and KiB with a fair share of the libraries."""
    memory = dict(re.findall(r"(\w+):\s+(\d+) kB", Path(f"/proc/{pid}/smaps_rollup").read_text()))
    return (
        len(list(Path(f"/proc/{pid}/fd").iterdir())),
        int(memory["Anonymous"]),
        int(memory["Pss"]),
    )


def hold(programs, workers, servers):
    """Returns each role's median descriptors while every worker is connected to every server."""
    folder, job = start(programs, "hold", workers, servers)
    wait_for(lambda: "holding" in job.stdout or job.returncode is not None, "the barrier")
    used = {name: usage(node["pid"]) for name, node in programs.wait_until_ready(folder).items()}
    stop = programs.folder / "stop"
    stop.touch()
    job.succeeds()
    stop.unlink()
    print(f"{workers} workers, {servers} servers: {sum(u[2] for u in used.values()) >> 10} MiB")
    descriptors = {}
    for role in ("scheduler", "server", "worker"):
        rows = [row for name, row in used.items() if name.partition("/")[0] == role]
        descriptors[role], memory, _ = map(statistics.median, zip(*rows, strict=True))
        print(f"  {role}: {descriptors[role]:.0f} descriptors, {memory:.0f} KiB")
    return descriptors


@pytest.mark.parametrize(
    ("small", "large"),
    [((2, 1), (26, 3)), pytest.param((26, 3), (256, 32), marks=pytest.mark.long)],
)
def test_what_a_peer_costs(programs, small, large):
    for size in (small, large):
        meet(programs, *size)
    before, after = hold(programs, *small), hold(programs, *large)
    workers, servers = large[0] - small[0], large[1] - small[1]
    # A probe, a status call or a log file may be open too.
    assert after["scheduler"] - before["scheduler"] == pytest.approx(workers + servers, abs=3)
    assert after["server"] - before["server"] == pytest.approx(2 * workers, abs=3)
    assert after["worker"] - before["worker"] == pytest.approx(5 * servers, abs=3)


@pytest.mark.long
def test_ten_thousand_simulated_nodes(programs):
    only = "--gtest_filter=CrowdTest.TenThousandNodes"
    output = programs.succeeds(
        BIN.parent / "tests/sim_test", only, env={"GRADWIRE_LONG_TESTS": 1}, timeout=600
    )
    print(output)
    assert "PASSED  ] 1 test" in output


@pytest.mark.parametrize("role", ["scheduler", "server", "worker"])
def test_too_low_a_descriptor_limit_is_refused_with_the_fix(programs, role):
    job = {"ROLE": role, "SCHEDULER": "127.0.0.1:1", "WORKERS": 500, "SERVERS": 60}
    env = {f"GRADWIRE_{name}": value for name, value in job.items()}
    error = programs.fails("prlimit", "--nofile=200", SCENARIO, "meet", env=env)
    assert re.search(f"this {role} needs at least .* may open 200; run `ulimit -n \\d+`", error)
