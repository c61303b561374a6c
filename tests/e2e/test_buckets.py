"""Checkpoints on a real mounted bucket: rclone's mounts of a SeaweedFS server on loopback."""

import json
import os
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
from launchers import needs
from safetensors.numpy import load_file
from support import BIN, TIMEOUT, Programs, checkpoints, free_port, wait_for

PACKAGE = BIN.parent / "python"

pytestmark = [
    pytest.mark.long,
    needs("rclone", "weed", source="conda-forge's rclone and seaweedfs"),
    needs("fusermount3", source="Debian's fuse3"),
    pytest.mark.skipif(not os.access("/dev/fuse", os.R_OK | os.W_OK), reason="needs /dev/fuse"),
    pytest.mark.skipif(
        not any(PACKAGE.glob("gradwire/_core*.so")),
        reason="needs the Python package, which `tools/check python` builds",
    ),
]

# The flags that docs/object-stores.md gives.
MOUNT_FLAGS = ["--vfs-cache-mode=off", "--dir-cache-time=1s"]
COMMAND = ("gradwire", "checkpoint")
ROWS = 20_000

# A step changes a hundredth of the rows, so that an incremental save is worth making.
MODEL = f"""
import os, sys, time, zlib
import numpy as np, gradwire as gw

KEYS = np.arange({ROWS})

def open_table(job):
    return job.sparse_table("rows", 8, optimizer=gw.Adagrad(lr=0.1), init=gw.Normal(std=1), seed=1)

def train(job, table):
    keys = KEYS[job.steps % 7 :: 100] if job.steps else KEYS
    table.push(keys, np.random.default_rng(job.steps).normal(size=(len(keys), 8)))
    job.step()

def digest(table):
    return zlib.crc32(table.pull(KEYS))
"""

# Takes a step and saves for each letter of its second argument: w is whole, and i incremental.
TRAINER = """
with gw.connect() as job:
    table = open_table(job)
    for kind in sys.argv[2]:
        train(job, table)
        job.save(sys.argv[1], incremental=kind == "i")
        print(job.steps, digest(table), flush=True)
        while os.path.exists("pause"):
            time.sleep(0.01)
    if sys.argv[3:] == ["restore"]:
        job.restore(sys.argv[1])
    train(job, table)
    print(job.steps, digest(table))
"""

# The step after the restore shows that the optimizer's state has come back too.
RESUMER = """
with gw.connect() as job:
    table = open_table(job)
    job.restore(sys.argv[1])
    print(job.steps, digest(table))
    train(job, table)
    print(job.steps, digest(table))
"""


@pytest.fixture(scope="module")
def rclone(tmp_path_factory):
    """Starts an S3 server, and gives the words that run rclone with it as the remote `s3:`."""
    server = Programs(tmp_path_factory.mktemp("s3"))
    first = free_port(8)
    names = [
        f"{part}.port{kind}"
        for part in ("master", "volume", "filer", "s3")
        for kind in ("", ".grpc")
    ]
    ports = dict(zip(names, range(first, first + 8), strict=True))
    key, secret = os.urandom(8).hex(), os.urandom(16).hex()
    keys = [{"accessKey": key, "secretKey": secret}]
    user = {"name": "test", "credentials": keys, "actions": ["Admin"]}
    (server.folder / "users.json").write_text(json.dumps({"identities": [user]}))
    (server.folder / "rclone.conf").write_text(
        "[s3]\ntype = s3\nprovider = SeaweedFS\nregion = us-east-1\nenv_auth = false\n"
        f"endpoint = http://127.0.0.1:{ports['s3.port']}\n"
        f"access_key_id = {key}\nsecret_access_key = {secret}\n"
    )
    words = ["rclone", "--config", server.folder / "rclone.conf"]
    weed = server.start(
        *("weed", "server", "-dir=.", "-ip=127.0.0.1", "-ip.bind=127.0.0.1"),
        *("-master.telemetry=false", "-master.electionTimeout=1s", "-master.volumeSizeLimitMB=256"),
        *("-filer", "-filer.localSocket=filer.sock", "-volume.preStopSeconds=0"),
        *("-s3", "-s3.config=users.json", "-s3.port.iceberg=0", "-s3.localSocket=s3.sock"),
        *(f"-{name}={port}" for name, port in ports.items()),
    )

    def takes_files():
        assert weed.returncode is None, weed.stderr
        once = ["--retries=1", "--low-level-retries=1"]
        return server.start(*words, "copy", *once, "users.json", "s3:bucket").wait() == 0

    try:
        # The first save may still wait some seconds, while the server makes its volumes.
        wait_for(takes_files, "the S3 server")
        yield words
    finally:
        server.close()
        # SeaweedFS has no flag that moves these.
        for port in ports.values():
            for path in Path("/tmp").glob(f"seaweedfs-*-grpc-{port}.sock"):
                path.unlink()


