"""The `gradwire log` commands on logs that are written here, in every state that they come in."""

import datetime
import gzip
import json
import os
import random
import re
import subprocess
import time

import pytest
from support import BIN, wait_for

START = datetime.datetime(2026, 1, 31, 23, 59, 50, tzinfo=datetime.UTC)


def line(seconds, node, event, fields="", level="I"):
    at = START + datetime.timedelta(seconds=seconds)
    text = f"{level}{at:%Y%m%d %H:%M:%S.%f}    77 gradwire:1] event={event} node={node} {fields}"
    return text.rstrip() + "\n"


def hang():
    """worker/0 waits for worker/1, which waits for a handler. worker/1's clock is an hour ahead."""
    return {
        "scheduler": [
            line(0, "scheduler", "scheduler_start", "term=1 workers=2 servers=1 replicas=1"),
            line(1, "scheduler", "job_started"),
        ],
        "worker-0": [
            line(0.5, "worker/0", "clock", "offset_us=0"),
            line(14, "worker/0", "wait", "what=barrier name=b for=worker/1 waited=3s id=1", "W"),
        ],
        "worker-1": [
            line(3600.25, "worker/1", "registered"),
            line(3600.75, "worker/1", "clock", "offset_us=-3600000000"),
            line(
                3613, "worker/1", "wait", 'what=request name="a b" for=server/0 waited=3s id=1', "W"
            ),
        ],
        "server-0": [line(0.1, "server/0", "registered")],
    }


def write(folder, logs):
    folder.mkdir(exist_ok=True)
    for name, lines in logs.items():
        (folder / f"{name}.log").write_text("".join(lines))
    return folder


@pytest.fixture
def log(programs):
    return lambda *words: programs.succeeds("gradwire", "log", *words)


@pytest.fixture
def clean(tmp_path):
    return write(tmp_path / "clean", hang())


def test_why_follows_a_chain_of_waits_to_its_end(log, clean):
    (cause,) = json.loads(log("why", clean, "--json"))["causes"]
    assert (cause["node"], cause["kind"], len(cause["lines"])) == ("server/0", "handler_stuck", 2)
    assert log("why", clean).startswith('Root cause (handler_stuck): the handler "a b" on server/0')


@pytest.mark.parametrize("alone", [True, False])
def test_a_death_outranks_a_hang_unless_the_whole_job_was_killed(log, tmp_path, alone):
    logs = hang()
    logs["scheduler"] += [
        line(60, "scheduler", "node_died", "peer=worker/0", "W"),
        line(60, "scheduler", "job_failed", "peer=worker/0 cause=died", "E"),
    ]
    if alone:
        logs["server-0"].append(line(61, "server/0", "node_failed", "code=aborted", "E"))
        logs["worker-1"].append(line(3661, "worker/1", "node_failed", "code=aborted", "E"))
    (cause,) = json.loads(log("why", write(tmp_path / "logs", logs), "--json"))["causes"]
    assert cause["kind"] == ("node_died" if alone else "handler_stuck")


def test_merge_corrects_clocks_and_filters(log, clean):
    def merged(*flags):
        return re.findall(r"event=(\w+) node=(\S+)", log("merge", *flags, clean))

    waits = [("wait", "worker/1"), ("wait", "worker/0")]
    assert merged()[1:3] == [("registered", "server/0"), ("registered", "worker/1")]
    assert "W20260201 00:00:03.000000" in log("merge", clean)
    assert merged("--level", "WARNING") == merged("--event", "wait") == waits
    assert merged("--node", "server,scheduler", "--event", "registered") == [
        ("registered", "server/0")
    ]
    for since in ("2026-02-01T00:00:00Z", "20260201 00:00:03", "00:00", "2026-02-01", "5s"):
        assert merged("--since", since) == waits
    assert merged("--since", "5s", "--until", "00:00:03.5") == waits[:1]


def rewrite(change):
    def mess(folder, logs):
        write(folder, {name: [change(name, text) for text in logs[name]] for name in logs})

    return mess


def one_stream(folder, logs):
    labelled = [f"{n:2}: {text}" for n, lines in enumerate(logs.values()) for text in lines]
    write(folder, {"slurm-7": labelled})


