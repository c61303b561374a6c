"""`gradwire run` as a supervisor, and the commands that act on its job."""

import json
import os
import shutil
import signal
import stat

import pytest
from support import BIN, is_running, parent_of, usage_of, wait_for
from training import ENDLESS, GENERATED

TRAINER = ["gradwire-train", *GENERATED, "--json"]


def run(*flags, workers=2, servers=2):
    counts = ["--workers", workers, "--servers", servers]
    return ["gradwire", "run", "--job-dir", "job", *counts, *flags, "--"]


def assert_all_end(pids):
    wait_for(lambda: not any(map(is_running, pids)), f"the processes {pids} to end")


def test_workers_get_their_rank_their_words_and_standard_output(programs):
    words = ["[a,b]", "", "--workers", "two words"]
    script = 'echo "$GRADWIRE_RANK of $GRADWIRE_WORKERS:$1:$2:$3:$4"'
    output = programs.succeeds(*run(), "sh", "-c", script, "sh", *words)
    assert sorted(output.splitlines()) == [f"{rank} of 2:{':'.join(words)}" for rank in (0, 1)]


def test_a_job_folder_holds_logs_and_a_private_secret_and_can_be_reused(programs, tmp_path):
    secret = tmp_path / "job/run-state/secret"
    json.loads(programs.succeeds(*run(), *TRAINER))
    assert "has ended" in programs.fails("gradwire", "status", "--job-dir", "job")
    first = secret.read_text()
    assert stat.S_IMODE(secret.stat().st_mode) == 0o600

    json.loads(programs.succeeds(*run(workers=1, servers=1), *TRAINER))
    assert secret.read_text() != first
    assert len(list((tmp_path / "job/logs.1").iterdir())) == 5
    assert len(list((tmp_path / "job/logs").iterdir())) == 3


def test_finds_a_command_beside_itself_and_removes_its_temporary_folder(programs, tmp_path):
    programs.succeeds(BIN / "gradwire", "run", "--", *TRAINER, env={"PATH": "/usr/bin:/bin"})
    assert not list(tmp_path.glob("gradwire-*"))


def test_names_the_first_failure(programs):
    process = programs.start(*run(), "sh", "-c", '[ "$GRADWIRE_RANK" = 0 ] && sleep 600; exit 3')
    assert process.wait() == 3
    assert "the job failed: worker/1 (pid" in process.stderr
    assert 'cannot run "absent"' in programs.fails(*run(), "absent")
    assert "after --" in programs.fails("gradwire", "run")
    assert "after --" in programs.fails("gradwire", "run", "true")


def test_restarts_a_worker_only_so_often(programs):
    process = programs.start(*run("--max-restarts", 2, workers=1), "sh", "-c", "echo ran; exit 1")
    assert "restart 2 of 2" in process.fails()
    assert process.stdout == "ran\n" * 3


@pytest.mark.parametrize("whole_group", [False, True])
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_leaves_no_process_behind(programs, tmp_path, number, whole_group):
    script = 'setsid sleep 600 & echo $! >pid.tmp; mv pid.tmp pid; exec "$@"'
    process = programs.start(*run(workers=1), "sh", "-c", script, "sh", *ENDLESS)
    pids = [node["pid"] for node in programs.wait_until_ready("job").values()]
    pids.append(int((tmp_path / "pid").read_text()))
    assert all(map(is_running, pids))

    (os.killpg if whole_group else os.kill)(process.pid, number)
    assert process.wait() in (-number, 128 + number)
    assert_all_end(pids)


@pytest.mark.parametrize("victim", ["scheduler", "server/1", "worker/1"])
def test_killing_any_process_ends_the_job_and_names_it(programs, victim):
    process = programs.start(*run(), *ENDLESS)
    nodes = programs.wait_until_ready("job")
    os.kill(nodes[victim]["pid"], signal.SIGKILL)
    verdict = process.fails().partition("the job failed: ")[2].splitlines()[0]
    assert victim in verdict
    assert not any(is_running(node["pid"]) for node in nodes.values())


