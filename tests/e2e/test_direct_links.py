"""Direct links between two hosts, with and without a firewall in their way."""

import re
import shutil
from pathlib import Path

import pytest
from support import SOAK, wait_for

pytestmark = pytest.mark.skipif(not shutil.which("nft"), reason="needs nftables")

SCHEDULER, INBOX, LANES = 6000, 7000, (7001, 7002)
LINKS = {lane + 100 for lane in LANES}


class Job:
    """A scheduler and a server with pinned ports on one host, and a worker on another."""

    def __init__(self, programs, network):
        self.programs = programs
        self.network = network
        self.processes = []
        network.connect("near", "10.7.0.1/24")
        network.connect("far", "10.7.0.2/24")
        programs.succeeds("gradwire", "secret", "secret")

    def start(self, **settings):
        env = {"scheduler": f"10.7.0.2:{SCHEDULER}", "secret_file": "secret", "log_dir": "logs"}
        # Only the link's own checks can then end a pause before the test gives up.
        env |= {"heartbeat_timeout": "5m", "lost_timeout": "10m", "table_timeout": "20m"}
        env = {f"GRADWIRE_{key.upper()}": value for key, value in (env | settings).items()}
        for host, *command in [
            ("far", "gradwire", "scheduler"),
            ("far", "gradwire", "server", "--port", INBOX, "--lanes", len(LANES)),
            ("near", SOAK, "slow-sum"),
        ]:
            self.processes.append(self.programs.start(*self.network.on(host), *command, env=env))
        self.see_progress()

    def block_links(self, host, hook, verdict):
        port = "dport" if (host, hook) in [("far", "input"), ("near", "output")] else "sport"
        rule = f"tcp {port} {{ {', '.join(map(str, LINKS))} }} {verdict}"
        chain = f"chain {hook} {{ type filter hook {hook} priority 0; {rule}; }};"
        self.programs.succeeds(*self.network.on(host), "nft", f"table inet wall {{ {chain} }}")

    def see_progress(self):
        file = self.programs.folder / "progress-0"
        before = file.stat().st_size if file.exists() else 0

        def moved():
            assert [p.stderr for p in self.processes if p.returncode is not None] == []
            return file.exists() and file.stat().st_size > before + 20

        wait_for(moved, "the worker to go on")

    def ports_called(self):
        """The far ends of the worker's established connections."""
        lines = Path(f"/proc/{self.processes[-1].pid}/net/tcp").read_text().splitlines()
        rows = (line.split() for line in lines[1:])
        return {int(row[2].partition(":")[2], 16) for row in rows if row[3] == "01"}

    def finish(self):
        """Checks that the sum is exact, and returns the lines that tell of a missing link."""
        (self.programs.folder / "stop").touch()
        outputs = [process.succeeds() for process in self.processes]
        assert int(re.match(r"total=(\d+)", outputs[-1])[1]) > 20
        logs = "".join(file.read_text() for file in (self.programs.folder / "logs").glob("*.log"))
        return [line for line in logs.splitlines() if "event=no_direct_link" in line]


@pytest.fixture
def job(programs, network):
    return Job(programs, network)


def test_tables_use_links_on_pinned_ports(job):
    job.start()
    wait_for(lambda: job.ports_called() == {SCHEDULER, *LANES, *LINKS}, "the links")
    job.see_progress()
    assert job.finish() == []


@pytest.mark.parametrize("settings", [{"direct_links": "none"}, {"encrypt": 1}], ids=str)
def test_traffic_stays_on_zeromq(job, settings):
    job.start(**settings)
    assert job.ports_called() == {SCHEDULER, *LANES}
    assert job.finish() == []


@pytest.mark.parametrize("verdict", ["drop", "reject"])
def test_a_firewall_costs_one_line_and_no_retry(job, programs, verdict):
    job.block_links("far", "input", verdict)
    job.start()
    programs.await_line("logs/worker-0.log", "event=no_direct_link")
    job.see_progress()
    (line,) = job.finish()
    assert re.search(r"address=10\.7\.0\.2:710[12]", line)
    assert "event=retry" not in (programs.folder / "logs/worker-0.log").read_text()


@pytest.mark.parametrize(
    "wall",
    [
        ("far", "input", "drop"),
        ("far", "output", "drop"),
        ("near", "output", "drop"),
        ("far", "input", "reject with tcp reset"),
    ],
    ids=" ".join,
)
def test_a_firewall_that_begins_later(job, programs, wall):
    job.start()
    wait_for(lambda: job.ports_called() >= LINKS, "the links")
    job.block_links(*wall)
    programs.await_line("logs/worker-0.log", "event=no_direct_link")
    job.see_progress()
    assert len(job.finish()) == 1
