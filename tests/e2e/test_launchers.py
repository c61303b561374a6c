"""Jobs that are started by other systems' variables, and across hosts."""

import json

import pytest
from support import free_port
from training import GENERATED, files

EXEC = ["gradwire", "exec"]


class Data:
    def __init__(self, flags, check):
        self.trainer = ["gradwire-train", "--json", *flags]
        self._check = check

    def assert_trained(self, processes):
        """Every process succeeds, and exactly one reports."""
        self._check(json.loads("".join(process.succeeds() for process in processes)))


def check_generated(report):
    assert report["rows"] == GENERATED[1]


def check_a9a(report):
    assert report["accuracy"] >= 0.847
    assert report["auc"] >= 0.900


@pytest.fixture(params=["generated", pytest.param("a9a", marks=pytest.mark.long)])
def data(request):
    if request.param == "generated":
        return Data(GENERATED, check_generated)
    return Data(files(request.getfixturevalue("a9a")), check_a9a)


def mindspore(port):
    job = {"MS_SCHED_HOST": "127.0.0.1", "MS_SCHED_PORT": port}
    job |= {"MS_WORKER_NUM": 2, "MS_SERVER_NUM": 2}
    roles = ["MS_WORKER", "MS_WORKER", "MS_PSERVER", "MS_SERVER", "MS_SCHED"]
    return [job | {"MS_ROLE": role} for role in roles]


def msrun(port):
    """Its ids are unique over all roles."""
    ids = [3, 0, 2, 1, 4]
    return [
        task | {"MS_NODE_ID": number} for task, number in zip(mindspore(port), ids, strict=True)
    ]


def dmlc(port):
    job = {"DMLC_PS_ROOT_URI": "localhost", "DMLC_PS_ROOT_PORT": port}
    job |= {"DMLC_NUM_WORKER": 2, "DMLC_NUM_SERVER": 1}
    return [job | {"DMLC_ROLE": role} for role in ["scheduler", "server", "worker", "worker"]]


def tensorflow(port):
    cluster = {name: [f"localhost:{port + i}"] for i, name in enumerate(["chief", "worker", "ps"])}
    tasks = [{"cluster": cluster, "task": {"type": name, "index": 0}} for name in cluster]
    return [{"TF_CONFIG": json.dumps(task)} for task in tasks]


def ranks(port):
    job = {"GRADWIRE_SCHEDULER": f"127.0.0.1:{port}", "PMI_SIZE": 3}
    return [job | {"PMI_RANK": rank} for rank in range(3)]


@pytest.mark.parametrize("launcher", [mindspore, msrun, dmlc, tensorflow, ranks])
@pytest.mark.parametrize("prefix", [[], [*EXEC, "--"]], ids=["direct", "exec"])
def test_trains_from_variables_alone(programs, data, launcher, prefix):
    tasks = launcher(free_port())
    data.assert_trained([programs.start(*prefix, *data.trainer, env=env) for env in tasks])


def test_colocate_puts_a_server_beside_every_worker(programs, data, tmp_path):
    command = [*EXEC, "--colocate", "--replicas", 2, "--log-dir", "logs", "--", *data.trainer]
    data.assert_trained([programs.start(*command, env=env) for env in ranks(free_port())])
    assert len(list(tmp_path.glob("logs/server*"))) == len(list(tmp_path.glob("logs/worker*"))) == 3


def test_a_failing_worker_fails_every_task(programs):
    command = [*EXEC, "--", "gradwire-train", "--train", "absent", "--test", "absent"]
    for process in [programs.start(*command, env=env) for env in ranks(free_port())]:
        assert "absent" in process.fails()


ADDRESSES = {"ipv4": ("10.7.0.{}", 24, "10.8.0.1/24"), "ipv6": ("fd07::{}", 64, "fd08::1/64")}


def start_on_hosts(programs, network, family, command, flags=None):
    """Task i runs on host i, with flags[i]. Host 1 first has an interface that reaches nobody."""
    pattern, prefix, other = ADDRESSES[family]
    network.connect("host1", other, interface="dead0", switch="elsewhere")
    for task in range(4):
        network.connect(f"host{task}", f"{pattern.format(task + 1)}/{prefix}")
    programs.succeeds("gradwire", "secret", "secret")
    first = pattern.format(1)
    job = {"GRADWIRE_SCHEDULER": f"[{first}]:7420" if ":" in first else f"{first}:7420"}
    job |= {"GRADWIRE_SECRET_FILE": "secret", "PMI_SIZE": 4}
    return [
        programs.start(
            *network.on(f"host{task}"),
            *[*EXEC, "--servers", 2, *(flags or {}).get(task, []), "--", *command],
            env=job | {"PMI_RANK": task},
        )
        for task in range(4)
    ]


@pytest.mark.parametrize("family", ADDRESSES)
def test_trains_across_four_hosts(programs, network, data, family):
    flags = {3: ["--interface", "eth0", "--port", 7500]}
    data.assert_trained(start_on_hosts(programs, network, family, data.trainer, flags))


def test_a_name_that_is_loopback_on_its_own_host(programs, debian_hosts):
    programs.succeeds("gradwire", "secret", "secret")
    job = {"GRADWIRE_SECRET_FILE": "secret", "SLURM_JOB_ID": 5, "SLURM_STEP_NODELIST": "node[1-2]"}
    # Task 0 is not on the first host.
    tasks = [
        programs.start(
            *debian_hosts[host],
            *[*EXEC, "--colocate", "--replicas", 2, "--", "gradwire-train", "--json", *GENERATED],
            env=job
            | {
                "SLURM_NTASKS": 2,
                "SLURM_PROCID": task,
                "SLURM_LOCALID": 0,
                "SLURMD_NODENAME": host,
            },
        )
        for task, host in enumerate(["node2", "node1"])
    ]
    check_generated(json.loads("".join(task.succeeds() for task in tasks)))


def test_an_address_that_peers_cannot_reach_is_reported_at_start(programs, network):
    flags = {task: ["--start-timeout", "8s"] for task in range(4)}
    flags[1] += ["--interface", "dead0"]
    tasks = start_on_hosts(programs, network, "ipv4", ["gradwire-train", *GENERATED], flags)
    errors = tasks[1].fails()
    assert "server/1" in errors
    assert "10.8.0.1" in errors


def test_listening_beyond_loopback_needs_a_secret_or_consent(programs, network):
    network.connect("host", "10.7.0.1/24")
    scheduler = [*network.on("host"), "gradwire", "scheduler", "--scheduler", "10.7.0.1:7420"]
    errors = programs.fails(*scheduler)
    assert "GRADWIRE_SECRET_FILE" in errors
    assert "GRADWIRE_INSECURE=1" in errors

    programs.start(*scheduler, env={"GRADWIRE_INSECURE": 1})
    status = [*network.on("host"), "gradwire", "status", "--scheduler", "10.7.0.1:7420"]
    assert "starting" in programs.succeeds(*status)
