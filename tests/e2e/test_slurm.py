"""A real Slurm of two nodes, each a network namespace with Debian's own /etc/hosts."""

import os
import re
import shlex
import signal
import time

import pytest
from launchers import MPIRUNS, needs, pid_of
from support import MISHAPS, ROOT, SCENARIO, checkpoints, wait_for
from training import ENDLESS, GENERATED, assert_fits_a9a, files

pytestmark = [
    pytest.mark.long,
    needs(
        *["munged", "slurmctld", "slurmd", "srun", "mpirun.openmpi", "mpirun.mpich"],
        source="Debian's slurmctld, slurmd, slurm-client, openmpi-bin and mpich",
    ),
]

SLURM_CONF = """
ClusterName=test
SlurmctldHost=node1(10.7.0.1)
SlurmUser=root
AuthInfo=socket={folder}/munge.socket,cred_expire=5
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool-%n
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd-%n.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SchedulerParameters=sched_interval=1,batch_sched_delay=0
SlurmdParameters=config_overrides
NodeName=node1 NodeAddr=10.7.0.1 CPUs=2
NodeName=node2 NodeAddr=10.7.0.2 CPUs=2
PartitionName=all Nodes=node[1-2] Default=YES State=UP
"""
LAUNCHERS = {"srun": ["srun", "--kill-on-bad-exit"], **MPIRUNS}
LAUNCHERS["openmpi"] = [*MPIRUNS["openmpi"], "--map-by", "node"]
each_launcher = pytest.mark.parametrize("launcher", LAUNCHERS)


class Slurm:
    def __init__(self, programs, login):
        self.programs = programs
        self.folder = programs.folder
        self._login = login

    def start(self, *command, env=None):
        return self.programs.start(*self._login, *command, env=env)

    def call(self, *command, env=None):
        return self.start(*command, env=env).succeeds().strip()

    def script(self, launcher, flags, command):
        """Saves a batch script in which the job is the second step, and gives its path."""
        task = ["gradwire", "exec", "--servers", 2, "--log-dir", "logs", *flags, "--", *command]
        line = shlex.join(map(str, [*LAUNCHERS[launcher], *task]))
        path = self.folder / "job.sbatch"
        path.write_text(f"#!/bin/bash\n#SBATCH --ntasks=4\nsrun true\nexec {line}\n")
        return path

    def submit(self, *words, env=None):
        secret = {"GRADWIRE_SECRET_FILE": self.folder / "secret"}
        output = ["--output=out", "--error=err", "--open-mode=append"]
        return self.call("sbatch", "--parsable", *output, *words, env=secret | (env or {}))

    def end_of(self, job):
        word = self.call("squeue", "--noheader", "--states=all", "--format=%T", "--jobs", job)
        return word not in ("PENDING", "CONFIGURING", "RUNNING", "COMPLETING") and word

    def await_end(self, job):
        return wait_for(lambda: self.end_of(job), f"the end of job {job}")

    def read(self, name):
        return (self.folder / name).read_text()


