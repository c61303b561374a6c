"""What a running job offers: verbosity, dumps, status and HTTP, and the reports on its events."""

import json
import os
import re
import shutil
import signal
import subprocess

import pytest
from support import SCENARIO, TIMEOUT, free_port, get, wait_for

NODES = ["scheduler", "server/0", "server/1", "worker/0", "worker/1"]


def run(programs, scenario, *flags, env=None):
    size = ["--workers", 2, "--servers", 2, "--partitions", 4]
    return programs.start(
        "gradwire", "run", "--job-dir", "job", *size, *flags, "--", SCENARIO, scenario, env=env
    )


def log(programs, *words):
    return programs.succeeds("gradwire", "log", *words)


def writers(programs, event, text=""):
    lines = log(programs, "merge", "job", "--event", event).splitlines()
    return sorted({re.search(r"node=(\S+)", line)[1] for line in lines if text in line})


def stop(programs, job):
    (programs.folder / "stop").touch()
    job.succeeds()


def test_verbosity_changes_on_a_running_job(programs):
    job = run(programs, "train", "--replicas", 2)
    programs.wait_until_ready("job")
    follower = programs.start("gradwire", "log", "merge", "job", "--follow", "--event", "step")
    assert writers(programs, "send") == []

    log(programs, "level", 1, "job")
    wait_for(lambda: follower.stdout.count("node=worker/1") > 20, "steps")
    log(programs, "level", 0, "--job-dir", "job")
    wait_for(lambda: writers(programs, "level", "verbosity=0") == NODES, "quiet")
    stop(programs, job)

    stats = json.loads(log(programs, "stats", "job", "--json"))
    assert stats["stragglers"][0]["node"] == "worker/1"
    assert {"pull weights", "push weights", "append"} <= {row["call"] for row in stats["latency"]}
    assert ("server/0", "server/1") in {(row["from"], row["to"]) for row in stats["traffic"]}
    assert [row["rows"] for row in stats["servers"]] == [64, 64]


def test_a_request_keeps_its_id_across_nodes_and_replicas(programs):
    run(programs, "healthy", "--replicas", 2, env={"GLOG_v": 1}).succeeds()
    calls = log(programs, "merge", "job", "--event", "table_call", "--node", "worker/0")
    request = re.search(r"request=(\d+) op=push", calls)[1]
    rows = [line.split() for line in log(programs, "request", request, "job").splitlines()[2:]]
    assert rows[0][2:4] == ["worker/0", "send"]
    assert rows[-1][2:4] == ["worker/0", "table_call"]
    received = {(row[2], row[5]) for row in rows if row[3] == "receive"}
    assert received == {(f"server/{n}", f"method={m}") for n in (0, 1) for m in ("table", "append")}

    events = json.loads(log(programs, "trace", "job"))["traceEvents"]
    tracks = {e["pid"]: e["args"]["name"] for e in events if e["name"] == "process_name"}
    assert sorted(tracks.values()) == NODES
    slices = {(e["pid"], e["ts"]) for e in events if e["ph"] == "X"}
    arrows = {}
    for event in (e for e in events if e["ph"] in "stf"):
        assert (event["pid"], event["ts"]) in slices
        arrows.setdefault(event["id"], []).append(event["ph"])
    assert len(arrows) > 100
    assert {"".join(sorted(phases)) for phases in arrows.values()} == {"fstt"}


def test_every_node_samples_the_same_requests_and_files_rotate(programs):
    flags = ["--verbosity", 1, "--log-sample", 4]
    run(programs, "healthy", *flags).succeeds()

    def requests(event):
        return set(re.findall(r"request=(\d+)", log(programs, "merge", "job", "--event", event)))

    assert requests("send") == requests("receive")
    assert 0 < len(requests("send")) < 60  # Of 122.

    run(programs, "healthy", "--verbosity", 1, "--log-max-bytes", "4KiB").succeeds()
    files = sorted((programs.folder / "job/logs").glob("worker-0.log*"))
    assert [file.suffix for file in files] == [".log", ".1", ".2", ".3", ".4"]
    assert all(f.stat().st_size <= 4096 and "event=clock" in f.read_text() for f in files)
    assert json.loads(log(programs, "why", "job", "--json"))["healthy"]


