"""Open MPI, Slurm and Kubernetes themselves, each on a host that is a network namespace."""

import json
import os
import shutil
import socket

import pytest
from support import ROOT, wait_for
from training import files

pytestmark = pytest.mark.long


def needs(*commands, source):
    missing = [command for command in commands if not shutil.which(command)]
    return pytest.mark.skipif(bool(missing), reason=f"needs {missing} on PATH, from {source}")


@pytest.fixture
def host(network):
    network.connect("host", "10.7.0.1/24")
    return network.on("host")


def assert_fits_a9a(output):
    report = json.loads(output)
    assert report["accuracy"] >= 0.847
    assert report["auc"] >= 0.900


@needs("mpirun", source="Debian's openmpi-bin")
@pytest.mark.parametrize("flags", [["--servers", 2], ["--colocate"]])
def test_mpirun(programs, host, a9a, flags):
    mpirun = [*host, "mpirun", "--allow-run-as-root", "--oversubscribe", "-n", 4]
    task = ["gradwire", "exec", *flags, "--", "gradwire-train", "--json", *files(a9a)]
    assert_fits_a9a(programs.succeeds(*mpirun, *task))


SLURM_CONF = """
ClusterName=test
SlurmctldHost={hostname}(127.0.0.1)
SlurmUser=root
AuthInfo=socket={folder}/munge.socket
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SlurmdParameters=config_overrides
NodeName=localhost NodeAddr=127.0.0.1 CPUs=4
PartitionName=all Nodes=localhost Default=YES State=UP
"""


@pytest.fixture
def slurm(programs, host, tmp_path):
    """Starts a cluster of one node, and gives the words to put before its commands."""
    hostname = socket.gethostname().partition(".")[0]
    (tmp_path / "slurm.conf").write_text(SLURM_CONF.format(folder=tmp_path, hostname=hostname))
    # Nothing here uses control groups, and naming a version keeps slurmd from looking for them.
    (tmp_path / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")
    (tmp_path / "spool").mkdir()
    key = tmp_path / "munge.key"
    key.touch(0o600)
    key.write_bytes(os.urandom(128))
    paths = [f"--{name}-file={tmp_path}/munge.{name}" for name in ("key", "pid", "log", "seed")]
    programs.start(*host, "munged", "-F", "-f", f"--socket={tmp_path}/munge.socket", *paths)
    wait_for((tmp_path / "munge.socket").exists, "munged")

    prefix = [*host, "env", f"SLURM_CONF={tmp_path}/slurm.conf"]
    programs.start(*prefix, "slurmctld", "-D")
    slurmd = programs.start(*prefix, "slurmd", "-D", "-N", "localhost")

    def idle():
        assert slurmd.returncode is None, slurmd.stderr
        sinfo = programs.start(*prefix, "sinfo", "--noheader", "--format=%T")
        return sinfo.wait() == 0 and sinfo.stdout == "idle\n"

    wait_for(idle, "Slurm's node")
    return prefix


needs_slurm = needs(
    "munged", "slurmctld", "slurmd", "srun", source="Debian's slurmctld, slurmd and slurm-client"
)


@needs_slurm
def test_srun(programs, slurm, a9a):
    task = ["gradwire", "exec", "--servers", 2, "--", "gradwire-train", "--json", *files(a9a)]
    assert_fits_a9a(programs.succeeds(*slurm, "srun", "--ntasks=4", *task))


@needs_slurm
def test_the_sbatch_script(programs, slurm, a9a, tmp_path):
    script = ROOT / "examples/slurm/train.sbatch"
    programs.succeeds(
        *slurm, "sbatch", "--wait", "--output=out", "--error=err", script, *files(a9a)
    )
    assert_fits_a9a((tmp_path / "out").read_text())


@needs(
    "etcd",
    "kube-apiserver",
    "kubectl",
    "openssl",
    source="conda-forge's etcd, kubernetes-server and kubernetes-client",
)
def test_the_manifests_pass_a_server_side_dry_run(programs, host, tmp_path):
    token = os.urandom(16).hex()
    (tmp_path / "tokens").write_text(f"{token},admin,1,system:masters\n")
    programs.succeeds("openssl", "genrsa", "-out", "accounts.key", 2048)
    programs.start(*host, "etcd", "--data-dir=etcd", "--unsafe-no-fsync")
    programs.start(
        *host,
        "kube-apiserver",
        "--etcd-servers=http://127.0.0.1:2379",
        "--bind-address=127.0.0.1",
        "--advertise-address=10.7.0.1",
        "--cert-dir=certs",
        "--token-auth-file=tokens",
        "--service-account-issuer=test",
        "--service-account-key-file=accounts.key",
        "--service-account-signing-key-file=accounts.key",
        "--service-cluster-ip-range=10.9.0.0/24",
    )
    kubectl = [*host, "kubectl", "--kubeconfig=/dev/null", "--cache-dir=cache", f"--token={token}"]
    kubectl += ["--server=https://127.0.0.1:6443", "--certificate-authority=certs/apiserver.crt"]
    wait_for(lambda: programs.start(*kubectl, "get", "namespace", "default").wait() == 0, "the API")

    dry_run = [*kubectl, "apply", "--dry-run=server", "--validate=strict", "-f"]
    manifests = ROOT / "examples/kubernetes"
    assert programs.succeeds(*dry_run, manifests).count("created (server dry run)") == 3
    broken = (manifests / "job.yaml").read_text().replace("Indexed", "Numbered")
    (tmp_path / "broken.yaml").write_text(broken)
    assert "completionMode" in programs.fails(*dry_run, "broken.yaml")
