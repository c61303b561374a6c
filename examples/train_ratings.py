"""Trains matrix factorization on MovieLens ratings in time order, and saves as it goes.

    python train_ratings.py ratings.csv saved --seconds 30 &
    python recommend.py saved --user 1

It needs NumPy alone, and runs as one worker. The ratings are GroupLens's, such as ml-latest-small
(F. M. Harper and J. A. Konstan, "The MovieLens Datasets: History and Context", 2015).
"""

import argparse
import csv
import hashlib
import json
import math
import sys
import time
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

import gradwire as gw

COLUMNS = ["userId", "movieId", "rating", "timestamp"]
RATING = np.dtype([("time", "i8"), ("user", "u8"), ("movie", "u8"), ("stars", "f4")])
FACTORS, BATCH, DECAY = 16, 16, 0.05


def read_ratings(path: Path) -> NDArray[np.void]:
    """The ratings, sorted by every field, so that the order of the lines makes no difference."""
    ratings = []
    try:
        with path.open(newline="", encoding="utf-8-sig") as file:
            lines = csv.reader(file, skipinitialspace=True, strict=True)
            rows = ([field.strip() for field in row] for row in lines if "".join(row).strip())
            header = next(rows, [])
            if any(header.count(name) != 1 for name in COLUMNS):
                wanted, found = ",".join(COLUMNS), ",".join(header)[:80]
                sys.exit(f"{path} must begin with a header such as {wanted!r}, not {found!r}")
            places = [header.index(name) for name in COLUMNS]
            for row in rows:
                if len(row) != len(header):
                    raise ValueError(f"it has {len(row)} fields, and the header {len(header)}")
                user, movie, stars, when = (row[place] for place in places)
                if not 0 <= float(stars) <= 5:
                    raise ValueError(f"the rating {stars} is not from 0 to 5")
                if not all(x.isdecimal() and int(x) < 2**63 for x in (user, movie, when)):
                    raise ValueError("userId, movieId and timestamp must be whole numbers from 0")
                ratings.append((int(when), int(user), int(movie), float(stars)))
    except OSError as error:
        sys.exit(f"cannot read {path}: {error.strerror}")
    except UnicodeDecodeError:
        sys.exit(f"{path} is not UTF-8 text")
    except (ValueError, csv.Error) as error:
        sys.exit(f"{path}, line {lines.line_num}: {error}")
    if not ratings:
        sys.exit(f"{path} has no ratings")
    return np.array(sorted(ratings), RATING)


def digest(*tables: gw.SparseTable | gw.ReaderTable) -> str:
    """A hash of every key and every bit of every row."""
    rows: dict[int, bytes] = {}
    summary = hashlib.sha256()
    for table in tables:
        rows.clear()
        table.scan(
            lambda keys, values: rows.update(zip(keys.tolist(), map(bytes, values), strict=True))
        )
        summary.update(b"".join(key.to_bytes(8) + rows[key] for key in sorted(rows)))
    return summary.hexdigest()


def seconds(text: str) -> float:
    if not 0 <= float(text) < math.inf:
        raise ValueError(text)
    return float(text)


def train(job: gw.Job, ratings: NDArray[np.void], args: argparse.Namespace) -> None:
    # A row is a bias and then the factors. The table `mean` holds the mean rating so far.
    rule, init = gw.SGD(lr=0.03), gw.Normal(std=0.05)
    users = job.sparse_table("users", 1 + FACTORS, optimizer=rule, init=init, seed=1)
    movies = job.sparse_table("movies", 1 + FACTORS, optimizer=rule, init=init, seed=2)
    means = job.sparse_table("mean", 1, optimizer=gw.Assign())

    mean, total, squares, baseline = 3.0, 0.0, 0.0, 0.0
    unsaved = []  # When each step since the last save began.
    began = time.monotonic()
    next_save = began + args.save_every
    for first in range(0, len(ratings), BATCH):
        time.sleep(max(0, began + args.seconds * first / len(ratings) - time.monotonic()))
        unsaved.append(time.time())
        batch = ratings[first : first + BATCH]
        rows = job.pull_many({users: batch["user"], movies: batch["movie"]})
        user, movie = rows[users], rows[movies]

        # Each rating is predicted before it is learnt from, so these are errors on unseen data.
        guess = mean + user[:, 0] + movie[:, 0] + (user[:, 1:] * movie[:, 1:]).sum(axis=1)
        errors = (guess - batch["stars"])[:, None]
        squares += float((errors**2).sum())
        baseline += float(((mean - batch["stars"]) ** 2).sum())
        seen, total = first + len(batch), total + float(batch["stars"].sum())
        mean = total / seen

        to_user, to_movie = errors * movie + DECAY * user, errors * user + DECAY * movie
        to_user[:, :1] = to_movie[:, :1] = errors
        job.push_many(
            {
                users: (batch["user"], to_user),
                movies: (batch["movie"], to_movie),
                means: ([0], [[mean]]),
            }
        )
        job.step()

        if time.monotonic() >= next_save or seen == len(ratings):
            next_save = time.monotonic() + args.save_every
            job.save(args.folder, incremental=True)
            print(
                f"step {job.steps}: {seen} ratings, RMSE {math.sqrt(squares / seen):.4f},"
                f" running mean's {math.sqrt(baseline / seen):.4f}",
                flush=True,
            )
            if args.record:
                entry = {
                    "step": job.steps,
                    "digest": digest(users, movies, means),
                    "began": unsaved,
                }
                print(
                    json.dumps(entry | {"last": seen == len(ratings)}), file=args.record, flush=True
                )
            unsaved = []


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("ratings", type=Path, help=f"a CSV file with {', '.join(COLUMNS)}")
    parser.add_argument("folder", help="where to save")
    parser.add_argument("--save-every", type=seconds, default=1, help="seconds between saves")
    parser.add_argument("--seconds", type=seconds, default=0, help="slow the replay to this long")
    parser.add_argument(
        "--record", type=argparse.FileType("w"), help="a file to write for recommend.py --compare"
    )
    args = parser.parse_args()
    ratings = read_ratings(args.ratings)
    try:
        with gw.connect() as job:
            if job.num_workers > 1:
                sys.exit("the ratings are replayed in order, so run this with one worker")
            train(job, ratings, args)
    except gw.Error as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
