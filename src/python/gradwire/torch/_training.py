"""One job's PyTorch side: it knows every held gradient, and when a step is over."""

import threading
import weakref
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, TypeVar

import torch

from gradwire import Future, Job, SparseTable, Sync, Table
from gradwire._batch import Batch
from gradwire._job import JobHooks
from gradwire.torch._device_lookup import to_host
from gradwire.torch._gradient import RowGradient, add_up
from gradwire.torch._mirror import Mirror, pull_all
from gradwire.torch._rows import Rows
from gradwire.torch._weight import TableWeight

if TYPE_CHECKING:
    from gradwire.torch._module_tables import ModuleTables

T = TypeVar("T")

# Tables are pushed together until their rows have this many floats. The servers then work on those
# while the worker reduces and packs others.
_PUSHED_TOGETHER = 2**16

_all: weakref.WeakSet["Training"] = weakref.WeakSet()
_all_lock = threading.Lock()


def _alive(references: list[weakref.ref[T]]) -> list[T]:
    return [each for reference in references if (each := reference()) is not None]


def is_shared(table: Table | None) -> bool:
    """Whether a step averages several workers' gradients."""
    return table is not None and isinstance(table.consistency, Sync) and table.job.num_workers > 1


class Training(JobHooks):
    """A PyTorch optimizer's step ends the job's too, unless the program is seen to do that.

    A loop may call `job.step()` after the optimizer's. The first time, that call finds the step
    ended and has nothing to do. The optimizer then leaves each step open for `job.step()`, until
    a step goes by without that call.
    """

    def __init__(self, job: Job) -> None:
        self.job = job
        self._thread = threading.current_thread()  # The one that has trained with the job last.
        self.modules: list[ModuleTables] = []  # One for each gwt.Optimizer in use.
        self.mirrors: dict[str, Mirror] = {}  # By table.
        # The dense tables that models have used, with the parameter that each was for.
        self.named_before: dict[str, weakref.ref[torch.Tensor]] = {}
        self.tracked: list[torch.nn.Module] = []  # The modules that were given to job.track.
        # The models that gwt.restore has loaded since the last restore.
        self.loaded: weakref.WeakSet[torch.nn.Module] = weakref.WeakSet()
        # The tables that modules have updated since a restore or a drop, with the handle used.
        self.trained: dict[str, SparseTable] = {}
        # Rates set on tables that no optimizer has taken.
        self.rates_by_hand: dict[str, float] = {}
        self.initializations = 0
        self.restores = int(job._tracker.just_restored)  # One may have come before any module.
        self.used_since_restore = False  # A model has looked up rows, or was given to gwt.restore.
        self.on_restore: list[Callable[[], None]] = []
        self._gradients: list[RowGradient] = []
        self._rows: list[weakref.ref[Rows]] = []

        self._pending: list[Future[None]] = []  # The writes of this step.
        self._updated: set[str] = set()  # The tables that have had this step's update.
        self._waiting: set[ModuleTables] = set()  # Optimizers yet to step since the last backward.
        self._step_open = False  # A PyTorch optimizer has stepped, and the job has not.
        self._follower: ModuleTables | None = None  # The optimizer that ended the last such step.
        self._program_ends_steps = False
        # If an optimizer has just ended the step: how many writes this worker had made by then.
        self._ended_at: int | None = None
        job._process.last_checks.append(self._check_stepped)

    @classmethod
    def of(cls, job: Job) -> "Training":
        if not isinstance(job._hooks, cls):
            job._hooks = cls(job)
            with _all_lock:
                _all.add(job._hooks)
        job._hooks.use_here()
        return job._hooks

    @staticmethod
    def running() -> list["Training"]:
        """Leaves out the workers of other threads, if this thread has one of its own.

        To read a `.grad` while another thread clears it can crash the process.
        """
        with _all_lock:
            running = [each for each in _all if each.job._process.running()]
        here = threading.current_thread()
        if all(each._thread is not here for each in running):
            return running
        return [each for each in running if each._thread is here or not each._thread.is_alive()]

    def use_here(self) -> None:
        self._thread = threading.current_thread()

    def new_weight(self, table: SparseTable, *, trainable: bool) -> TableWeight:
        weight = TableWeight.of(table, self.on_backward, requires_grad=trainable)
        # A gradient outlives a module that is made only for one forward pass.
        self._gradients = [
            each for each in self._gradients if each.fresh or each.weight() is not None
        ]
        self._gradients.append(weight.held)
        return weight

    def watch(self, rows: Rows) -> None:
        self._rows = [weakref.ref(each) for each in (*_alive(self._rows), rows)]

    def gradients(self) -> list[RowGradient]:
        return list(self._gradients)

    def mirrors_by_parameter(self) -> dict[int, Mirror]:
        return {id(mirror.parameter): mirror for mirror in self.mirrors.values()}

    def name_tables(self, mirrors: Iterable[Mirror]) -> None:
        self.named_before |= {each.name: weakref.ref(each.parameter) for each in mirrors}

    def tracked_modules(self) -> list[torch.nn.Module]:
        return [*self.tracked, *(each.module for each in self.modules)]

    # A step, in the order of its events.

    def before_look_up(self) -> None:
        self.use_here()
        self.used_since_restore = True
        self.end_open_step()

    def on_backward(self) -> None:
        self._waiting = set(self.modules)
        self.begin_step()

    def begin_step(self) -> None:
        self._ended_at = None
        self.job._tracker.begin_step()

    def expect(self, writes: Iterable[Future[None]]) -> None:
        """Has the end of the step wait for `writes`."""
        self._pending.extend(writes)

    def apply(self, gradients: Iterable[RowGradient]) -> None:
        """Gives each table one update."""
        by_table: dict[str, list[RowGradient]] = defaultdict(list)
        for gradient in filter(None, gradients):
            by_table[gradient.table.name].append(gradient)
            self.trained[gradient.table.name] = gradient.table
            gradient.settle()
        self._updated.update(by_table)
        batch, floats = Batch(self.job), 0
        # The servers begin on the gradients that are ready, while the others are being reduced.
        for name, own in sorted(by_table.items(), key=lambda each: not each[1][0].is_computed()):
            keys, rows, counts = add_up([whole for each in own if (whole := each.whole())])
            if self.job._rules[name][1]:
                rows = rows + 0.0  # SparseAdam takes -0 for no gradient.
            # A large table goes alone, since only then is it sent while it is being packed.
            if batch and rows.numel() >= _PUSHED_TOGETHER:
                self._send(batch)
                batch, floats = Batch(self.job), 0
            batch.push_rows(self.trained[name], keys, to_host(rows), counts)
            if (floats := floats + rows.numel()) >= _PUSHED_TOGETHER:
                self._send(batch)
                batch, floats = Batch(self.job), 0
        if batch:
            self._pending.append(batch.run())

    def _send(self, batch: Batch) -> None:
        self._pending.append(batch.run())
        self._pending[-1].done()  # This takes the answers that have come, which makes room.

    def after_plain_step(self) -> None:
        self._step_open = True
        # An idle optimizer must not keep the step open, as other workers' look-ups wait for it.
        more_to_come = any(
            each is self._follower or each.has_new_gradients() for each in self._waiting
        ) or any(each.fresh for each in self._gradients if each.has_optimizer())
        if not (self._program_ends_steps or more_to_come):
            self.end_open_step()

    def end_open_step(self) -> None:
        """Ends a step that a PyTorch optimizer left open, as the next action needs its update."""
        if self._step_open:
            self._program_ends_steps = False
            self.end_step()
            self._ended_at = self.job._writes.total()

    def end_step(
        self, by: "ModuleTables | None" = None, meanwhile: Callable[[], None] = lambda: None
    ) -> None:
        if by is not None:
            self._waiting.discard(by)
        if self._step_open:
            self._follower = by
        self.job._tracker.check_claimed()
        self._apply_loose(each for each in self._gradients if not each.has_optimizer())
        self.job._end_step(meanwhile=meanwhile)

    def before_step(self) -> bool:
        ended_at, self._ended_at = self._ended_at, None
        self._program_ends_steps |= self._step_open or ended_at is not None
        if ended_at == self.job._writes.total():
            return False
        self._apply_loose(self._gradients)
        return True

    def after_step(self) -> None:
        self.use_here()
        self._step_open = False
        self._updated.clear()
        self._wait()
        for rows in _alive(self._rows):
            rows.after_step()

    # The job's other events.

    def before_align(self) -> None:
        self.end_open_step()
        # An edit to a synchronous table would open a step, so it is kept until the next step.
        for mirror in self.mirrors.values():
            if mirror.table is None or not isinstance(mirror.table.consistency, Sync):
                self.expect(mirror.send_edits())
        self._wait()

    def after_align(self) -> None:
        pull_all(self.job, self.mirrors.values(), keep_edits=True)
        for rows in _alive(self._rows):
            rows.forget_rows()

    def before_save(self) -> None:
        self._check_stepped()
        self.end_open_step()
        for module in self.modules:
            module.send_changes()
        self._wait()

    def after_restore(self) -> None:
        self.restores += 1
        self.used_since_restore = False
        self.trained.clear()
        self.loaded.clear()
        self.rates_by_hand.clear()
        self._step_open, self._ended_at = False, None
        for gradient in self._gradients:
            gradient.fresh = False
        for rows in _alive(self._rows):
            rows.forget_rows()
        for module in self.modules:
            module.take_settings()
        for callback in self.on_restore:
            callback()

    def after_warm_start(self, tables: Iterable[str]) -> None:
        pull_all(self.job, [self.mirrors[name] for name in tables if name in self.mirrors])
        for rows in _alive(self._rows):
            rows.forget_rows()

    def after_new_rate(self, table: Table) -> None:
        self.rates_by_hand[table.name] = table._rule.lr
        for module in self.modules:
            module.show_rate(table)

    def after_drop(self, name: str) -> None:
        # The program starts afresh, so the next model must not get what is left of the restored
        # one.
        if name in self.named_before or any(each.table.name == name for each in self._gradients):
            self.job._tracker.end_restore()
            self.loaded.clear()
        self.forget_table(name)

    def forget_table(self, name: str) -> None:
        self.trained.pop(name, None)
        self.rates_by_hand.pop(name, None)
        self._gradients = [each for each in self._gradients if each.table.name != name]
        self._rows = [weakref.ref(each) for each in _alive(self._rows) if not each.uses(name)]
        for module in list(self.modules):
            if module.uses(name):
                module.retire(f"its table {name!r} has been dropped")
        self.mirrors.pop(name, None)
        self.named_before.pop(name, None)

    def _apply_loose(self, gradients: Iterable[RowGradient]) -> None:
        """Applies the gradients that no optimizer has stepped, and clears them, as none will."""
        loose = [each for each in gradients if each.fresh and each.table.name not in self._updated]
        self.apply(loose)
        for gradient in loose:
            gradient.clear()

    def _wait(self) -> None:
        pending, self._pending = self._pending, []
        failures = [failure for write in pending if (failure := write.exception())]
        if failures:
            raise failures[0]

    def _check_stepped(self) -> None:
        for gradient in self._gradients:
            gradient.check_stepped()
