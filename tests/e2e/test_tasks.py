"""What `gradwire exec` lets its launcher see, and when."""

import os
import signal

import pytest
from support import MISHAPS, SCENARIO, checkpoints, free_port, is_running, wait_for
from training import ENDLESS


class Launch:
    """Four tasks, as a launcher starts them."""

    def __init__(self, programs, flags, command, scheduler=None, name="one"):
        self.scheduler = scheduler or f"127.0.0.1:{free_port()}"
        job = MISHAPS | {"GRADWIRE_SCHEDULER": self.scheduler, "PMI_SIZE": 4, "PMI_JOBID": name}
        task = ["gradwire", "exec", "--log-dir", f"logs-{name}", *flags, "--", *command]
        self.tasks = [programs.start(*task, env=job | {"PMI_RANK": rank}) for rank in range(4)]

    def statuses(self):
        return [task.wait() for task in self.tasks]


@pytest.mark.parametrize("flags", [["--servers", 2], ["--colocate"]])
def test_no_task_ends_while_a_failed_job_is_saved(programs, tmp_path, flags):
    hung = tmp_path / "hung-checkpoints"
    hung.touch()
    launch = Launch(programs, [*flags, "--checkpoint-dir", "saved"], ENDLESS)
    nodes = programs.wait_until_training(launch.scheduler)
    os.kill(nodes["worker/0"]["pid"], signal.SIGKILL)
    wait_for(lambda: not is_running(nodes["worker/1"]["pid"]), "the other worker to fail")
    # Past any time that a task gives its processes to end.
    programs.await_line("logs-one/server-0.log", "event=disk_slow")
    wait_for(
        lambda: (tmp_path / "logs-one/server-0.log").read_text().count("disk_slow") > 2, "10 s"
    )
    assert [task.returncode for task in launch.tasks] == [None] * 4

    hung.unlink()
    assert 0 not in launch.statuses()
    assert checkpoints(tmp_path / "saved")
    assert programs.root_cause("logs-one") == ("worker/0", "node_died")


@pytest.mark.parametrize("flags", [["--servers", 2], ["--colocate"]])
def test_a_save_outlives_a_launcher_that_kills_right_after_asking(programs, tmp_path, flags):
    hung = tmp_path / "hung-checkpoints"
    hung.touch()
    launch = Launch(programs, [*flags, "--checkpoint-dir", "saved"], ENDLESS)
    nodes = programs.wait_until_training(launch.scheduler)
    for task in launch.tasks:
        os.killpg(task.pid, signal.SIGTERM)
    savers = [node["pid"] for name, node in nodes.items() if not name.startswith("worker")]
    wait_for(lambda: all(os.getpgid(pid) == pid for pid in savers), "the signal to arrive")
    for task in launch.tasks:
        task.kill()
    wait_for(lambda: "stays until the model is saved" in launch.tasks[0].stderr, "the notice")

    hung.unlink()
    wait_for(lambda: not any(is_running(node["pid"]) for node in nodes.values()), "all to end")
    assert checkpoints(tmp_path / "saved")
    assert programs.root_cause("logs-one") == ("scheduler", "signal")


@pytest.mark.parametrize(
    ("flags", "victim"),
    [
        (["--servers", 2, "--replicas", 2], "server/0"),
        (["--servers", 2, "--replicas", 2], "server/1"),
        (["--colocate", "--replicas", 2], "server/2"),
        (["--servers", 2, "--on-worker-loss", "drop"], "worker/0"),
        (["--colocate", "--on-worker-loss", "drop"], "worker/0"),
    ],
)
def test_a_death_that_the_job_survives_fails_no_task(programs, tmp_path, flags, victim):
    launch = Launch(programs, flags, [SCENARIO, "train"])
    os.kill(programs.wait_until_training(launch.scheduler)[victim]["pid"], signal.SIGKILL)
    programs.await_line("logs-one/scheduler.log", "event=node_died")
    (tmp_path / "stop").touch()
    assert launch.statuses() == [0] * 4
    assert f"ended well without {victim}" in "".join(task.stderr for task in launch.tasks)


@pytest.mark.parametrize(
    ("flags", "victim"),
    [(["--replicas", 2], "server/1"), (["--on-worker-loss", "drop"], "worker/1")],
)
def test_a_task_ends_though_its_process_stays_frozen(programs, tmp_path, flags, victim):
    limits = ["--heartbeat-timeout", "3s", "--lost-timeout", "4s"]
    launch = Launch(programs, ["--servers", 2, *limits, *flags], [SCENARIO, "train"])
    os.kill(programs.wait_until_training(launch.scheduler)[victim]["pid"], signal.SIGSTOP)
    programs.await_line("logs-one/scheduler.log", "event=node_died")
    (tmp_path / "stop").touch()
    assert launch.statuses() == [0] * 4


def test_a_signal_to_one_task_that_the_job_survives_fails_no_task(programs, tmp_path):
    launch = Launch(programs, ["--on-worker-loss", "drop"], [SCENARIO, "train"])
    programs.wait_until_training(launch.scheduler)
    launch.tasks[3].send_signal(signal.SIGTERM)
    programs.await_line("logs-one/scheduler.log", "event=node_died")
    (tmp_path / "stop").touch()
    assert launch.statuses() == [0] * 4


def test_a_worker_that_the_job_waits_for_ends_its_task(programs):
    launch = Launch(programs, ["--on-worker-loss", "wait"], ENDLESS)
    os.kill(programs.wait_until_training(launch.scheduler)["worker/2"]["pid"], signal.SIGKILL)
    assert launch.tasks[3].wait() == 128 + signal.SIGKILL
    assert [task.returncode for task in launch.tasks[:3]] == [None] * 3


def test_a_command_that_fails_before_the_start_ends_it(programs, tmp_path):
    script = (
        'while [ ! -e fail ]; do sleep 0.02; done; [ "$GRADWIRE_RANK" = 1 ] && exit 3; exec "$@"'
    )
    launch = Launch(programs, ["--start-timeout", "1h"], ["sh", "-c", script, "sh", *ENDLESS])
    programs.await_line("logs-one/server-0.log", "event=registered")
    (tmp_path / "fail").touch()
    assert launch.tasks[2].wait() == 3
    assert "worker/1" in launch.tasks[0].fails()


def test_two_launches_on_one_port_do_not_mix(programs, tmp_path):
    first = Launch(programs, [], [SCENARIO, "train"])
    before = programs.wait_until_training(first.scheduler)
    second = Launch(programs, [], [SCENARIO, "train"], first.scheduler, name="two")
    assert 0 not in second.statuses()
    assert "is of another" in second.tasks[1].stderr
    assert programs.wait_until_ready(first.scheduler).keys() == before.keys()
    (tmp_path / "stop").touch()
    assert first.statuses() == [0] * 4


def test_a_task_that_was_refused_does_not_wait_for_the_job(programs):
    launch = Launch(programs, [], ENDLESS)
    programs.wait_until_training(launch.scheduler)
    twin = {
        "GRADWIRE_SCHEDULER": launch.scheduler,
        "PMI_SIZE": 4,
        "PMI_JOBID": "one",
        "PMI_RANK": 1,
    }
    assert "already running" in programs.fails("gradwire", "exec", "--", *ENDLESS, env=twin)
