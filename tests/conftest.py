"""Fixtures for the tests of whole programs, which are found in GRADWIRE_BIN_DIR or build/bin."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest
from support import ROOT, Network, Programs


def pytest_runtest_setup(item):
    if item.get_closest_marker("long") and os.environ.get("GRADWIRE_LONG_TESTS") != "1":
        pytest.skip("a long test: set GRADWIRE_LONG_TESTS=1, or run `tools/check long`")


@pytest.fixture
def programs(tmp_path):
    """Starts programs in tmp_path, and kills those that the test leaves running."""
    started = Programs(tmp_path)
    yield started
    started.close()


@pytest.fixture
def a9a():
    """The paths of a9a and a9a.t."""
    folder = Path(os.environ.get("GRADWIRE_TEST_DATA", ROOT.parent / "shared/data")).resolve()
    files = folder / "a9a", folder / "a9a.t"
    if not all(file.is_file() for file in files):
        pytest.skip("needs LIBSVM's a9a and a9a.t in the folder GRADWIRE_TEST_DATA")
    return files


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