@pytest.fixture
def slurm(programs, debian_hosts, tmp_path):
    (tmp_path / "slurm.conf").write_text(SLURM_CONF.format(folder=tmp_path))
    # Nothing here uses control groups, and naming a version keeps slurmd from looking for them.
    (tmp_path / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")
    key = tmp_path / "munge.key"
    key.touch(0o600)
    key.write_bytes(os.urandom(128))
    paths = [f"--{name}-file={tmp_path}/munge.{name}" for name in ("key", "pid", "log", "seed")]
    programs.start("munged", "-F", "-f", f"--socket={tmp_path}/munge.socket", *paths)
    wait_for((tmp_path / "munge.socket").exists, "munged")
    programs.succeeds("gradwire", "secret", "secret")

    conf = ["env", f"SLURM_CONF={tmp_path}/slurm.conf"]
    cluster = Slurm(programs, [*debian_hosts["node1"], *conf])
    daemons = [cluster.start("slurmctld", "-D")]
    for host, prefix in debian_hosts.items():
        (tmp_path / f"spool-{host}").mkdir()
        daemons.append(programs.start(*prefix, *conf, "slurmd", "-D", "-N", host))

    def idle():
        assert all(daemon.returncode is None for daemon in daemons), [d.stderr for d in daemons]
        sinfo = cluster.start("sinfo", "--noheader", "--format=%T %D")
        return sinfo.wait() == 0 and sinfo.stdout == "idle 2\n"

    wait_for(idle, "Slurm's nodes")
    yield cluster
    cluster.call("scancel", "--signal=KILL", "--full", "--user=root")
    wait_for(idle, "Slurm's jobs to end")


@each_launcher
def test_trains(slurm, a9a, launcher):
    job = slurm.submit(slurm.script(launcher, [], ["gradwire-train", "--json", *files(a9a)]))
    assert slurm.await_end(job) == "COMPLETED", slurm.read("err")
    assert_fits_a9a(slurm.read("out"))
    assert "host=node2" in slurm.read("logs/scheduler.log")


@each_launcher
def test_a_killed_server_with_two_copies(slurm, programs, tmp_path, launcher):
    job = slurm.submit(slurm.script(launcher, ["--replicas", 2], [SCENARIO, "train"]))
    programs.await_line("out", "training 1")
    os.kill(pid_of(tmp_path / "logs/server-1.log"), signal.SIGKILL)
    programs.await_line("logs/scheduler.log", "event=node_died")
    # Longer than a launcher takes to kill the rest: the scheduler writes this every 30 s.
    wait_for(lambda: slurm.read("logs/scheduler.log").count("event=alive") > 1, "half a minute")
    (tmp_path / "stop").touch()
    assert slurm.await_end(job) == "COMPLETED", slurm.read("err")


def save_for_ten_seconds(slurm, job):
    slurm.programs.await_line("logs/scheduler.log", "event=job_failed")
    began = time.monotonic()
    wait_for(lambda: time.monotonic() > began + 10, "the disk's slowness to pass")
    # This Slurm loses track of what outlives a job. One with control groups would kill it.
    assert not slurm.end_of(job), slurm.read("err")
    (slurm.folder / "hung-checkpoints").unlink()


def start_saving_job(slurm, launcher, env=None):
    (slurm.folder / "hung-checkpoints").touch()
    flags = ["--checkpoint-dir", "saved"]
    script = slurm.script(launcher, flags, [SCENARIO, "train"])
    job = slurm.submit(script, env=MISHAPS | (env or {}))
    slurm.programs.await_line("out", "training 1")
    return job


@each_launcher
def test_a_killed_worker_and_a_save_that_takes_ten_seconds(slurm, programs, tmp_path, launcher):
    job = start_saving_job(slurm, launcher)
    os.kill(pid_of(tmp_path / "logs/worker-1.log"), signal.SIGKILL)
    save_for_ten_seconds(slurm, job)
    assert slurm.await_end(job) == "FAILED"
    assert checkpoints(tmp_path / "saved"), slurm.read("err")
    assert programs.root_cause("logs") == ("worker/1", "node_died")


@each_launcher
def test_scancel_and_a_save_that_takes_ten_seconds(slurm, programs, tmp_path, launcher):
    if launcher == "openmpi" and ") 4." not in programs.succeeds(MPIRUNS[launcher][0], "-V"):
        pytest.skip("only Open MPI 4 can be told to wait after SIGTERM")
    job = start_saving_job(slurm, launcher, {"OMPI_MCA_odls_base_sigkill_timeout": 14})
    slurm.call("scancel", job)
    save_for_ten_seconds(slurm, job)
    assert slurm.await_end(job) == "CANCELLED"
    assert checkpoints(tmp_path / "saved"), slurm.read("err")
    assert programs.root_cause("logs") == ("scheduler", "signal")


def test_scancel_with_the_signal_that_open_mpi_passes_on(slurm, programs, tmp_path):
    job = start_saving_job(slurm, "openmpi")
    slurm.call("scancel", "--batch", "--signal=USR2", job)
    save_for_ten_seconds(slurm, job)
    assert slurm.await_end(job) == "FAILED"
    assert checkpoints(tmp_path / "saved"), slurm.read("err")
    assert programs.root_cause("logs") == ("scheduler", "signal")


def assert_resumes(slurm, job, logs):
    """Requeues a job that trains for ever. It must go on from the save that its stop caused."""
    slurm.programs.await_line(f"{logs}/scheduler.log", "event=checkpoint")
    slurm.call("scontrol", "requeue", job)
    slurm.programs.await_line(f"{logs}/worker-0.log", "event=restored")
    last_save = re.search(
        r"event=job_failed.*?event=checkpoint \S+ (folder=\S+).*event=scheduler_start",
        slurm.read(f"{logs}/scheduler.log"),
        re.DOTALL,
    )
    assert last_save, slurm.read("err")
    assert f"event=restored node=worker/0 {last_save[1]} " in slurm.read(f"{logs}/worker-0.log")


OFTEN = {"GRADWIRE_CHECKPOINT_INTERVAL": "2s"}


@each_launcher
def test_a_requeued_job_resumes(slurm, launcher):
    script = slurm.script(launcher, ["--checkpoint-dir", "saved"], ENDLESS)
    assert_resumes(slurm, slurm.submit(script, env=OFTEN), "logs")


def test_the_example_trains(slurm, a9a):
    job = slurm.submit(ROOT / "examples/slurm/train.sbatch", *files(a9a))
    assert slurm.await_end(job) == "COMPLETED", slurm.read("err")
    assert_fits_a9a(slurm.read("out"))


def test_the_example_resumes(slurm):
    job = slurm.submit(
        ROOT / "examples/slurm/train.sbatch", *GENERATED, "--epochs", 10**9, env=OFTEN
    )
    assert_resumes(slurm, job, f"gradwire-{job}/logs")


def test_task_zero_on_the_second_host(slurm, tmp_path):
    (tmp_path / "hosts").write_text("node2\nnode1\nnode2\nnode1\n")
    task = ["gradwire", "exec", "--secret-file", "secret", "--", SCENARIO, "healthy"]
    slurm.call("srun", "--distribution=arbitrary", *task, env={"SLURM_HOSTFILE": "hosts"})
