"""gradwire-train: what it learns, what it repeats to the bit, and what it refuses."""

import gzip
import json
import os
import pty
import shutil
import signal
import subprocess

import pytest
from support import BIN, TIMEOUT, wait_for
from training import GENERATED, command, files, train, train_alone

LONG = pytest.mark.long
CONSISTENCIES = ["async", "sync", "ssp:2"]
OPTIMIZERS = ["adagrad", "rowwise-adagrad", "sgd", "momentum", "adam", "adamw", "ftrl", "sum"]
SCHEMES = {
    "sandblaster": {"workers_per_group": 3, "servers_per_group": 2},
    "allreduce": {"workers_per_group": 3, "servers_per_group": 3, "separate_servers": False},
    "downpour": {"worker_groups": 2, "workers_per_group": 2, "servers_per_group": 2},
    "hogwild": {
        "worker_groups": 3,
        "workers_per_group": 1,
        "server_groups": 3,
        "servers_per_group": 1,
        "separate_servers": False,
    },
}


def assert_fits_a9a(report):
    assert report["rows"] == 32561
    assert report["accuracy"] >= 0.847
    assert report["auc"] >= 0.900
    assert report["logloss"] <= 0.33
    assert report["examples_per_second"] > 0


def test_a9a_with_default_settings(programs, a9a):
    assert_fits_a9a(train(programs, *files(a9a)))


@pytest.mark.parametrize("consistency", CONSISTENCIES)
@pytest.mark.parametrize("workers", [*(pytest.param(n, marks=LONG) for n in (1, 2, 3)), 4])
def test_a9a_in_each_consistency_mode(programs, a9a, consistency, workers):
    assert_fits_a9a(train(programs, *files(a9a), "--consistency", consistency, workers=workers))


@pytest.mark.parametrize("scheme", SCHEMES)
@pytest.mark.parametrize(
    "consistency", ["sync", *(pytest.param(mode, marks=LONG) for mode in ("async", "ssp:2"))]
)
def test_a9a_in_each_scheme(programs, a9a, scheme, consistency):
    (programs.folder / "scheme.json").write_text(json.dumps(SCHEMES[scheme]))
    run = ["gradwire", "run", "--config", "scheme.json", "--", "gradwire-train", "--json"]
    assert_fits_a9a(json.loads(programs.succeeds(*run, *files(a9a), "--consistency", consistency)))


@LONG
@pytest.mark.parametrize("optimizer", OPTIMIZERS)
@pytest.mark.parametrize("model", ["lr", "fm"])
def test_a9a_with_each_optimizer(programs, a9a, model, optimizer):
    flags = ["--model", model, "--optimizer", optimizer, "--consistency", "sync"]
    assert_fits_a9a(train(programs, *files(a9a), *flags))


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_each_optimizer_learns(programs, optimizer):
    (programs.folder / "rows").write_text("1 1:1\n0 2:1\n")
    report = train_alone(programs, *files(["rows"] * 2), "--optimizer", optimizer)
    assert (report["accuracy"], report["auc"]) == (1, 1)


def test_only_fm_learns_exclusive_or(programs):
    (programs.folder / "xor").write_text("0 1:1 3:1\n1 1:1 4:1\n1 2:1 3:1\n0 2:1 4:1\n")
    flags = [*files(["xor"] * 2), "--epochs", 100]
    assert train_alone(programs, *flags, "--model", "fm")["accuracy"] == 1
    assert train_alone(programs, *flags, "--model", "lr")["accuracy"] <= 0.75


def test_generates_clicks_without_files(programs):
    process = programs.start("gradwire-train", "--json", "--epochs", 1, "--rows", 50000)
    report = json.loads(process.succeeds())
    assert "generated Zipf click log" in process.stderr
    assert "\r" not in process.stderr
    assert report["rows"] == 50000
    assert 0.6 < report["auc"] < report["generator_auc"]


@pytest.mark.parametrize("data", ["generated", pytest.param("a9a", marks=LONG)])
def test_half_precision_learns_as_float32_does(programs, request, data):
    flags = ["--rows", 50000] if data == "generated" else files(request.getfixturevalue("a9a"))
    flags += ["--model", "fm", "--factors", 64, "--optimizer", "rowwise-adagrad", "--epochs", 2]
    full, *halves = (
        train_alone(programs, *flags, "--consistency", "sync", "--storage", storage)
        for storage in ("float32", "float16", "bfloat16")
    )
    for half in halves:
        assert half["model_digest"] != full["model_digest"]
        assert half["auc"] == pytest.approx(full["auc"], abs=0.001)


def test_shows_progress_on_a_terminal():
    ours, theirs = pty.openpty()
    with open(ours, "rb", buffering=0) as terminal:
        argv = [BIN / "gradwire-train", "--rows", "500"]
        text = subprocess.check_output(argv, stderr=theirs, env={}, text=True, timeout=TIMEOUT)
        os.close(theirs)
        assert b"\repoch 0.25 of 10" in terminal.read(4096)
    assert "the generating model's is 0." in text


