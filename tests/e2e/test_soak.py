"""Exact totals and flat memory, with real processes that are killed and stopped."""

import os
import re
import signal
from pathlib import Path

import pytest
from support import SOAK, usage_of, wait_for

LONG = pytest.mark.long


def run(programs, work, *flags):
    return programs.start("gradwire", "run", "--job-dir", "job", *flags, "--", SOAK, work)


def figures(output):
    print(output)
    pairs = (re.findall(r"(\w+)=([\d.]+)", line) for line in output.splitlines())
    return [{name: float(value) for name, value in line} for line in pairs]


@pytest.mark.parametrize("kills", [5, pytest.param(200, marks=LONG)])
@pytest.mark.parametrize("transport", ["shm", "direct", "zeromq"])
def test_a_sum_is_exact_through_kills_in_a_row(programs, kills, transport):
    shared, links = transport == "shm", "none" if transport == "zeromq" else "tables"
    flags = ["--workers", 2, "--servers", 3, "--replicas", 2, "--max-restarts", kills]
    job = run(programs, "sum", *flags, f"--share-memory={shared}", "--direct-links", links)
    killed = set()

    def rebuilt():
        nodes = programs.wait_until_ready("job")
        servers = [node["pid"] for name, node in nodes.items() if name.startswith("server/")]
        return len(servers) == 3 and killed.isdisjoint(servers) and servers

    for kill in range(kills):
        victim = wait_for(rebuilt, "three servers with their copies")[kill % 3]
        os.kill(victim, signal.SIGKILL)
        killed.add(victim)
    maps = Path(f"/proc/{wait_for(rebuilt, 'three servers with their copies')[0]}/maps")
    wait_for(lambda: ("gradwire-rings" in maps.read_text()) == shared, "the expected transport")
    (programs.folder / "stop").touch()
    first, second = figures(job.succeeds())
    assert first["total"] == second["total"] > kills


def test_memory_is_flat_while_a_server_is_stopped(programs):
    job = run(programs, "flood", "--workers", 1, "--servers", 1, "--heartbeat-timeout", "1s")
    nodes = programs.wait_until_ready("job")
    log = programs.folder / "job/logs/worker-0.log"
    os.kill(nodes["server/0"]["pid"], signal.SIGSTOP)
    resident = []
    # The worker says so after 3 s and again after 6 s, and retries several times in between.
    for waits in (1, 2):
        wait_for(lambda n=waits: log.read_text().count("for=server/0") >= n, "the worker to wait")
        resident.append(usage_of(nodes["worker/0"]["pid"])["resident_kib"])
    os.kill(nodes["server/0"]["pid"], signal.SIGCONT)
    (programs.folder / "stop").touch()
    print(resident)
    assert figures(job.succeeds())[0]["total"] > 0
    assert resident[1] < resident[0] + 8192
    assert resident[1] < 160 * 1024


@LONG
def test_memory_is_flat_over_ten_million_requests(programs):
    workers = figures(run(programs, "requests", "--workers", 2, "--servers", 0).succeeds())
    assert [node["last_kib"] < node["first_kib"] + 2048 for node in workers] == [True, True]


@LONG
def test_three_gib_go_there_and_back(programs):
    job = run(programs, "three-gib", "--workers", 1, "--servers", 2)
    assert figures(job.succeeds()) == [{"bytes": 3 << 30}]