def rotated(folder, logs):
    write(folder, {name: lines[-1:] for name, lines in logs.items()})
    for name, lines in logs.items():
        (folder / f"{name}.log.1.gz").write_bytes(gzip.compress("".join(lines[:-1]).encode()))


def cut_off(folder, logs):
    logs["worker-1"].append(line(3620, "worker/1", "wait_end", "what=request id=12")[:-2])
    write(folder, logs)
    (folder / "old.gz").write_bytes(gzip.compress("".join(logs["scheduler"]).encode())[:-20])


def among_other_files(folder, logs):
    write(folder, {**logs, "copy": logs["worker-0"], "long": ["x" * 1_000_000]})
    (folder / "model.bin").write_bytes(bytes(range(256)) * 10)
    os.mkfifo(folder / "pipe")


@pytest.mark.parametrize(
    "mess",
    [
        rewrite(lambda _, text: text.replace("\n", "\r\n")),
        rewrite(lambda name, text: f"[pod/job-{name}/main] 2026-02-01T00:00:00.123456789Z {text}"),
        rewrite(
            lambda _, text: f"I0201 00:00:00.1 9 other.cc:1] event=x node=y\n\n 5%|#  |\r{text}"
        ),
        rewrite(lambda _, text: f'{text}error: table "{line(2, "worker/9", "abort")}'),
        one_stream,
        rotated,
        cut_off,
        among_other_files,
    ],
    ids=["crlf", "kubectl", "others", "quoted", "srun", "rotated", "cut_off", "other_files"],
)
def test_untidy_logs_read_like_clean_ones(log, clean, tmp_path, mess):
    mess(tmp_path / "untidy", hang())
    for command in ("merge", "why", "stats"):
        assert log(command, tmp_path / "untidy") == log(command, clean)


def test_a_programs_own_glog_writes_local_time(log, tmp_path):
    utc = f"unix_us={int(START.timestamp()) * 10**6}"
    folder = write(
        tmp_path / "logs", {"w": [line(-5.5 * 3600 + 0.002, "worker/0", "node_start", utc)]}
    )
    assert log("merge", folder).startswith("I20260131 23:59:50.002000")


def test_lines_from_before_a_node_had_its_rank_are_its_own(log, tmp_path):
    lines = [
        line(0, "worker@h-1-2", "node_start"),
        line(1, "worker/3", "renamed", "was=worker@h-1-2"),
    ]
    assert log("merge", write(tmp_path / "logs", {"w": lines}), "--node", "worker/3") == "".join(
        lines
    )


def test_follow_goes_on_through_a_rotation(programs, tmp_path):
    first, second, third = (line(n, "worker/0", "step", f"step={n}") for n in range(3))
    folder = write(tmp_path / "logs", {"w": [first, second[:50]]})
    follower = programs.start("gradwire", "log", "merge", folder, "--follow")
    wait_for(lambda: follower.stdout == first, "the first line")
    with (folder / "w.log").open("a") as file:
        file.write(second[50:])
    (folder / "w.log").rename(folder / "w.log.1")
    write(folder, {"w": [third]})
    wait_for(lambda: follower.stdout == first + second + third, "the other lines")


def test_stats_agree_with_plain_sums(log, tmp_path):
    times = [round(10 ** random.Random(n).uniform(1, 6)) for n in range(1000)]
    hop = "request=1 peer=server/0 method=table call=1"
    lines = [line(n, "worker/0", "send", f"{hop} bytes=10") for n in range(1000)]
    lines += [
        line(n, "worker/0", "done", f"{hop} bytes=3 code=ok us={t}") for n, t in enumerate(times)
    ]
    lines += [
        line(s + r / 4, f"worker/{r}", "step", f"step={s}") for s in range(8) for r in (0, 1, 3)
    ]
    lines += [line(9, f"server/{r}", "totals", f"bytes_sent={100 + 200 * r}") for r in (0, 1)]
    stats = json.loads(log("stats", write(tmp_path / "logs", {"all": lines}), "--json"))

    (latency,) = stats["latency"]
    for key, index in {"p50_us": 499, "p90_us": 899, "p99_us": 989, "max_us": 999}.items():
        assert latency[key] == pytest.approx(sorted(times)[index], rel=0.01)
    (link,) = stats["traffic"]
    assert (link["requests"], link["bytes_out"], link["bytes_back"]) == (1000, 10_000, 3000)
    assert [server["skew"] for server in stats["servers"]] == [0.5, 1.5]
    worst = stats["stragglers"][0]
    assert (worst["node"], worst["times_last"], worst["delay_us"]) == ("worker/3", 8, 4_000_000)