@pytest.fixture(params=["generated fm", pytest.param("a9a", marks=LONG)])
def synchronous(request):
    """Flags for a run that must repeat to the bit."""
    if request.param == "a9a":
        return ["--consistency", "sync", *files(request.getfixturevalue("a9a"))]
    return ["--consistency", "sync", "--model", "fm", "--optimizer", "adam", *GENERATED]


def test_the_digest_does_not_depend_on_the_servers(programs, synchronous):
    def digest(servers, *flags):
        return train(programs, *synchronous, *flags, workers=3, servers=servers)["model_digest"]

    expected = digest(1)
    assert [digest(1), digest(2), digest(5)] == [expected] * 3
    assert digest(1, "--seed", 1) != expected


def test_a_restored_run_equals_a_straight_one(programs, synchronous):
    def run(servers, *flags):
        return train(programs, *synchronous, *flags, workers=3, servers=servers)

    half = run(2, "--epochs", 2, "--save", "saved model")
    restored = run(3, "--epochs", 4, "--restore", "saved model")
    assert restored["model_digest"] == run(2, "--epochs", 4)["model_digest"]
    assert restored["model_digest"] != half["model_digest"]
    evaluated = run(1, "--epochs", 0, "--restore", "saved model")
    assert evaluated == {**half, "examples_per_second": 0}


@pytest.mark.parametrize("consistency", CONSISTENCIES)
def test_restores_onto_other_workers(programs, consistency):
    flags = [*GENERATED, "--consistency", consistency]
    first = train(programs, *flags, "--epochs", 3, "--save", "saved", workers=2)
    later = train(programs, *flags, "--epochs", 9, "--restore", "saved", "--batch", 50, workers=3)
    assert later["epochs"] == 9
    assert later["logloss"] < first["logloss"]


SYNC = ["--consistency", "sync", *GENERATED]


def queue(programs, *flags):
    """Runs a job whose checkpoint_dir is `own`. Returns its digest and its standard error."""
    process = programs.start(*command(*flags, job=["--checkpoint-dir", "own"]))
    return json.loads(process.succeeds())["model_digest"], process.stderr


def straight(programs, *flags):
    return train(programs, *flags)["model_digest"]


def manifests(programs):
    return sorted(programs.folder.glob("own/*/manifest.json"))


@pytest.mark.parametrize(
    ("flags", "digest"),
    [([], "1cee10ff72092a6a"), (["--model", "fm", "--optimizer", "adam"], "99d9485a40a99811")],
)
def test_the_digest_is_that_of_the_first_release(programs, flags, digest):
    (programs.folder / "rows").write_text("".join(f"{i % 2} {i % 7}:1 9:0.5\n" for i in range(99)))
    flags = [*flags, *files(["rows"] * 2), "--consistency", "sync", "--batch", 8]
    assert straight(programs, *flags) == digest


@pytest.mark.parametrize("base", [[], ["--restore", "base"]])
def test_a_requeued_command_goes_on(programs, base):
    straight(programs, *SYNC, "--epochs", 1, "--save", "base")
    job = ["--checkpoint-dir", "own", "--checkpoint-interval", "100ms"]
    first = programs.start(*command(*SYNC, *base, "--epochs", 10**9, job=job))
    wait_for(lambda: any(int(m.parent.name[-6:]) > 2 for m in manifests(programs)), "three saves")
    first.send_signal(signal.SIGTERM)
    first.wait()

    epochs = train(programs, *SYNC, "--restore", "own", "--epochs", 0)["epochs"] + 1
    digest, said = queue(programs, *SYNC, *base, "--epochs", epochs)
    assert f"Resuming from {programs.folder / 'own'} at epoch {epochs - 1}." in said
    assert digest == straight(programs, *SYNC, "--epochs", epochs)


@pytest.mark.parametrize("base", [[], ["--restore", "base"]])
def test_a_finished_command_has_nothing_left_to_train(programs, base):
    straight(programs, *SYNC, "--epochs", 1, "--save", "base")
    digest, said = queue(programs, *SYNC, *base, "--epochs", 3)
    assert "Nothing is left" not in said
    saved = manifests(programs)
    shutil.rmtree(programs.folder / "base")
    again, said = queue(programs, *SYNC, *base, "--epochs", 3)
    assert "Nothing is left to train: --epochs is 3" in said
    assert (again, manifests(programs)) == (digest, saved)


@pytest.mark.parametrize("damaged", [False, True])
def test_an_earlier_checkpoint_that_is_named_wins_once(programs, damaged):
    queue(programs, *SYNC, "--epochs", 1)
    queue(programs, *SYNC, "--epochs", 5)
    older, newest = manifests(programs)
    if damaged:
        newest.write_text("{")
        assert "manifest.json" in programs.fails(*command(*SYNC, job=["--checkpoint-dir", "own"]))
    flags = [*SYNC, "--restore", older.parent]
    assert queue(programs, *flags, "--epochs", 2)[0] == straight(programs, *SYNC, "--epochs", 2)
    _, said = queue(programs, *flags, "--epochs", 3)
    assert "own at epoch 2.00" in said
    assert "use another checkpoint_dir" in said


