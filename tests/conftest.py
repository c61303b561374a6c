"""Fixtures for the tests of whole programs, which are found in GRADWIRE_BIN_DIR or build/bin."""

import os
import shutil
import signal
import subprocess
from pathlib import Path

import pytest
from support import ROOT, TIMEOUT, Network, Programs


def pytest_configure():
    # Under nohup or `&` these are ignored, and programs would inherit that, but not a handler.
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT):
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, lambda *_: None)


def pytest_runtest_setup(item):
    if item.get_closest_marker("long") and os.environ.get("GRADWIRE_LONG_TESTS") != "1":
        pytest.skip("a long test: set GRADWIRE_LONG_TESTS=1, or run `tools/check long`")


@pytest.fixture
def programs(tmp_path):
    """Starts programs in tmp_path, and kills those that the test leaves running."""
    started = Programs(tmp_path)
    yield started
    started.close()


def _data_file(name):
    return Path(os.environ.get("GRADWIRE_TEST_DATA", ROOT.parent / "shared/data")).resolve() / name


@pytest.fixture
def a9a():
    """The paths of a9a and a9a.t."""
    files = _data_file("a9a"), _data_file("a9a.t")
    if not all(file.is_file() for file in files):
        pytest.skip("needs LIBSVM's a9a and a9a.t in the folder GRADWIRE_TEST_DATA")
    return files


@pytest.fixture
def movielens():
    """The path of ml-latest-small's ratings.csv."""
    file = _data_file("ratings.csv")
    if not file.is_file():
        pytest.skip(
            "needs ratings.csv of MovieLens ml-latest-small in the folder GRADWIRE_TEST_DATA"
        )
    return file


@pytest.fixture
def network():
    """Hosts made of network namespaces."""
    if os.geteuid() != 0 or not shutil.which("ip"):
        pytest.skip("network namespaces need root and iproute2")
    hosts = Network()
    try:
        hosts.add_host("probe")
    except subprocess.CalledProcessError:
        pytest.skip("this machine does not allow network namespaces")
    yield hosts
    hosts.close()


@pytest.fixture
def private_mounts(tmp_path):
    """The words before a shell script that may mount file systems which nobody else sees."""
    private = ["unshare", "--map-root-user", "--mount"]
    probe = [*private, "mount", "-t", "tmpfs", "none", tmp_path]
    if (
        not shutil.which("unshare")
        or subprocess.run(probe, check=False, timeout=TIMEOUT).returncode
    ):
        pytest.skip("this machine does not allow mount namespaces")
    return [*private, "sh", "-c"]


@pytest.fixture
def debian_hosts(network, tmp_path):
    """The words before a command on node1 or node2. Each has its own name on 127.0.1.1."""
    addresses = {"node1": "10.7.0.1", "node2": "10.7.0.2"}
    prefixes = {}
    for host, address in addresses.items():
        network.connect(host, f"{address}/24")
        names = addresses | {host: "127.0.1.1", "localhost": "127.0.0.1"}
        (tmp_path / host).write_text("".join(f"{ip} {name}\n" for name, ip in names.items()))
        script = f'mount --bind "$0" /etc/hosts && hostname {host} && exec "$@"'
        prefixes[host] = [
            *network.on(host),
            "unshare",
            "--mount",
            "--uts",
            "sh",
            "-c",
            script,
            tmp_path / host,
        ]
    return prefixes