@pytest.fixture
def mount(rclone, programs, tmp_path):
    """Mounts this test's part of the bucket anew, as another host would, and gives the path."""
    mounts = {}

    def add():
        path = tmp_path / f"mount-{len(mounts)}"
        path.mkdir()
        remote = f"s3:bucket/{tmp_path.name}"
        process = mounts[path] = programs.start(*rclone, "mount", remote, path, *MOUNT_FLAGS)
        wait_for(lambda: path.is_mount() or process.returncode is not None, "the mount")
        if not path.is_mount() and "fusermount" in process.stderr:
            pytest.skip(f"this machine does not allow FUSE mounts: {process.stderr}")
        assert path.is_mount(), process.stderr
        return path

    yield add
    for path in mounts:
        subprocess.run(["fusermount3", "-uz", path], check=False, timeout=TIMEOUT)


@pytest.fixture
def python(tmp_path):
    """Gives the words that run some Python after MODEL."""

    def words(source, *arguments):
        program = MODEL + textwrap.dedent(source)
        return ["env", f"PYTHONPATH={PACKAGE}", sys.executable, "-c", program, *arguments]

    return words


def run(*flags, servers=2):
    return [
        "gradwire",
        "run",
        "--workers",
        1,
        "--servers",
        servers,
        "--partitions",
        4,
        *flags,
        "--",
    ]


def rows_in(export):
    tensors = load_file(export)
    return dict(zip(tensors["rows.keys"].tolist(), map(bytes, tensors["rows.values"]), strict=True))


def links(folder):
    """How many bases each checkpoint has, by its step."""
    return {manifest["step"]: len(manifest.get("bases", [])) for manifest in checkpoints(folder)}


@pytest.mark.parametrize(
    ("saves", "kept"),
    [("wwww", {3: 0, 4: 0}), ("wiwiii", {3: 0, 4: 1, 5: 2, 6: 3})],
    ids=["whole", "incremental"],
)
def test_a_job_saves_and_prunes_and_another_host_restores(programs, mount, python, saves, kept):
    here, there = mount() / "run/saved", mount() / "run/saved"
    trained = programs.succeeds(*run("--checkpoint-keep", 2), *python(TRAINER, here, saves))

    assert links(there) == kept
    # SeaweedFS lists a folder for a while after its last file has gone.
    assert len({file.parent for file in there.glob("*/*")}) == len(kept)
    resumed = programs.succeeds(*run(servers=3), *python(RESUMER, there))
    assert resumed.splitlines() == trained.splitlines()[-2:]


def test_the_commands_read_and_write_a_bucket(programs, mount, python, tmp_path):
    programs.succeeds(*run(), *python(TRAINER, tmp_path / "on-disk", "www"))
    programs.succeeds(*COMMAND, "export", "on-disk", "expected.safetensors")
    expected = rows_in(tmp_path / "expected.safetensors")
    programs.succeeds(*run(), *python(TRAINER, mount() / "chain", "wii"))

    # Each stage has a new mount, which has no listing in its cache.
    bucket = mount()
    programs.succeeds(*COMMAND, "compact", bucket / "chain", bucket / "compacted")
    programs.succeeds(*COMMAND, "import", "expected.safetensors", bucket / "imported")

    bucket = mount()
    assert links(bucket / "chain") == {1: 0, 2: 1, 3: 2}
    assert links(bucket / "compacted") == {3: 0}
    names = "chain", "compacted", "imported"
    for name in names:
        assert "is whole" in programs.succeeds(*COMMAND, "verify", bucket / name)
        programs.succeeds(*COMMAND, "export", bucket / name, bucket / f"{name}.safetensors")

    bucket = mount()
    for name in names:
        assert rows_in(bucket / f"{name}.safetensors") == expected


