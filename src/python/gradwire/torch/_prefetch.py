"""A data loader whose batches are announced to a model's embeddings."""

import dataclasses
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, Generic, TypeVar

from torch import Tensor, nn
from torch.utils.data import DataLoader

from gradwire import InvalidArgumentError
from gradwire.torch._collection import Collection
from gradwire.torch._guessing import Guess, tensors_in
from gradwire.torch._inputs import Inputs
from gradwire.torch._rows import Rows
from gradwire.torch._table_module import TableModule

Batch = TypeVar("Batch")
Announcement = tuple[Rows, list[Tensor]]  # A look-up that is to come, with each feature's ids.


def prefetch(
    loader: Iterable[Batch],
    model: nn.Module,
    ids: Callable[[Batch], Mapping[nn.Module, Any]] | None = None,
    *,
    ahead: bool | None = None,
) -> "Prefetching[Batch]":
    """Gives the loader's batches, and has their rows pulled before `model` asks for them.

    It sees for itself which of a batch's tensors each embedding is given. If the ids are computed
    from those, `ids(batch)` must map each such module to its ids. `ahead` says whether the loader
    may be read one batch early; by default it is where that cannot change the batches.
    """
    return Prefetching(loader, model, ids, _is_unaffected(loader) if ahead is None else ahead)


def _is_unaffected(loader: Any) -> bool:
    """Any other loader may share random numbers or memory with the loop, or be checkpointed."""
    if type(loader) is not DataLoader or loader.num_workers == 0 or loader.generator is not None:
        return False
    samplers = (
        loader.sampler,
        loader.batch_sampler,
        getattr(loader.batch_sampler, "sampler", None),
    )
    return all(
        type(each).__module__.startswith("torch.") and getattr(each, "generator", None) is None
        for each in samplers
        if each is not None
    )


class Prefetching(Generic[Batch]):
    """It has the loader's length and attributes, and may be iterated as often as the loader."""

    def __init__(self, loader: Iterable[Batch], model: nn.Module, ids: Any, ahead: bool) -> None:
        self._loader, self._model, self._ids, self._ahead = loader, model, ids, ahead
        self._rows: list[Rows] = []
        self._guesses: list[Guess] | None = None  # None: the next batch is to show them.

    def __len__(self) -> int:
        return len(self._loader)  # type: ignore[arg-type]

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._loader, name)

    def __iter__(self) -> Iterator[Batch]:
        modules = self._model.modules()  # The model may have been sharded since this was made.
        self._rows = [x._operator.rows for x in modules if isinstance(x, TableModule | Collection)]
        # A DataLoader draws its seed now, as it does without this wrapper.
        return self._announced(iter(self._loader))

    def _announced(self, batches: Iterator[Batch]) -> Iterator[Batch]:
        seen: list[tuple[Rows, Inputs]] = []
        current = following = None
        for rows in self._rows:
            rows.observers[id(seen)] = seen
        try:
            while current := following or _Turn.next_of(batches):
                self._announce(current, is_next=True)
                following, failure = None, None
                try:
                    following = _Turn.next_of(batches) if self._ahead else None
                except Exception as error:
                    failure = error  # The batch before it still has its turn.
                if following:
                    self._announce(following, is_next=False)
                yield current.batch
                missed = [rows.withdraw(current) for rows in self._rows]
                if self._ids is None and seen and (self._guesses is None or any(missed)):
                    tensors = dict(tensors_in(current.batch))
                    self._guesses = [x for each in seen if (x := Guess.learn(*each, tensors))]
                seen.clear()
                if failure:
                    raise failure
        finally:
            for rows in self._rows:
                rows.observers.pop(id(seen), None)
                rows.withdraw(current)
                rows.withdraw(following)

    def _announce(self, turn: "_Turn", *, is_next: bool) -> None:
        if turn.announced:
            for rows in self._rows:
                rows.pull_batch(turn)
            return
        for rows, ids in self._look_ups_of(turn.batch):
            rows.prefetch(ids, turn, is_next=is_next)
            turn.announced = True

    def _look_ups_of(self, batch: Batch) -> Iterator[Announcement]:
        if self._ids is None:
            tensors = dict(tensors_in(batch)) if self._guesses else {}
            for guess in self._guesses or ():
                if (ids := guess.ids_in(tensors)) is None:
                    self._guesses = None
                else:
                    yield guess.rows, ids
            return
        given = self._ids(batch)
        for module, ids in given.items() if isinstance(given, Mapping) else [(given, None)]:
            operator = getattr(module, "_operator", None)
            if operator is None or operator.rows not in self._rows:
                raise InvalidArgumentError(
                    "`ids` must return a dict from the model's embeddings to their ids, such as"
                    " {model.users: batch[0]}"
                )
            yield operator.rows, module._flat_ids(ids)


@dataclasses.dataclass(eq=False)
class _Turn:
    batch: Any
    announced: bool = False

    @classmethod
    def next_of(cls, batches: Iterator[Any]) -> "_Turn | None":
        return next(map(cls, batches), None)
