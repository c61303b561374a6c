"""Criteo's click logs, for dlrm.py.

A line has a label, 13 counts and 26 hexadecimal ids, with tabs between them. Any field but the
label may be empty. A file whose name ends in .gz is compressed.
"""

import gzip
import io
import itertools
import re
import sys
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

COUNTS, FEATURES = 13, [f"C{n}" for n in range(1, 27)]
_MISSING = -1  # This id stands for an empty field, and so learns a row like any other.
_LONGEST_LINE = 4096
# A spreadsheet or pandas saves a count as 3.0.
_FIELDS = [r"[01]", *[r"(-?[0-9]{1,30}(\.0+)?)?"] * COUNTS, *[r"[0-9a-fA-F]{0,15}"] * len(FEATURES)]
_LINE = re.compile("\t".join(_FIELDS))


class Line(NamedTuple):
    text: str
    source: object
    number: int


class Batch(NamedTuple):
    counts: Tensor
    ids: dict[str, Tensor]
    labels: Tensor


class Log:
    """The lines of some files or, with none, `generated` lines that follow from a seed."""

    def __init__(self, paths: Sequence[Path], generated: int = 0) -> None:
        if missing := [str(path) for path in paths if not path.is_file()]:
            sys.exit(f"{missing[0]} is not a file. A pipe will not do, since a log is read again")
        self._paths, self._generated = paths, generated
        self.size = sum(path.stat().st_size for path in paths) if paths else generated
        self.position = 0  # How much of `size` has been read.
        for path in paths:  # A file of the wrong kind is refused before any training.
            parse(list(itertools.islice(self._read(path), 1)))

    def __iter__(self) -> Iterator[Line]:
        self.position = 0
        for path in self._paths:
            yield from self._read(path)
        for number, text in enumerate(() if self._paths else _generate(self._generated), 1):
            self.position = number
            yield Line(text, "generated", number)

    def _read(self, path: Path) -> Iterator[Line]:
        before = self.position
        try:
            with path.open("rb") as raw:
                data = gzip.GzipFile(fileobj=raw) if path.suffix == ".gz" else raw
                file = io.TextIOWrapper(data, encoding="utf-8-sig")
                for number, text in enumerate(iter(lambda: file.readline(_LONGEST_LINE), ""), 1):
                    if number % 1024 == 0:
                        self.position = before + raw.tell()
                    if not text.isspace():
                        yield Line(text.removesuffix("\n"), path, number)
        except (OSError, EOFError, UnicodeError, zlib.error) as error:
            sys.exit(f"cannot read {path}: {error}. It must be UTF-8 text, or that in a .gz")
        self.position = before + path.stat().st_size


def parse(lines: Sequence[Line]) -> Batch:
    for line in lines:
        if not _LINE.fullmatch(line.text):
            sys.exit(f"{line.source}, line {line.number}: {_fault_in(line.text)}")
    rows = [line.text.split("\t") for line in lines]
    counts = [[float(field or 0) for field in row[1 : 1 + COUNTS]] for row in rows]
    ids = [[int(field, 16) if field else _MISSING for field in row[1 + COUNTS :]] for row in rows]
    signed = torch.tensor(counts).reshape(-1, COUNTS)
    columns = torch.tensor(ids, dtype=torch.int64).reshape(-1, len(FEATURES)).T.contiguous()
    return Batch(
        signed.sign() * signed.abs().log1p(),
        dict(zip(FEATURES, columns, strict=True)),
        torch.tensor([float(row[0]) for row in rows]),
    )


def _fault_in(text: str) -> str:
    fields = text.split("\t")
    if len(fields) != len(_FIELDS):
        advice = {
            1: "Separate them with tabs, and unpack a .tar.gz first",
            len(_FIELDS) - 1: "Kaggle's test.txt has no labels, so it is of no use here",
        }.get(len(fields), "Empty fields must keep their tabs")
        return f"it has {len(fields)} fields, not a label, 13 counts and 26 ids. {advice}"
    kinds = ["a label of 0 or 1 (there is no header)", *["a whole number"] * COUNTS]
    at = next(n for n, field in enumerate(fields) if not re.fullmatch(_FIELDS[n], field))
    kind = kinds[at] if at < len(kinds) else "an id of up to 15 hexadecimal digits"
    return f"field {at + 1} is {fields[at]!r:.40}, not {kind}"


def _generate(count: int) -> Iterator[str]:
    """A click depends on the first count, on two ids by themselves, and on a pair of ids."""
    random, size = np.random.default_rng(0), 1000
    for first in range(0, count, size):
        counts = random.geometric(0.1, (size, COUNTS)) - 2
        ranks = random.zipf(1.3, (size, len(FEATURES))) % 2**32
        taste = np.sin(1.7 * ranks[:, :4])
        score = np.log(counts[:, 0] + 2) - 3 + taste[:, :2].sum(1) + 2 * taste[:, 2:].prod(1)
        clicks = random.logistic(size=size) < score
        given = random.random((size, len(_FIELDS) - 1)) > 0.05
        for row in range(min(size, count - first)):
            ids = (f"{rank * 2654435761 % 2**32:08x}" for rank in ranks[row].tolist())
            fields = zip([*map(str, counts[row].tolist()), *ids], given[row].tolist(), strict=True)
            yield "\t".join([str(int(clicks[row])), *(text * kept for text, kept in fields)])
