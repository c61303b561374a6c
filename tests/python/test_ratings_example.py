"""The trainer and the recommender of MovieLens ratings, each as a process of its own."""

import json
import re
import sys

import numpy as np
import pytest
from support import ROOT, TIMEOUT, checkpoints

import gradwire as gw

TRAIN = sys.executable, ROOT / "examples/train_ratings.py"
RECOMMEND = sys.executable, ROOT / "examples/recommend.py"
HEADER = "userId,movieId,rating,timestamp"


def generated(count):
    """Rows in time order, with ties. Everyone likes movie 0 best."""
    random = np.random.default_rng(0)
    users, movies = random.integers(2000, size=count), random.integers(20, size=count)
    stars = np.clip(np.round(2 * random.normal(4 - movies / 8, 0.3)) / 2, 0.5, 5)
    stars[movies == 0] = 5
    return list(zip(users, movies, stars, np.arange(count) // 5, strict=True))


def write(path, rows):
    path.write_text(
        "".join(f"{line}\n" for line in [HEADER, *(",".join(map(str, r)) for r in rows)])
    )
    return path


def record(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def errors(output):
    """The last RMSE of the model, and that of the running mean."""
    return tuple(map(float, re.findall(r"RMSE (\S+), running mean's (\S+)", output)[-1]))


def train_and_follow(programs, ratings, *flags):
    """Returns what the trainer and the recommender print, once the latter has found all equal."""
    reader = programs.start(*RECOMMEND, "saved", "--compare", "record", "--wait", TIMEOUT)
    trained = programs.succeeds(*TRAIN, ratings, "saved", "--record", "record", *flags)
    served = reader.succeeds()
    compared, equal = re.search(r"(\d+) compared, (\d+) equal", served).groups()
    assert int(compared) == int(equal) > 0
    return trained, served


def test_the_recommender_serves_what_was_trained(programs, tmp_path):
    ratings = write(tmp_path / "ratings.csv", generated(8000))
    trained, served = train_and_follow(programs, ratings, "--seconds", 2, "--save-every", 0.1)
    model, baseline = errors(trained)
    assert model < 0.7 * baseline
    assert "step 500: 0 (" in served
    assert "from training to serving: median" in served


def test_on_movielens(programs, movielens):
    trained, _ = train_and_follow(programs, movielens, "--save-every", 0.2)
    assert "100836 ratings" in trained
    model, baseline = errors(trained)
    assert model < 0.91 < 1.04 < baseline


def test_every_checkpoint_is_equal_to_the_bit(programs, tmp_path, monkeypatch):
    """A follower may pass over a checkpoint. With all of them kept, each can be checked."""
    monkeypatch.syspath_prepend(ROOT / "examples")
    from train_ratings import digest

    write(tmp_path / "ratings.csv", generated(800))
    keep_all = {"GRADWIRE_CHECKPOINT_KEEP": 100, "GRADWIRE_PARTITIONS": 2}
    flags = "--save-every", 0, "--record", "record"
    programs.succeeds(*TRAIN, "ratings.csv", "saved", *flags, env=keep_all)

    assert any(manifest.get("bases") for manifest in checkpoints(tmp_path / "saved"))
    read = {}
    for folder in (tmp_path / "saved").iterdir():
        with gw.open_checkpoint(folder) as reader:
            read[reader.step] = digest(*map(reader.table, ("users", "movies", "mean")))
    assert read == {save["step"]: save["digest"] for save in record(tmp_path / "record")}
    assert len(set(read.values())) == 50


def test_the_comparison_notices_another_model(programs, tmp_path):
    rows = generated(100)
    write(tmp_path / "one.csv", rows)
    write(tmp_path / "other.csv", [*rows[:-1], (1, 1, 0.5, 1000)])
    programs.succeeds(*TRAIN, "one.csv", "saved")
    programs.succeeds(*TRAIN, "other.csv", "elsewhere", "--record", "record")
    assert "does not match" in programs.fails(*RECOMMEND, "saved", "--compare", "record")


def test_a_file_as_a_spreadsheet_saves_it_gives_the_same_model(programs, tmp_path):
    rows = generated(500)
    write(tmp_path / "plain.csv", rows)
    lines = ['"timestamp","title","userId","movieId","rating"']
    lines += [
        f'"{t}","Amélie, ""2001""", {user},{movie},"{r:g}"' for user, movie, r, t in rows[::-1]
    ]
    (tmp_path / "saved.csv").write_bytes("\r\n".join([*lines, ",,,,", "", ""]).encode("utf-8-sig"))
    for name in ("plain", "saved"):
        programs.succeeds(*TRAIN, f"{name}.csv", name, "--record", f"{name}.json")
    plain, saved = (record(tmp_path / f"{name}.json")[-1] for name in ("plain", "saved"))
    assert plain["digest"] == saved["digest"]


@pytest.mark.parametrize(
    ("text", "error"),
    [
        (None, "cannot read ratings.csv: No such file"),
        ("", "must begin with a header"),
        ("1,2,3.0,4\n", "must begin with a header"),
        (f"{HEADER}\n", "has no ratings"),
        (f"{HEADER}\n1,2,3,4\n\n1,2,3\n", "line 4: it has 3 fields"),
        (f"{HEADER}\n1,2,good,4\n", "line 2: could not convert string to float: 'good'"),
        (f"{HEADER}\n1,2,nan,4\n", "line 2: the rating nan is not from 0 to 5"),
        (f"{HEADER}\n-1,2,3,4\n", "line 2: userId, movieId and timestamp must be whole"),
        (f'{HEADER}\n1,2,3,"4\n', "line 2: unexpected end of data"),
        (f"{HEADER}\n\xff", "is not UTF-8"),
    ],
)
def test_bad_ratings_are_refused(programs, tmp_path, text, error):
    if text is not None:
        (tmp_path / "ratings.csv").write_text(text, encoding="latin-1")
    refusal = programs.fails(*TRAIN, "ratings.csv", "saved")
    assert error in refusal
    assert "Traceback" not in refusal
    assert not (tmp_path / "saved").exists()


def test_the_recommender_ends_when_no_checkpoint_comes(programs, tmp_path):
    assert "saved" in programs.fails(*RECOMMEND, "saved", "--wait", 0)
    programs.succeeds(*TRAIN, write(tmp_path / "ratings.csv", generated(160)), "saved")
    assert programs.succeeds(*RECOMMEND, "saved", "--wait", 0, "--user", 10**9).startswith(
        "step 10"
    )