def test_each_node_saves_through_its_own_mount(programs, mount, python, private_mounts, tmp_path):
    path = tmp_path / "bucket"
    path.mkdir()
    job = {
        "GRADWIRE_SCHEDULER": f"127.0.0.1:{free_port()}",
        "GRADWIRE_WORKERS": 1,
        "GRADWIRE_SERVERS": 2,
        "GRADWIRE_PARTITIONS": 4,
    }
    commands = [["gradwire", role] for role in ("scheduler", "server", "server")]
    commands.append(python(TRAINER, path / "saved", "wiwii", "restore"))
    mounts = [mount() for _ in commands]
    on_host = [*private_mounts, 'mount --bind "$0" bucket && exec "$@"']
    nodes = [
        programs.start(*on_host, own, *command, env=job)
        for own, command in zip(mounts, commands, strict=True)
    ]
    trained = [node.succeeds() for node in nodes][-1]

    saved = mount() / "saved"
    assert links(saved) == {3: 0, 4: 1, 5: 2}
    resumed = programs.succeeds(*run(), *python(RESUMER, saved))
    assert resumed.splitlines() == trained.splitlines()[-2:]


def test_a_reader_on_another_host_follows_a_job_that_prunes(programs, mount, python):
    saves = "wiiwwiiwii"
    follower = f"""
        with gw.open_checkpoint(sys.argv[1], follow=True, wait={TIMEOUT}) as reader:
            table, step = reader.table("rows"), 0
            while step < {len(saves)}:
                with reader.pinned():
                    if reader.step != step:
                        step = reader.step
                        print(step, digest(table), flush=True)
                time.sleep(0.01)
    """
    # The trainer waits after its first save, so that the reader has to move at least once.
    (programs.folder / "pause").touch()
    reader = programs.start(*python(follower, mount() / "saved"))
    job = programs.start(*run("--checkpoint-keep", 1), *python(TRAINER, mount() / "saved", saves))
    wait_for(lambda: reader.stdout or reader.returncode is not None, "the first checkpoint")
    (programs.folder / "pause").unlink()

    trained, read = job.succeeds().splitlines(), reader.succeeds().splitlines()
    assert (read[0], read[-1]) == (trained[0], trained[-2])
    assert read == [line for line in trained if line in read]


@pytest.mark.parametrize("mounts", [1, 2])
def test_two_jobs_that_save_at_once_share_a_folder(programs, mount, python, mounts):
    saves = "wiiwii" * 2
    in_step = """
        with gw.connect() as job:
            table = open_table(job)
            for kind in sys.argv[2]:
                train(job, table)
                open(f"ready-{job.steps}-{sys.argv[3]}", "w").close()
                while not os.path.exists(f"ready-{job.steps}-{1 - int(sys.argv[3])}"):
                    pass
                print(os.path.basename(job.save(sys.argv[1], incremental=kind == "i")))
    """
    folders = [mount() / "saved" for _ in range(mounts)]
    jobs = [
        programs.start(
            *run("--checkpoint-keep", 100), *python(in_step, folders[job % mounts], saves, job)
        )
        for job in range(2)
    ]
    names = {name for job in jobs for name in job.succeeds().split()}

    assert len(names) == 2 * len(saves)
    saved = mount() / "saved"
    for name in names:
        assert "is whole" in programs.succeeds(*COMMAND, "verify", saved / name)


def test_automatic_saves_survive_a_killed_job(programs, mount):
    here, there = mount() / "saved", mount() / "saved"
    saving = ["--checkpoint-interval", "100ms", "--checkpoint-incremental"]
    endless = ["gradwire-train", "--rows", 1153, "--epochs", 10**9]

    def step():
        info = programs.start(*COMMAND, "info", there, "--json")
        return json.loads(info.stdout)["step"] if info.wait() == 0 else 0

    first = programs.start(*run("--checkpoint-dir", here, *saving), *endless)
    wait_for(step, "a checkpoint")
    first.kill()
    killed_at = wait_for(step, "the checkpoint that the job left")

    second = programs.start(*run("--checkpoint-dir", there, *saving, "--log-dir", "logs"), *endless)
    wait_for(lambda: step() > killed_at, "a later checkpoint")
    second.send_signal(signal.SIGTERM)
    second.wait()
    programs.await_line("logs/worker-0.log", "event=restored")
    assert "is whole" in programs.succeeds(*COMMAND, "verify", mount() / "saved")