def test_damaged_lines_never_break_a_report(log, tmp_path):
    chance = random.Random(1)
    whole = [text.encode() for lines in hang().values() for text in lines]
    whole.append(
        line(3, "worker/0", "done", "request=5 peer=server/0 code=ok us=7 method=m").encode()
    )
    damaged = []
    for _ in range(3000):
        text = bytearray(chance.choice(whole))
        at = chance.randrange(45, len(text))
        text[at : at + chance.randrange(3)] = chance.choice(
            [b'"', b"\\", b"\xff", b" ", b"9" * 18, b"\0"]
        )
        damaged.append(bytes(text))
    (tmp_path / "damaged").write_bytes(b"".join(whole + damaged))
    assert "healthy" in json.loads(log("why", "damaged", "--json"))
    assert json.loads(log("stats", "damaged", "--json"))["latency"]
    assert len(json.loads(log("trace", "damaged"))["traceEvents"]) > 100


def test_mistakes_are_named(programs, clean, tmp_path):
    def error(*words):
        return programs.fails("gradwire", "log", *words)

    assert "No such file" in error("why", "absent")
    assert "log_dir" in error("why", write(tmp_path / "empty", {}))
    assert "not a time" in error("merge", clean, "--since", "yesterday")
    assert "worker/N" in error("merge", clean, "--node", "worker-1")
    assert "log level 1" in error("request", 5, clean)
    assert "cannot write" in error("trace", clean, "-o", "absent/trace.json")
    newer = line(0, "scheduler", "x").replace("gradwire:1", "gradwire:2")
    assert "log format 2" in error("why", write(tmp_path / "newer", {"s": [newer]}))


@pytest.mark.long
def test_a_gigabyte_is_read_in_bounded_memory(tmp_path):
    """Prints each command's time and memory; see them with -s."""
    folder = write(tmp_path / "logs", {})
    for rank in range(4):
        worker, server = f"worker/{rank}", f"server/{rank}"
        hop = "request=6582880569099550{0:03} peer={1} method=table call={0} bytes=4096"
        events = [(worker, "send", server, ""), (server, "receive", worker, "")]
        events += [
            (server, "reply", worker, " code=ok"),
            (worker, "done", server, " code=ok us=95"),
        ]
        for node in (worker, server):
            second = "".join(
                line(call / 1000 + n / 10**5, node, event, hop.format(call, peer) + rest)
                for call in range(1000)
                for n, (owner, event, peer, rest) in enumerate(events)
                if owner == node
            )
            with (folder / f"{node.replace('/', '-')}.log").open("w") as file:
                for n in range(10**9 // 8 // len(second) + 1):
                    file.write(second.replace("23:59:50", f"23:{n // 60:02}:{n % 60:02}"))

    for words in (["why"], ["merge"], ["request", "6582880569099550007"], ["trace"], ["stats"]):
        began = time.monotonic()
        with (tmp_path / "output").open("wb") as output:
            process = subprocess.Popen([BIN / "gradwire", "log", *words, folder], stdout=output)
            _, process.returncode, usage = os.wait4(process.pid, 0)
        print(f"{words[0]}: {time.monotonic() - began:.1f} s, {usage.ru_maxrss / 1000:.0f} MB")
        assert process.returncode == 0
        assert usage.ru_maxrss < 200_000
        if words == ["merge"]:
            assert (tmp_path / "output").stat().st_size == sum(
                f.stat().st_size for f in folder.iterdir()
            )
    for file in [tmp_path / "output", *folder.iterdir()]:
        file.unlink()