def test_rings_are_dumped_on_request_and_on_sigusr1(programs):
    job = run(programs, "train")
    nodes = programs.wait_until_ready("job")
    wait_for(lambda: "training" in job.stdout, "training")
    os.kill(nodes["server/1"]["pid"], signal.SIGUSR1)
    wait_for(lambda: writers(programs, "dump", "reason=signal") == ["server/1"], "the signal")
    log(programs, "dump", "job")
    wait_for(lambda: writers(programs, "dump", "reason=request") == NODES, "the dumps")
    stop(programs, job)

    recent = log(programs, "merge", "job", "--event", "recent", "--node", "worker/0")
    request = re.findall(r"hop=done request=([1-9]\d*)", recent)[-10]
    path = log(programs, "request", request, "job")
    assert re.search(r"worker/0 +send .*\n(.*\n)*.*worker/0 +done", path)


def test_status_shows_steps_rows_memory_and_rates(programs):
    job = run(programs, "train")
    programs.wait_until_ready("job")

    def counters():
        return {node["name"]: node["counters"] for node in programs.status("job")["nodes"]}

    wait_for(lambda: (c := counters())["worker/1"]["step"] and c["server/0"]["rows"], "counters")
    assert all(node["resident_bytes"] > 1 << 20 for node in counters().values())
    watch = programs.start("gradwire", "status", "--job-dir", "job", "--watch")
    wait_for(
        lambda: re.search(r"REQUESTS/S(.*\n)+worker/1( +\S+){5} +[1-9]", watch.stdout), "rates"
    )
    stop(programs, job)


@pytest.fixture
def http_ports(programs):
    """The ports of a scheduler and a server that wait for their worker, and its variables."""
    env = {"GRADWIRE_SCHEDULER": f"127.0.0.1:{free_port()}"}
    ports = free_port(), free_port()
    for role, port in zip(("scheduler", "server"), ports, strict=True):
        programs.start("gradwire", role, "--http-port", port, env=env)
        wait_for(lambda port=port: get(port, "/healthz") == (200, "ok\n"), role)
    return *ports, env


def test_http_follows_the_job(programs, http_ports):
    scheduler, server, env = http_ports
    assert get(server, "/readyz") == (503, "starting\n")
    assert "http_port" in programs.fails("gradwire", "server", "--http-port", server, env=env)

    programs.start(SCENARIO, "train", env=env)
    for port in (scheduler, server):
        wait_for(lambda port=port: get(port, "/readyz") == (200, "ready\n"), "readiness")
    assert json.loads(get(scheduler, "/state")[1])["state"] == "ready"
    names = [node["name"] for node in json.loads(get(scheduler, "/nodes")[1])]
    assert names == ["scheduler", "server/0", "worker/0"]
    wait_for(lambda: 'gradwire_rows{node="server/0"} 64\n' in get(server, "/metrics")[1], "rows")
    assert 'gradwire_node_up{node="worker/0"} 1\n' in get(scheduler, "/metrics")[1]
    assert get(server, "/nodes")[0] == 404
    assert get(scheduler, "/state", "POST")[0] == 405


@pytest.mark.skipif(not shutil.which("promtool"), reason="tools/check --all fetches promtool")
def test_metrics_pass_promtool(http_ports):
    for port in http_ports[:2]:
        metrics = get(port, "/metrics")[1]
        assert "gradwire_sent_bytes_total{" in metrics
        command = ["promtool", "check", "metrics"]
        subprocess.run(command, input=metrics, text=True, check=True, timeout=TIMEOUT)