def test_a_base_wins_over_a_run_on_other_data_and_for_an_evaluation(programs):
    base = straight(programs, *SYNC, "--epochs", 1, "--save", "base")
    flags = [*SYNC, "--restore", "base"]
    queue(programs, *flags, "--epochs", 2)
    assert queue(programs, *flags, "--epochs", 0)[0] == base
    other = [*flags, "--epochs", 2, "--seed", 1]
    digest, said = queue(programs, *other)
    assert "Restored base, which was trained on other data" in said
    assert digest == straight(programs, *other)


def test_data_is_known_by_its_rows(programs):
    (programs.folder / "first").write_text("1 1:1\n0 2:1\n")
    (programs.folder / "same.gz").write_bytes(gzip.compress(b"+1  1:1.0\r\n\r\n-1 2:1"))
    (programs.folder / "test").write_text("1 1:1\n0 2:1\n1 3:1\n0 4:1\n")
    first = train_alone(programs, *files(["first", "test"]), "--save", "saved")
    same = train(programs, *files(["same.gz", "test"]), "--restore", "saved", workers=3)
    assert same["model_digest"] == first["model_digest"]

    (programs.folder / "first").write_text("1 3:1\n0 4:1\n")
    other = train_alone(programs, *files(["first", "test"]), "--restore", "saved", "--epochs", 3)
    assert (first["accuracy"], other["accuracy"], other["epochs"]) == (0.75, 1, 3)


def test_refuses_a_checkpoint_that_does_not_fit(programs):
    assert "nowhere" in programs.fails("gradwire-train", "--restore", "nowhere")
    train_alone(programs, *GENERATED, "--model", "fm", "--epochs", 1, "--save", "saved")
    assert "--model fm" in programs.fails("gradwire-train", *GENERATED, "--restore", "saved")


def test_a_messy_file_gives_the_same_model(programs):
    clean = "1 0:1 18446744073709551615:0.5\n0\n0 3:2\n"
    messy = "\ufeff# Rows\r\n+1\t18446744073709551615:5e-1 0:1\r\n\r\n-1.0 qid:1\r\n-1 3:2 # End"
    (programs.folder / "clean").write_text(clean)
    (programs.folder / "méssy rows.gz").write_bytes(gzip.compress(messy.encode()))
    # There are more workers than rows.
    first, second = (
        train(programs, *files([name] * 2), "--consistency", "sync", workers=4)
        for name in ("clean", "méssy rows.gz")
    )
    assert first["model_digest"] == second["model_digest"]
    assert (first["rows"], second["rows"], second["auc"]) == (3, 3, 1)


@pytest.mark.parametrize("paths", [["bad", "good"], ["good", "bad"]])
def test_a_bad_line_ends_the_job_before_it_trains(programs, paths):
    (programs.folder / "good").write_text("1 1:1\n0 2:1\n")
    (programs.folder / "bad").write_text("1 1:1\n\n0 2:x\n")
    assert "bad:3: '2:x' has a value" in programs.fails(*command(*files(paths), "--epochs", 10**9))


@pytest.mark.parametrize(
    "flags",
    [
        ["--consistency", "ssp:"],
        ["--consistency", "ssp:-1"],
        ["--optimizer", "newton"],
        ["--epochs", "-1"],
        ["--batch", "0"],
        ["--lr", "nan"],
        ["--train", "alone"],
        ["--save", ""],
    ],
)
def test_a_bad_flag_is_named(programs, flags):
    assert flags[0] in programs.fails("gradwire-train", *flags)


def test_every_path_may_have_spaces_and_accents(programs):
    folder = programs.folder / "mes données (été)"
    folder.mkdir()
    names = ["à lire", "clé 1", "réglages 1", "tâche 1", "sauvé 1", "modèle 1"]
    rows, secret, settings, job, saved, model = (folder / name for name in names)
    rows.write_text("1 1:1\n0 2:1\n")
    secret.write_text("a secret without a final newline")
    settings.write_text(json.dumps({"secret_file": str(secret)}, ensure_ascii=False))
    flags = [*files([rows] * 2), "--save", saved]
    trained = train(programs, *flags, job=["--config", settings, "--job-dir", job])
    assert programs.succeeds("gradwire", "log", "why", job).startswith("Healthy")
    programs.succeeds("gradwire", "checkpoint", "export", saved, model)
    programs.succeeds("gradwire", "checkpoint", "import", model, folder / "copié 1")
    restored = train_alone(programs, *files([rows] * 2), "--restore", saved, "--epochs", 0)
    assert restored["model_digest"] == trained["model_digest"]
