"""Recommends movies from the checkpoints of train_ratings.py, while that goes on training.

It prints a user's best movies at each new checkpoint. It is no part of the training job, and does
not know which movies the user has rated already.
"""

import argparse
import json
import math
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from train_ratings import digest, seconds

import gradwire as gw


def recommend(reader: gw.Reader, user_id: int, count: int = 5) -> str:
    """The movies with the highest predicted ratings. A new user gets generally liked ones."""
    user = reader.table("users").pull([user_id])[0]
    mean = reader.table("mean").pull([0])[0, 0]
    scores: dict[int, float] = {}

    def score(ids: NDArray[np.uint64], movies: NDArray[np.float32]) -> None:
        stars = mean + user[0] + movies[:, 0] + movies[:, 1:] @ user[1:]
        scores.update(zip(ids.tolist(), stars.tolist(), strict=True))

    reader.table("movies").scan(score)
    best = sorted(scores, key=lambda movie: (-scores[movie], movie))[:count]
    return ", ".join(f"{movie} ({scores[movie]:.2f})" for movie in best)


class Comparison:
    """Checks what was served against the trainer's --record. Both must use one host's clock."""

    def __init__(self, record: Path) -> None:
        self._record = record
        self._served: dict[int, tuple[float, str]] = {}  # The time and the digest, by step.

    def note(self, reader: gw.Reader) -> None:
        tables = [reader.table(name) for name in ("users", "movies", "mean")]
        self._served[reader.step or 0] = time.time(), digest(*tables)

    def is_complete(self) -> bool:
        saves = self._saves()
        return bool(saves) and saves[-1]["last"] and saves[-1]["step"] in self._served

    def report(self) -> bool:
        """Prints the figures, and returns whether everything that was served was equal."""
        saves = self._saves()
        digests = {save["step"]: save["digest"] for save in saves}
        equal = sum(digests.get(step) == found for step, (_, found) in self._served.items())
        print(f"{len(saves)} checkpoints saved, {len(self._served)} compared, {equal} equal")
        delays = []
        for save in saves:
            # A checkpoint that the reader passed over is served as part of a later one.
            served = [at for step, (at, _) in self._served.items() if step >= save["step"]]
            delays += [min(served) - began for began in save["began"] if served]
        if delays:
            median, most = np.median(delays), max(delays)
            print(f"from training to serving: median {median:.2f} s, maximum {most:.2f} s")
        return self.is_complete() and equal == len(self._served)

    def _saves(self) -> list[Any]:
        # The text after the last newline is a line that the trainer is still writing.
        text = self._record.read_text() if self._record.exists() else ""
        return [json.loads(line) for line in text.split("\n")[:-1]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", help="where train_ratings.py saves")
    parser.add_argument("--user", type=int, default=1, help="the userId to recommend to")
    parser.add_argument(
        "--wait", type=seconds, default=30, help="stop after so many seconds with no new checkpoint"
    )
    parser.add_argument(
        "--compare", type=Path, help="the trainer's --record: check each bit, and report the delay"
    )
    args = parser.parse_args()
    comparison = Comparison(args.compare) if args.compare else None

    with gw.open_checkpoint(args.folder, follow=True, wait=args.wait) as reader:
        shown, deadline = None, math.inf
        while time.monotonic() < deadline and not (comparison and comparison.is_complete()):
            # The pin makes the user and the movies come from the same checkpoint.
            with reader.pinned():
                if reader.checkpoint != shown:
                    shown, deadline = reader.checkpoint, time.monotonic() + args.wait
                    print(f"step {reader.step}: {recommend(reader, args.user)}", flush=True)
                    if comparison:
                        comparison.note(reader)
            time.sleep(0.05)

    if comparison and not comparison.report():
        sys.exit(f"what was served does not match {args.compare}")


if __name__ == "__main__":
    try:
        main()
    except gw.Error as error:
        sys.exit(str(error))
