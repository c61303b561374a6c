"""MPI and Kubernetes themselves, each on a host that is a network namespace."""

import os
import signal

import pytest
from launchers import MPIRUNS, needs, pid_of
from support import MISHAPS, ROOT, SCENARIO, checkpoints, is_running, wait_for
from training import assert_fits_a9a, files

pytestmark = pytest.mark.long


@pytest.fixture
def host(network):
    network.connect("host", "10.7.0.1/24")
    return network.on("host")


@needs("mpirun.openmpi", source="Debian's openmpi-bin")
@pytest.mark.parametrize("flags", [["--servers", 2], ["--colocate"]])
def test_mpirun(programs, host, a9a, flags):
    mpirun = [*host, *MPIRUNS["openmpi"], "-n", 4]
    task = ["gradwire", "exec", *flags, "--", "gradwire-train", "--json", *files(a9a)]
    assert_fits_a9a(programs.succeeds(*mpirun, *task))


@needs("mpirun.mpich", "mpirun.openmpi", source="Debian's mpich and openmpi-bin")
@pytest.mark.parametrize("mpirun", MPIRUNS.values(), ids=MPIRUNS)
def test_two_launches_on_one_host_keep_apart(programs, host, tmp_path, mpirun):
    def launch(name):
        task = ["gradwire", "exec", "--servers", 2, "--replicas", 2, "--log-dir", name]
        return programs.start(*host, *mpirun, "-n", 4, *task, "--", SCENARIO, "train")

    jobs = [launch("one"), launch("two")]
    wait_for(lambda: all(job.stdout.count("training") == 2 for job in jobs), "both to train")
    os.kill(pid_of(tmp_path / "one/server-1.log"), signal.SIGKILL)
    programs.await_line("one/scheduler.log", "event=node_died")
    (tmp_path / "stop").touch()
    for job in jobs:
        job.succeeds()


@needs("mpirun.mpich", "mpirun.openmpi", source="Debian's mpich and openmpi-bin")
@pytest.mark.parametrize("mpirun", MPIRUNS.values(), ids=MPIRUNS)
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM], ids=["INT", "TERM"])
def test_a_slow_save_when_mpirun_is_signalled(programs, host, tmp_path, mpirun, number):
    hung = tmp_path / "hung-checkpoints"
    hung.touch()
    task = ["gradwire", "exec", "--servers", 2, "--checkpoint-dir", "saved", "--log-dir", "logs"]
    job = programs.start(*host, *mpirun, "-n", 4, *task, "--", SCENARIO, "train", env=MISHAPS)
    wait_for(lambda: job.stdout.count("training") == 2, "the job to train")
    job.send_signal(number)
    log = tmp_path / "logs/server-1.log"
    wait_for(lambda: log.read_text().count("event=disk_slow") > 1, "longer than any grace time")
    hung.unlink()
    wait_for(lambda: not is_running(pid_of(tmp_path / "logs/scheduler.log")), "the job's end")
    assert checkpoints(tmp_path / "saved"), job.stderr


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
    assert programs.succeeds(*dry_run, manifests).count("created (server dry run)") == 4
    assert programs.succeeds(*dry_run, manifests / "s3").count("created (server dry run)") == 2
    broken = (manifests / "job.yaml").read_text().replace("Indexed", "Numbered")
    (tmp_path / "broken.yaml").write_text(broken)
    assert "completionMode" in programs.fails(*dry_run, "broken.yaml")
