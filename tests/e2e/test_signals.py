"""However a job is asked to end, its model is saved."""

import os
import resource
import signal

import pytest
from support import MISHAPS, SCENARIO, checkpoints, free_port, wait_for
from training import ENDLESS

SIGNALS = [signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT, signal.SIGUSR2]
RUN = ["gradwire", "run", "--job-dir", "job", "--workers", 2, "--servers", 2]
SAVING = {"GRADWIRE_CHECKPOINT_DIR": "saved", "GRADWIRE_LOG_DIR": "logs"}
NO_CORE = ["prlimit", "--core=0"]  # SIGQUIT would leave one.


def assert_saved(folder):
    assert checkpoints(folder / "saved")[-1]["step"] > 0


def start_roles(programs, command, env=None):
    """Four processes of one program that plays every role."""
    scheduler = f"127.0.0.1:{free_port()}"
    job = SAVING | {"GRADWIRE_SCHEDULER": scheduler, "GRADWIRE_SERVERS": 2} | (env or {})
    roles = ["scheduler", "server", "server", "worker"]
    tasks = [
        programs.start(*NO_CORE, *command, env=job | {"GRADWIRE_ROLE": role}) for role in roles
    ]
    programs.wait_until_training(scheduler)
    return tasks


@pytest.mark.parametrize("send", [os.kill, os.killpg])
@pytest.mark.parametrize("number", SIGNALS)
def test_under_run(programs, tmp_path, number, send):
    process = programs.start(*NO_CORE, *RUN, "--checkpoint-dir", "saved", "--", *ENDLESS)
    programs.wait_until_training("job")
    send(process.pid, number)
    assert process.wait() == 128 + number
    assert_saved(tmp_path)
    assert programs.root_cause("job") == ("scheduler", "signal")


@pytest.mark.parametrize("node", ["scheduler", "server/1"])
def test_a_stopped_node_is_resumed_for_the_save(programs, tmp_path, node):
    process = programs.start(*RUN, "--checkpoint-dir", "saved", "--", *ENDLESS)
    os.kill(programs.wait_until_training("job")[node]["pid"], signal.SIGSTOP)
    process.send_signal(signal.SIGTERM)
    assert process.wait() == 128 + signal.SIGTERM
    assert_saved(tmp_path)


def test_a_save_past_the_limit_on_file_size_fails_and_kills_no_server(programs, tmp_path):
    process = programs.start(*RUN, "--checkpoint-dir", "saved", "--", *ENDLESS)
    server = programs.wait_until_training("job")["server/1"]["pid"]
    resource.prlimit(server, resource.RLIMIT_FSIZE, (16, 16))
    process.send_signal(signal.SIGTERM)
    assert process.wait() == 128 + signal.SIGTERM
    assert "File too large" in (tmp_path / "job/logs/scheduler.log").read_text()


@pytest.mark.parametrize("number", SIGNALS)
def test_a_program_that_plays_every_role(programs, tmp_path, number):
    tasks = start_roles(programs, ENDLESS)
    for task in reversed(tasks):
        task.send_signal(number)
    assert tasks[-1].wait() == -number
    for task in tasks[:-1]:
        task.wait()
    assert_saved(tmp_path)


def test_a_whole_job_in_one_process(programs, tmp_path):
    process = programs.start(*ENDLESS, env=SAVING | {"GRADWIRE_VERBOSITY": 1})
    programs.await_line("logs/worker-0.log", "event=step node=worker/0 step=3")
    process.send_signal(signal.SIGTERM)
    assert process.wait() == -signal.SIGTERM
    assert_saved(tmp_path)


def test_a_handler_that_exits_runs_after_the_save(programs, tmp_path):
    tasks = start_roles(programs, [SCENARIO, "handler-exits"])
    for task in tasks:
        task.send_signal(signal.SIGTERM)
    assert tasks[-1].wait() == 42
    assert {task.wait() for task in tasks} <= {1, 42}
    assert_saved(tmp_path)


def test_a_handler_may_end_the_job_in_its_own_way(programs, tmp_path):
    tasks = start_roles(programs, [SCENARIO, "handler-sets-flag"])
    for task in tasks:
        task.send_signal(signal.SIGTERM)
    assert [task.succeeds() for task in tasks] == ["", "", "", "saving by itself\n"]
    assert checkpoints(tmp_path / "own")
    assert programs.why("logs")["healthy"]


def test_a_signal_that_is_ignored_stays_so(programs):
    process = programs.start("nohup", *ENDLESS, env=SAVING)
    programs.await_line("logs/worker-0.log", "event=started")
    process.send_signal(signal.SIGHUP)
    process.send_signal(signal.SIGTERM)
    assert process.wait() == -signal.SIGTERM


def test_a_second_interrupt_gives_up_a_save_that_hangs(programs, tmp_path):
    (tmp_path / "hung-checkpoints").touch()
    process = programs.start(*RUN, "--checkpoint-dir", "saved", "--", *ENDLESS, env=MISHAPS)
    programs.wait_until_training("job")
    os.killpg(process.pid, signal.SIGINT)
    programs.await_line("job/logs/server-0.log", "event=disk_slow")
    assert process.returncode is None
    os.killpg(process.pid, signal.SIGINT)
    assert process.wait() == 128 + signal.SIGINT
    assert not checkpoints(tmp_path / "saved")


@pytest.mark.parametrize("send", [os.kill, os.killpg])
def test_a_task_passes_a_signal_on_once(programs, send):
    script = (
        "trap 'echo usr1' USR1; trap 'exit 0' TERM; echo ready; while :; do sleep 1 & wait; done"
    )
    job = {"GRADWIRE_ROLE": "worker", "GRADWIRE_SCHEDULER": f"127.0.0.1:{free_port()}"}
    task = programs.start("gradwire", "exec", "--", "bash", "-c", script, env=job)
    wait_for(lambda: task.stdout, "the script")
    send(task.pid, signal.SIGUSR1)
    wait_for(lambda: "usr1" in task.stdout, "the signal")
    task.send_signal(signal.SIGTERM)
    assert task.succeeds() == "ready\nusr1\n"
