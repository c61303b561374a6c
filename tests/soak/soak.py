"""Usage: tools/check soak [MINUTES]

Two workers add ones to two tables, and train a capped third on ids that drift. Meanwhile servers
are killed, frozen, added and drained, and checkpoints are saved.
The total must be exact, and the processes that live throughout must not grow.
"""

import itertools
import os
import re
import shutil
import signal
import statistics
import sys
import tempfile
import time
from pathlib import Path

from support import SOAK, Programs, parent_of, usage_of, wait_for

# The scheduler is killed only in the first half of the warm-up. It is then watched for long too,
# and it lives to begin its saves, whose buffers must be there before the first sample.
WARM_UP_SHARE = 0.2
WATCHED = ("supervisor", "scheduler", "server/0", "worker/0", "worker/1")
# How far the least of the last third of the samples may be above the first third's baseline,
# which is its least unless BASELINE says otherwise. A leak raises the least, and a connection that
# happens to be open does not.
SLACK = {"resident_kib": 4096, "descriptors": 4, "threads": 0}
# A server's descriptors depend on which lanes share partitions with it, and that changes with every
# round. A rare placement needs far fewer than the others, so their least is no baseline.
BASELINE = {"descriptors": statistics.median_low}


class Soak:
    def __init__(self, programs):
        self.programs = programs
        flags = ["--workers", 2, "--servers", 3, "--replicas", 2, "--partitions", 18, "--lanes", 2]
        flags += ["--max-restarts", 10**6, "--heartbeat-timeout", "4s", "--job-dir", "job"]
        flags += ["--checkpoint-dir", "saved", "--checkpoint-interval", "15s"]
        self.job = programs.start("gradwire", "run", *flags, "--", SOAK, "sum-and-drift")
        self.faults = dict.fromkeys(["scheduler_kills", "server_kills", "freezes", "resizes"], 0)

    def see(self, condition, what):
        """Returns the living nodes by name, once condition(state, nodes) holds."""

        def check():
            time.sleep(0.3)
            assert self.job.returncode is None, f"the job ended:\n{self.job.stderr}"
            status = self.programs.status("job") or {"nodes": []}
            nodes = {node["name"]: node for node in status["nodes"] if node["alive"]}
            return nodes and condition(status["state"], nodes) and nodes

        return wait_for(check, what, timeout=300)

    def settle(self, servers=3, gone=None):
        """Returns the nodes, once all copies are in place and both workers have pushed again."""
        files = [self.programs.folder / f"progress-{rank}" for rank in (0, 1)]
        wait_for(lambda: all(file.exists() for file in files), "the workers to start")
        sizes = {file: file.stat().st_size for file in files}

        def settled(state, nodes):
            whole = len(nodes) == 3 + servers and all(n["pid"] != gone for n in nodes.values())
            pushed = all(file.stat().st_size > size + 20 for file, size in sizes.items())
            return state == "ready" and whole and pushed

        return self.see(settled, f"a job of {servers} servers to settle")

    def kill(self, name):
        pid = self.settle()[name]["pid"]
        os.kill(pid, signal.SIGKILL)
        self.faults[name.partition("/")[0] + "_kills"] += 1
        self.settle(gone=pid)

    def freeze(self, name):
        pid = self.settle()[name]["pid"]
        os.kill(pid, signal.SIGSTOP)
        self.faults["freezes"] += 1
        try:
            self.see(lambda _, nodes: name not in nodes, f"{name} to be given up")
        finally:
            os.kill(pid, signal.SIGCONT)

    def resize(self, servers):
        self.programs.succeeds("gradwire", "scale", "--job-dir", "job", "--servers", servers)
        self.faults["resizes"] += 1
        self.settle(servers)

    def run(self, seconds):
        """Returns the usage of each watched process after each round of faults."""
        began = time.monotonic()
        samples = []
        for round_ in itertools.count():
            elapsed = time.monotonic() - began
            if elapsed >= seconds and len(samples) >= 3:
                return samples
            warming_up = round_ == 0 or elapsed < seconds * WARM_UP_SHARE
            if round_ == 0 or elapsed < seconds * WARM_UP_SHARE / 2:
                self.kill("scheduler")
            self.freeze(f"server/{1 + round_ % 2}")
            self.kill(f"server/{2 - round_ % 2}")
            self.resize(5)
            self.resize(3)
            pids = {name: node["pid"] for name, node in self.settle().items()}
            pids["supervisor"] = parent_of(pids["scheduler"])
            if not warming_up:
                samples.append({name: usage_of(pids[name]) for name in WATCHED})
                samples[-1]["pids"] = [pids[name] for name in WATCHED]
                assert samples[-1]["pids"] == samples[0]["pids"], "a watched process was restarted"

    def finish(self):
        """Each worker checks that every value equals the number of pushes."""
        print(*self.programs.status("job")["tables"], sep="\n")
        (self.programs.folder / "stop").touch()
        results = re.findall(r"total=(\d+) longest_ms=(\S+)", self.job.succeeds())
        assert len(results) == 2
        print(f"exact total: {results[0][0]} pushes to each of 16,384 values")
        print(f"longest push: {max(float(result[1]) for result in results):.0f} ms")


def growth(samples):
    """Prints the figures of the first and last third, and returns what has grown."""
    third = len(samples) // 3
    grown = []
    print(f"{len(samples)} samples: baseline of the first third -> least of the last (most)")
    for name in WATCHED:
        cells = []
        for measure, slack in SLACK.items():
            values = [sample[name][measure] for sample in samples]
            first, last = BASELINE.get(measure, min)(values[:third]), min(values[-third:])
            cells.append(f"{measure} {first:.0f} -> {last:.0f} ({max(values)})")
            if last > first + slack:
                grown.append(f"{measure} of {name}")
        print(f"{name:10}", "   ".join(cells))
    return grown


def main():
    minutes = float(sys.argv[1]) if len(sys.argv) > 1 else 30
    folder = Path(tempfile.mkdtemp(prefix="gradwire-soak-"))
    print(f"soaking for {minutes:g} minutes; the logs are in {folder}/job/logs", flush=True)
    programs = Programs(folder)
    began = time.monotonic()
    try:
        soak = Soak(programs)
        samples = soak.run(60 * minutes)
        soak.finish()
    finally:
        programs.close()
    seconds = time.monotonic() - began
    print(f"{seconds / 60:.1f} minutes, on {sum(os.times()[:4]) / seconds:.2f} cores")
    print(", ".join(f"{fault}: {count}" for fault, count in soak.faults.items()))
    if grown := growth(samples):
        sys.exit(f"these grew: {', '.join(grown)}")
    shutil.rmtree(folder)


if __name__ == "__main__":
    main()
