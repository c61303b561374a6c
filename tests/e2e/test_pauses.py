"""Jobs that are suspended, that follow a killed one, or that leave a frozen worker behind."""

import json
import os
import signal
import time

import pytest
from support import SCENARIO, free_port, is_running, parent_of, wait_for
from training import GENERATED, command, train

LIMITS = ["--heartbeat-timeout", "2s", "--lost-timeout", "3s"]
# Seconds. It outlasts every time limit that these tests set.
SUSPENSION = 7


def run(programs, *flags, script='exec "$@"'):
    """Two workers that go on until there is a file "stop". `script` runs each as "$@"."""
    job = ["--job-dir", "job", "--workers", 2, "--servers", 2, "--replicas", 2, *LIMITS, *flags]
    words = ["sh", "-c", script, "sh", SCENARIO, "train"]
    return programs.start("gradwire", "run", *job, "--", *words)


def until_file(name):
    return f"until [ -e {name} ]; do sleep 0.05; done"


def scheduler_log(programs):
    log = programs.folder / "job/logs/scheduler.log"
    return log.read_text() if log.exists() else ""


def await_event(programs, text):
    wait_for(lambda: f"event={text}" in scheduler_log(programs), text)


def pids_once_training(programs, process):
    wait_for(lambda: process.stdout.count("training") == 2, "training")
    return {name: node["pid"] for name, node in programs.wait_until_ready("job").items()}


def suspend(process):
    """Stops the command's process group, as Ctrl-Z does. The supervisor is not in it."""
    os.killpg(process.pid, signal.SIGSTOP)
    time.sleep(SUSPENSION)
    os.killpg(process.pid, signal.SIGCONT)


def finish(programs, process):
    (programs.folder / "stop").touch()
    process.succeeds()


@pytest.mark.parametrize("order", [1, -1], ids=["scheduler first", "scheduler last"])
def test_training_outlasts_a_suspension(programs, order):
    process = run(programs, "--table-timeout", "5s")
    nodes = pids_once_training(programs, process)
    pids = [*nodes.values(), parent_of(nodes["scheduler"]), process.pid]
    for pid in pids:
        os.kill(pid, signal.SIGSTOP)
    time.sleep(SUSPENSION)
    for pid in pids[::order]:
        os.kill(pid, signal.SIGCONT)
        time.sleep(0.1)
    finish(programs, process)
    assert "event=node_silent" not in scheduler_log(programs)


def test_a_start_outlasts_a_suspension(programs):
    script = f'[ "$GRADWIRE_RANK" = 0 ] || {until_file("go")}; exec "$@"'
    process = run(programs, "--start-timeout", "6s", script=script)
    wait_for(lambda: scheduler_log(programs).count("event=node_joined") == 3, "three nodes")
    suspend(process)
    (programs.folder / "go").touch()
    finish(programs, process)


def test_the_wait_for_a_restarted_worker_outlasts_a_suspension(programs):
    script = f'[ ! -e killed ] || {until_file("go")}; exec "$@"'
    process = run(programs, "--max-restarts", 1, script=script)
    pids = pids_once_training(programs, process)
    (programs.folder / "killed").touch()
    os.kill(pids["worker/1"], signal.SIGKILL)
    await_event(programs, "node_died")
    suspend(process)
    (programs.folder / "go").touch()
    finish(programs, process)


def test_the_time_to_exit_outlasts_a_suspension(programs):
    script = f"trap '{until_file('go')}; echo tidied; exit' INT; echo ready; {until_file('never')}"
    process = run(programs, script=script)
    wait_for(lambda: process.stdout.count("ready") == 2, "the workers")
    process.send_signal(signal.SIGINT)
    wait_for(lambda: "stopping the job" in process.stderr, "the signal to be taken")
    suspend(process)
    (programs.folder / "go").touch()
    assert process.wait() == 128 + signal.SIGINT
    assert process.stdout.count("tidied") == 2


def kill_a_whole_job(programs):
    """Returns flags that give another job the same name, port and recovery_path."""
    flags = ["--job-dir", "job", "--recovery-path", "state"]
    flags += ["--scheduler", f"127.0.0.1:{free_port()}"]
    endless = [*GENERATED, "--consistency", "async", "--epochs", 10**9]
    process = programs.start(*command(*endless, job=flags))
    wait_for(lambda: programs.wait_until_ready("job")["worker/0"]["counters"]["step"], "a step")
    pids = [node["pid"] for node in programs.wait_until_ready("job").values()]
    supervisor = parent_of(pids[0])
    process.kill()
    wait_for(lambda: not any(map(is_running, [*pids, supervisor])), "the job to be gone")
    assert (programs.folder / "state/scheduler.state").exists()
    return flags


def test_a_new_job_starts_afresh_on_a_killed_jobs_recovery_path(programs):
    job = kill_a_whole_job(programs)
    # The killed job's tables had the same names and another consistency.
    flags = [*GENERATED, "--consistency", "sync"]
    result = json.loads(programs.succeeds(*command(*flags, job=job)))
    assert result["model_digest"] == train(programs, *flags)["model_digest"]
    assert "event=state_discarded" in scheduler_log(programs)
    assert "event=scheduler_recovered" not in scheduler_log(programs)


def test_a_scheduler_that_nobody_calls_names_its_recovery_path(programs):
    flags = kill_a_whole_job(programs)[2:]
    error = programs.fails("gradwire", "scheduler", *flags, "--start-timeout", "1s")
    assert "no node of the job stored in recovery_path" in error


def drop_a_frozen_worker(programs):
    """Returns the command and the pid of worker/1. worker/0 lingers until there is a file "go"."""
    script = f'[ "$GRADWIRE_RANK" = 0 ] || exec "$@"; "$@" && {until_file("go")} && echo lingered'
    process = run(programs, "--on-worker-loss", "drop", script=script)
    pid = pids_once_training(programs, process)["worker/1"]
    os.kill(pid, signal.SIGSTOP)
    await_event(programs, "node_died")
    return process, pid


@pytest.mark.parametrize("wakes", ["never", "before the end", "after the end"])
def test_a_job_ends_well_without_a_dropped_worker(programs, wakes):
    process, pid = drop_a_frozen_worker(programs)

    def wake_if(now):
        if wakes == now:
            os.kill(pid, signal.SIGCONT)
            wait_for(lambda: f"(pid {pid}) exited with status 1" in process.stderr, "its exit")

    wake_if("before the end")
    (programs.folder / "stop").touch()
    await_event(programs, "job_end")
    if wakes != "before the end":
        wait_for(lambda: "is not waited for" in process.stderr, "the scheduler to exit")
    wake_if("after the end")
    (programs.folder / "go").touch()
    assert "lingered" in process.succeeds()
    assert not is_running(pid)
