"""The troubles of real hosts: their disks, memory, name servers, proxies and terminals."""

import os
import resource
import shlex
import signal
import socket
from pathlib import Path

import pytest
from support import MISHAPS, SCENARIO, TIMEOUT, checkpoints, free_port, wait_for
from training import ENDLESS, GENERATED

TRAINER = ["gradwire-train", *GENERATED]


def run(*flags):
    return ["gradwire", "run", "--job-dir", "job", *flags, "--"]


@pytest.mark.parametrize("launcher", [[], run()], ids=["alone", "run"])
def test_an_unusable_checkpoint_dir_is_refused_at_the_start(programs, tmp_path, launcher):
    (tmp_path / "file").touch()
    errors = programs.fails(*launcher, *ENDLESS, env={"GRADWIRE_CHECKPOINT_DIR": "file/saved"})
    assert "checkpoint_dir is unusable" in errors


def test_a_checkpoint_dir_that_is_not_shared_is_refused_too(programs, tmp_path, private_mounts):
    (tmp_path / "saved").mkdir()
    job = {"GRADWIRE_SCHEDULER": f"127.0.0.1:{free_port()}", "GRADWIRE_CHECKPOINT_DIR": "saved"}
    job |= {"GRADWIRE_HEARTBEAT_TIMEOUT": "1s", "GRADWIRE_INSECURE": 1}
    scheduler = programs.start("gradwire", "scheduler", env=job)
    programs.start(*private_mounts, "mount -t tmpfs none saved; gradwire server", env=job)
    assert "checkpoint_dir is not shared" in scheduler.fails()


def test_a_failed_save_frees_its_space(programs, tmp_path, private_mounts):
    (tmp_path / "disk").mkdir()
    job = shlex.join(map(str, [*run("--servers", 2), SCENARIO, "save"]))
    script = f"mount -t tmpfs -o size=256k none disk; {job}; find disk -type f -size +1k"
    process = programs.start(*private_mounts, script)
    assert process.succeeds() == ""
    assert "No space left" in process.stderr


def test_a_save_under_a_parent_that_cannot_be_listed(programs, tmp_path):
    (tmp_path / "homes/own").mkdir(parents=True)
    (tmp_path / "homes").chmod(0o311)
    # Without these, root is bound by permissions as anybody is.
    bound = (
        ["setpriv", "--bounding-set=-dac_override,-dac_read_search"] if os.geteuid() == 0 else []
    )
    programs.succeeds(*bound, *TRAINER, "--save", "homes/own")
    (tmp_path / "homes").chmod(0o755)
    assert checkpoints(tmp_path / "homes/own")


@pytest.mark.parametrize("mishap", ["stale-folder", "stale-files"])
def test_a_save_waits_out_a_cached_not_found(programs, tmp_path, mishap):
    (tmp_path / mishap).touch()
    process = programs.start(*run(), SCENARIO, "save", env=MISHAPS)
    wait_for((tmp_path / "told-not-found").exists, "the mishap")
    (tmp_path / mishap).unlink()
    process.succeeds()
    assert checkpoints(tmp_path / "disk")


def test_a_servers_disk_that_hangs(programs, tmp_path):
    (tmp_path / "hung-checkpoints").touch()
    process = programs.start(*run("--workers", 2), SCENARIO, "save", env=MISHAPS)
    programs.await_line("job/logs/server-0.log", "event=disk_slow")
    programs.await_line("job/logs/worker-0.log", "event=wait")
    assert programs.root_cause("job") == ("server/0", "disk_slow")
    (tmp_path / "hung-checkpoints").unlink()
    process.succeeds()
    assert programs.root_cause("job") is None


def test_the_schedulers_disk_that_hangs(programs, tmp_path):
    flags = ["--heartbeat-timeout", "2s", "--workers", 2]
    process = programs.start(*run(*flags), SCENARIO, "train", env=MISHAPS)
    programs.wait_until_training("job")
    (tmp_path / "hung-state").touch()
    (tmp_path / "stop").touch()
    programs.await_line("job/logs/scheduler.log", "event=disk_slow")
    programs.await_line("job/logs/server-0.log", "event=scheduler_lost")
    assert programs.root_cause("job") == ("scheduler", "disk_slow")
    (tmp_path / "hung-state").unlink()
    process.succeeds()


def leave_room(pid, limit, mib):
    """Limits a process to so much more than it has."""
    field = {resource.RLIMIT_AS: 0, resource.RLIMIT_DATA: 5}[limit]
    used = int(Path(f"/proc/{pid}/statm").read_text().split()[field]) * resource.getpagesize()
    resource.prlimit(pid, limit, (used + (mib << 20),) * 2)


def test_a_server_without_memory_refuses_the_write_and_saves_the_rest(programs, tmp_path):
    process = programs.start(
        *run("--servers", 2, "--checkpoint-dir", "saved"), SCENARIO, "fill-memory"
    )
    leave_room(programs.wait_until_ready("job")["server/1"]["pid"], resource.RLIMIT_AS, 256)
    (tmp_path / "go").touch()
    assert "out of memory" in process.fails()
    assert process.stdout == "applied 0\n"
    assert checkpoints(tmp_path / "saved")
    assert programs.root_cause("job") == ("server/1", "out_of_memory")