def test_a_topology_puts_several_nodes_in_a_process(programs, tmp_path):
    topology = {"workers_per_group": 4, "workers_per_process": 2, "servers_per_group": 2}
    (tmp_path / "t.json").write_text(json.dumps({**topology, "separate_servers": False}))
    command = ["gradwire", "run", "--job-dir", "job", "--config", "t.json", "--"]
    json.loads(programs.succeeds(*command, *TRAINER))
    json.loads(programs.succeeds(*run("--servers-per-process", 2), *TRAINER))

    programs.start(*command, *ENDLESS)
    pids = {name: node["pid"] for name, node in programs.wait_until_ready("job").items()}
    assert pids["worker/0"] == pids["worker/1"] == pids["server/0"]
    assert pids["worker/2"] == pids["worker/3"] == pids["server/1"] != pids["server/0"]


def test_status_drain_and_scale(programs):
    process = programs.start(*run(workers=1), *ENDLESS)
    nodes = programs.wait_until_ready("job")
    assert set(nodes) == {"scheduler", "server/0", "server/1", "worker/0"}
    job = ["--job-dir", "job"]
    assert "worker/0" in programs.succeeds("gradwire", "status", *job)
    assert "a job is running" in programs.fails(*run(), "true")

    assert "server/2" in programs.succeeds("gradwire", "scale", *job, "--servers", 3)
    programs.succeeds("gradwire", "drain", "server/0", *job)
    assert_all_end([nodes["server/0"]["pid"]])
    assert programs.succeeds("gradwire", "scale", *job, "--servers", 1) == "servers: server/1\n"
    assert "server/1" in programs.fails("gradwire", "drain", "server/1", *job)
    assert process.returncode is None


def test_a_drain_that_costs_a_copy_is_warned_of(programs):
    process = programs.start(*run("--replicas", 2, workers=1), *ENDLESS)
    programs.wait_until_ready("job")
    for servers in (3, 2, 1):
        programs.succeeds("gradwire", "scale", "--job-dir", "job", "--servers", servers)
    wait_for(lambda: "peer=server/1 copies=1 replicas=2" in process.stderr, "the warning")
    assert process.stderr.count("too_few_servers") == 1


def test_scale_names_a_server_that_dies_before_the_partitions_have_moved(programs):
    programs.start(*run("--replicas", 2, "--heartbeat-timeout", "1h", workers=1), *ENDLESS)
    frozen = programs.wait_until_ready("job")["server/0"]["pid"]
    os.kill(frozen, signal.SIGSTOP)  # Its partitions cannot move.
    scale = programs.start("gradwire", "scale", "--job-dir", "job", "--servers", 3)
    wait_for(lambda: programs.status("job")["state"] == "scaling", "the new server")
    nodes = {node["name"]: node for node in programs.status("job")["nodes"]}
    os.kill(nodes["server/2"]["pid"], signal.SIGKILL)
    assert "server/2 is gone (dead)" in scale.fails()
    os.kill(frozen, signal.SIGCONT)


def test_servers_that_have_left_cost_the_supervisor_no_descriptors(programs):
    programs.start(*run(workers=1), *ENDLESS)
    supervisor = parent_of(programs.wait_until_ready("job")["scheduler"]["pid"])
    before = usage_of(supervisor)["descriptors"]
    for servers in (6, 1):
        programs.succeeds("gradwire", "scale", "--job-dir", "job", "--servers", servers)
    wait_for(lambda: usage_of(supervisor)["descriptors"] < before, "the descriptors to be closed")


def test_a_job_outlives_the_replacement_and_removal_of_its_program(programs):
    program = shutil.copy(BIN / "gradwire", programs.folder)
    process = programs.start(program, *run("--replicas", 2, "--max-restarts", 2)[1:], *ENDLESS)

    def server(other_than=None):
        pid = programs.wait_until_ready("job").get("server/1", {}).get("pid")
        return pid != other_than and pid

    first = server()
    os.remove(program)
    shutil.copy(BIN / "gradwire", program)
    os.kill(first, signal.SIGKILL)
    second = wait_for(lambda: server(other_than=first), "the restart")

    os.remove(program)
    os.kill(second, signal.SIGKILL)
    wait_for(lambda: "server/1: cannot run" in process.stderr, "the restart to fail")
    process.send_signal(signal.SIGTERM)
    assert process.wait() == 128 + signal.SIGTERM
    assert "the job failed" not in process.stderr
