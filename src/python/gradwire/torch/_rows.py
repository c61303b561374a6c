"""The look-ups behind a module, and their prefetching."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from gradwire import Async, InvalidArgumentError, ReaderTable
from gradwire.torch._device_lookup import DeviceLookup
from gradwire.torch._inputs import Inputs
from gradwire.torch._lookup import Layout, Lookup, NativeLookup

if TYPE_CHECKING:
    from gradwire.torch._table_module import TableModule
    from gradwire.torch._weight import TableWeight

_MOST_BATCHES_AHEAD = 4
_MOST_OBSERVED = 1024  # A loop may have been left while its iterator lives on.


@dataclass(eq=False)
class _Ahead:
    """A look-up that has been announced."""

    batch: object  # The look-ups of one batch have the same object here.
    layout: Layout
    ids: list[Tensor]
    lookup: Lookup
    version: list[tuple[int, int]] | None = None  # The tables' versions when the pull began.


class Rows:
    """A prefetched batch is pulled once, as soon as no update of this worker's can come before it.

    To pull sooner would mean pulling the rows that the step changes twice, which costs more than
    it saves, since batches share their frequent ids.
    """

    def __init__(self, members: Sequence["TableModule"], table_of: Sequence[int]) -> None:
        """There is a member for each table. `table_of` has each feature's index among them."""
        self.members, self.table_of = list(members), tuple(table_of)
        self.widths = [members[table].embedding_dim for table in table_of]
        self.training = members[0]._training
        # Each `gwt.prefetch` that runs has a list here, which collects the inputs of look-ups.
        self.observers: dict[int, list[tuple[Rows, Inputs]]] = {}
        self._ahead: list[_Ahead] = []
        self._step_trains = False
        self.training.watch(self)

    def weights(self) -> list["TableWeight"]:
        return [each.checked_weight() for each in self.members]

    def uses(self, table: str) -> bool:
        return any(each.table.name == table for each in self.members)

    def look_up(self, inputs: Inputs, *, joined: bool, grad: bool) -> tuple[list[Tensor], Lookup]:
        """`grad` says whether the caller has autograd enabled."""
        layout, training = self._describe()
        for member in training if grad else []:
            member.check_trainable()
        self.training.before_look_up()
        self._step_trains |= grad and bool(training)
        for seen in self.observers.values():
            if len(seen) < _MOST_OBSERVED:
                seen.append((self, inputs))
        features = inputs.split()
        ids = [each.ids for each in features]
        if ahead := self._take_prefetched(layout, ids):
            self._pull(ahead)
        if isinstance(table := layout.tables[0], ReaderTable):
            # The pin also brings the dense layers of gwt.load's models to the same checkpoint.
            with table.reader.pinned():
                lookup = _begin(layout, ids, pulls=True)
                return lookup.pool(features, joined), lookup
        lookup = ahead.lookup if ahead else _begin(layout, ids, pulls=True)
        results = lookup.pool(features, joined)
        if len(training) < len(self.members):
            self._keep_frozen(layout, ids, training)
        return results, lookup

    def prefetch(self, ids: Sequence[Tensor], batch: object, *, is_next: bool = False) -> None:
        """Announces each feature's flat ids. `is_next` says that no step comes before their use."""
        if self.members[0].reads_only:
            return  # Nothing says when a reader's rows would be out of date.
        layout, training = self._describe()
        with torch.inference_mode(False):  # The batch may be one for training.
            own = [each.clone() for each in ids]
            self._ahead.append(_Ahead(batch, layout, own, _begin(layout, own, pulls=False)))
        if len({id(each.batch) for each in self._ahead}) > _MOST_BATCHES_AHEAD:
            self.withdraw(self._ahead[0].batch)
        trains = torch.is_grad_enabled() and any(x.training for x in training)
        if is_next or not (self._step_trains or (trains and self._ahead[0].batch is not batch)):
            self._pull(self._ahead[-1])

    def pull_batch(self, batch: object) -> None:
        for ahead in self._ahead:
            if ahead.batch is batch:
                self._pull(ahead)

    def withdraw(self, batch: object) -> bool:
        """Returns whether any of the batch's look-ups had not been made."""
        before = len(self._ahead)
        self._ahead = [each for each in self._ahead if each.batch is not batch]
        return len(self._ahead) < before

    def after_step(self) -> None:
        self._step_trains = False
        if self._ahead:
            self.pull_batch(self._ahead[0].batch)

    def forget_rows(self) -> None:
        self._step_trains = False
        for ahead in self._ahead:
            ahead.version = None

    def _describe(self) -> tuple[Layout, list["TableModule"]]:
        """Also returns the members that are not frozen."""
        members, weights = self.members, self.weights()
        with torch._C.DisableTorchFunctionSubclass():
            dtype = common_type([each.dtype for each in weights])
            training = [x for x, own in zip(members, weights, strict=True) if own.requires_grad]
        layout = Layout(
            tuple(each.table for each in members),
            tuple(each._pooling() for each in members),
            tuple(each._left_out() for each in members),
            self.table_of,
            dtype,
        )
        return layout, training

    def _keep_frozen(
        self, layout: Layout, ids: list[Tensor], training: list["TableModule"]
    ) -> None:
        """No push saves a frozen module's rows from expiry or eviction, so its look-ups do."""
        calls = []
        for member, features in zip(self.members, layout.features_by_table(), strict=True):
            table = member.table
            if features and (table._expires or table._evicts_at_cap) and member not in training:
                calls.append(table.keep_async(torch.cat([ids[i] for i in features]).cpu()))
        for call in calls:
            call._block()

    def _pull(self, ahead: _Ahead) -> None:
        """Does nothing if the rows that were pulled still hold."""
        job, steps = self.training.job, self.training.job.steps
        # Unless a table is Async, a row also depends on the step in which it is pulled.
        version = [
            (0 if isinstance(table.consistency, Async) else steps, job._writes[table.name])
            for table in ahead.layout.tables
        ]
        if ahead.version != version:
            with torch.inference_mode(False):
                ahead.lookup.pull()
            ahead.version = version

    def _take_prefetched(self, layout: Layout, ids: list[Tensor]) -> _Ahead | None:
        for ahead in self._ahead:
            same_place = ahead.layout == layout and ahead.ids[0].device == ids[0].device
            if same_place and all(map(torch.equal, ahead.ids, ids)):
                self._ahead.remove(ahead)
                return ahead
        return None


def common_type(types: Sequence[torch.dtype]) -> torch.dtype:
    common = types[0]
    for each in types:
        if each != common:
            common = torch.promote_types(common, each)
    return common


def _begin(layout: Layout, ids: Sequence[Tensor], *, pulls: bool) -> Lookup:
    if len(devices := {each.device for each in ids}) > 1:
        raise InvalidArgumentError(f"the ids of one look-up must be on one device, not {devices}")
    native = ids[0].is_cpu and layout.dtype == torch.float32 and "max" not in layout.modes
    return (NativeLookup if native else DeviceLookup)(layout, ids, pulls=pulls)