def test_the_last_save_needs_no_new_thread(programs, tmp_path):
    flags = "--workers", 2, "--checkpoint-dir", "saved"
    process = programs.start(*run(*flags), SCENARIO, "train", env=MISHAPS)
    nodes = programs.wait_until_training("job")
    for name in ("scheduler", "server/0"):
        (tmp_path / f"no-threads-{nodes[name]['pid']}").touch()
    os.kill(nodes["server/0"]["pid"], signal.SIGTERM)
    assert "terminate called" not in process.fails()
    assert checkpoints(tmp_path / "saved")


def test_a_server_without_memory_for_another_table_saves_those_it_has(programs, tmp_path):
    flags = "--partitions", 512, "--lanes", 1, "--checkpoint-dir", "saved"
    process = programs.start(*run(*flags), SCENARIO, "open-tables")
    leave_room(programs.wait_until_ready("job")["server/0"]["pid"], resource.RLIMIT_DATA, 320)
    (tmp_path / "go").touch()
    assert "kept for requests and a last save" in process.fails()
    assert checkpoints(tmp_path / "saved")


@pytest.mark.parametrize(
    ("flag", "mishap"),
    [
        ("--save", "no-memory-for-partitions"),
        ("--save", "no-memory-for-manifests"),
        ("--restore", "no-memory-for-partitions"),
        ("--restore", "no-memory-for-manifests"),
    ],
)
def test_a_checkpoint_without_memory_fails_and_kills_nobody(programs, tmp_path, flag, mishap):
    programs.succeeds(*TRAINER, "--save", "saved")
    before = checkpoints(tmp_path / "saved")
    (tmp_path / mishap).touch()
    errors = programs.fails(*run(), *TRAINER, flag, "saved", env=MISHAPS)
    assert "there is not enough memory to" in errors
    assert "event=node_died" not in errors
    assert checkpoints(tmp_path / "saved") == before


@pytest.mark.parametrize("stream", ["closed", "no reader", "full"])
def test_standard_error_neither_kills_nor_blocks(programs, tmp_path, stream):
    os.mkfifo(tmp_path / "pipe")
    redirect = {
        "closed": "exec 2>&-",
        "no reader": "exec 3<>pipe 2>pipe 3<&-",
        "full": "exec 2<>pipe; head -c 65536 /dev/zero >&2",
    }[stream]
    job = [*run("--workers", 2, "--servers", 3, "--replicas", 2), SCENARIO, "train"]
    process = programs.start("bash", "-c", f'{redirect}; exec "$@"', "bash", *job)
    os.kill(programs.wait_until_training("job")["server/1"]["pid"], signal.SIGKILL)
    programs.await_line("job/logs/scheduler.log", "event=scaling_done")
    (tmp_path / "stop").touch()
    process.succeeds()
    programs.succeeds("bash", "-c", f'{redirect}; exec "$@"', "bash", *TRAINER)


def test_glogs_variables_leave_the_log_files_alone(programs, tmp_path):
    programs.succeeds(*run(), *TRAINER, env={"GLOG_minloglevel": 3})
    assert "event=node_start" in (tmp_path / "job/logs/scheduler.log").read_text()


def test_a_slow_start_prints_nothing(programs, tmp_path):
    script = 'while [ ! -e go ]; do sleep 0.02; done; exec "$@"'
    process = programs.start(*run(), "sh", "-c", script, "sh", SCENARIO, "healthy")
    for node in ("scheduler", "server-0"):
        programs.await_line(f"job/logs/{node}.log", "what=start")
    (tmp_path / "go").touch()
    process.succeeds()
    assert process.stderr == ""


def test_a_failover_while_the_name_server_hangs(programs, tmp_path):
    flags = ["--workers", 2, "--servers", 2, "--replicas", 2, "--advertise-host", "localhost"]
    process = programs.start(*run(*flags), SCENARIO, "train", env=MISHAPS)
    nodes = programs.wait_until_training("job")
    (tmp_path / "hung-names").touch()
    os.kill(nodes["server/1"]["pid"], signal.SIGKILL)
    programs.await_line("job/logs/scheduler.log", "its process is gone")
    (tmp_path / "stop").touch()
    process.succeeds()


def test_a_proxy_with_no_back_end_is_tried_again(programs):
    port = free_port()
    job = {"GRADWIRE_SCHEDULER": f"127.0.0.1:{port}", "GRADWIRE_SERVERS": 0}
    with socket.create_server(("127.0.0.1", port)) as proxy:
        proxy.settimeout(TIMEOUT)
        worker = programs.start(SCENARIO, "meet", env=job)
        for _ in range(20):
            proxy.accept()[0].close()
    programs.succeeds("gradwire", "scheduler", env=job)
    worker.succeeds()
    assert "secret" not in worker.stderr
