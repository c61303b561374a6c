"""What the tests of real launchers share."""

import os
import re
import shutil

import pytest

# GRADWIRE_TEST_MPIRUN names another Open MPI than Debian's.
_OPEN_MPI = os.environ.get("GRADWIRE_TEST_MPIRUN", "mpirun.openmpi")
MPIRUNS = {
    "openmpi": [_OPEN_MPI, "--allow-run-as-root", "--oversubscribe"],
    "mpich": ["mpirun.mpich"],
}


def needs(*commands, source):
    missing = [command for command in commands if not shutil.which(command)]
    return pytest.mark.skipif(bool(missing), reason=f"needs {missing} on PATH, from {source}")


def pid_of(log):
    return int(re.findall(r"event=node_start .*? pid=(\d+)", log.read_text())[-1])
