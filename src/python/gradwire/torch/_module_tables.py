"""The work behind a gwt.Optimizer: it keeps a module, its groups and its tables in agreement."""

import enum
import weakref
from typing import Any

import torch

import gradwire as gw
from gradwire._batch import Batch
from gradwire._tracking import MODEL
from gradwire.torch._dense import DenseTables, Rules
from gradwire.torch._mirror import Mirror, Reading, pull_all
from gradwire.torch._model import Contents, TrackedModel, unwrap
from gradwire.torch._moments import check_unused
from gradwire.torch._row_groups import RowGroup
from gradwire.torch._serving import check_not_loaded
from gradwire.torch._settings import Group, first_of, lead_for, rule_of, settings_for, settings_of
from gradwire.torch._table_module import TableModule, trainable_in
from gradwire.torch._training import Training
from gradwire.torch._weight import TableWeight

_wrapped: weakref.WeakSet[torch.optim.Optimizer] = weakref.WeakSet()


def check_not_wrapped(optimizer: torch.optim.Optimizer) -> None:
    if optimizer in _wrapped:
        raise gw.FailedPreconditionError(
            "this optimizer has been given to a gwt.Optimizer; step that one, and give it to the"
            " GradScaler"
        )


class _Source(enum.Enum):
    """Where a new optimizer's weights and moments come from."""

    MODULE = enum.auto()  # The module's own weights, with no moments.
    CHECKPOINT = enum.auto()  # The restore that has just been made.
    LOADED = enum.auto()  # The module as gwt.restore and the program left it; moments if they fit.


class _RuleGroups(torch.optim.Optimizer):
    """Holds the groups for one of Gradwire's optimizers, as a wrapped one does for itself."""

    def __init__(self, rule: gw.Optimizer, parameters: list[torch.Tensor]) -> None:
        self.rule = rule
        super().__init__([{"params": parameters}], {"lr": 0.0} | settings_of(rule))


class ModuleTables:
    def __init__(
        self,
        job: gw.Job,
        module: torch.nn.Module,
        optimizer: gw.Optimizer | torch.optim.Optimizer,
        prefix: str,
        options: dict[str, Any],
    ) -> None:
        check_not_loaded(module)
        self.module = module
        self.prefix = prefix
        self.training = training = Training.of(job)
        contents = Contents.of(module)
        if isinstance(optimizer, gw.Optimizer):
            optimizer = _RuleGroups(optimizer, [*contents.parameters.values()])
        check_unused(optimizer.state)
        self.inner: torch.optim.Optimizer = optimizer
        self._first_groups = self._known_groups = len(optimizer.param_groups)
        self._row_groups: list[RowGroup] = []
        self.has_stepped = False
        self._retired: str | None = None  # Why the optimizer is out of use, if it is.
        # After a restart, an earlier process of this rank has already made the setup's edits.
        self._repeats_setup = job._rejoined
        self._dense = DenseTables(training, self, prefix, options, self._rule(optimizer.defaults))

        rules = self._rules(0)
        source = self._source_of_weights(contents)
        self._add_row_groups()
        # The program may have changed the model since gwt.restore loaded it.
        kept = list(contents.parameters.values()) if source is _Source.LOADED else []
        values = [each.detach().clone() for each in kept]
        self._dense.open(
            contents.parameters,
            rules,
            resumes=source is not _Source.MODULE,
            must_fit=source is _Source.CHECKPOINT,
        )
        training.modules.append(self)
        _wrapped.add(optimizer)
        self._begin_settings(source)
        self._track(source)
        for parameter, own in zip(kept, values, strict=True):
            parameter.detach().copy_(own)

    def groups(self) -> list[Group]:
        """Groups that were added later come last, as they do in PyTorch."""
        own = self.inner.param_groups
        for group in self._row_groups:
            # A scheduler on the wrapped optimizer shows here at once. Any other change waits for
            # the step, since the program may be about to make it in this group too.
            scheduled = group.lead is not None and "initial_lr" in own[group.lead.index]
            if scheduled and "initial_lr" not in group:
                group.follow(own)
        return [*own[: self._first_groups], *self._row_groups, *own[self._first_groups :]]

    def dense_tables(self) -> list[gw.Table]:
        return [table for _, _, table in self._trained()]

    def trained_tables(self) -> list[gw.Table]:
        return [*self.dense_tables(), *(group.table for group in self._row_groups)]

    def has_new_gradients(self) -> bool:
        return any(mirror.has_new_gradient() for _, mirror, _ in self._trained())

    def step(self) -> None:
        training = self.training
        training.begin_step()
        self.has_stepped = True
        self.send_changes(stepping=True)
        # An asynchronous table's new values come back with its push. Any other has them only once
        # the step has ended.
        batch, early, late = Batch(training.job), list[Mirror](), list[Mirror]()
        for _, mirror, table in self._trained():
            gradient = mirror.gradient(lazy=self._counts_steps())
            if gradient is not None:
                batch.push(table, gradient, copy=False)
                mirror.settle()
            if gradient is not None or mirror.parameter.requires_grad:
                (early if isinstance(table.consistency, gw.Async) else late).append(mirror)
        readings = [Reading(batch, early)]
        training.expect(readings[0].calls)
        training.apply(each for group in self._row_groups for each in group.gradients)
        if not isinstance(self.inner, _RuleGroups):
            # The wrapped optimizer's zero_grad would not reach these.
            for weight in (each for group in self._row_groups for each in group["params"]):
                weight.grad = None
        training.end_step(self, lambda: readings.append(Reading(Batch(training.job), late)))
        for reading in readings:
            reading.take()

    def drop_row_gradients(self) -> None:
        for gradient in (each for group in self._row_groups for each in group.gradients):
            gradient.clear()

    def pull(self) -> None:
        pull_all(self.training.job, self._dense.mirrors())

    def undo_repeated_setup(self) -> None:
        if self._repeats_setup:
            self._repeats_setup = False
            self.pull()

    def send_changes(self, *, stepping: bool = False) -> None:
        """Sends the program's edits of the parameters and of the groups."""
        self.undo_repeated_setup()
        self.take_new_groups()
        expect, counts = self.training.expect, self._counts_steps()
        settings = {
            id(each): settings_for(self._dense.default_rule, each)
            for each in self.inner.param_groups
        }
        for group, mirror, table in self._trained():
            counted = int(stepping and mirror.parameter.grad is not None) if counts else None
            expect(table._tune(settings[id(group)], counted=counted))
        for rows in (each for each in self._row_groups if each.gradients):
            rows.follow(self.inner.param_groups)
            counts = rows.lead is not None and rows.lead.counts_steps
            counted = int(stepping and any(rows.gradients)) if counts else None
            expect(rows.table._tune(rows.settings(), counted=counted))
        for mirror in self._dense.mirrors():
            expect(mirror.send_edits())

    def take_new_groups(self) -> None:
        if self._known_groups < len(self.inner.param_groups):
            rules = self._rules(self._known_groups)
            self._known_groups = len(self.inner.param_groups)
            self._dense.add(Contents.of(self.module).parameters, rules)
            self._add_row_groups()

    def take_settings(self, *, keep_scheduled: bool = False) -> None:
        """Has the groups show the settings that their tables have."""
        groups, trained = self.inner.param_groups, self._trained()
        scheduled = [keep_scheduled and "initial_lr" in group for group in groups]
        for group, keeps in zip(groups, scheduled, strict=True):
            tables = [table for own, _, table in trained if own is group]
            # A parameter that the checkpoint lacks is to follow the others of its group.
            changed = [table for table in tables if table._rule != table._opened_with]
            if tables and not keeps:
                _show(group, (changed or tables)[0])
        for rows in self._row_groups:
            if rows.lead is None or not scheduled[rows.lead.index]:
                _show(rows, rows.table)
                rows.follow(groups, only_note=True)

    def show_rate(self, table: gw.Table) -> None:
        """Shows a rate that was set on the table, in each group that has no other table."""
        for rows in self._row_groups:
            if rows.table.name == table.name:
                rows["lr"] = self.training.rates_by_hand.pop(table.name, table._rule.lr)
        trained = self._trained()
        for group, mirror, _ in trained:
            if mirror.name == table.name and sum(own is group for own, _, _ in trained) == 1:
                group["lr"] = table._rule.lr

    def give_up(self, weight: TableWeight, to: torch.optim.Optimizer) -> None:
        """Hands the weight to the optimizer `to`. Its group stays, since a scheduler counts it."""
        for group in self._row_groups:
            if weight.held in group.gradients and self._trains_rows_apart(to):
                group.gradients.remove(weight.held)
                group["params"] = [each for each in group["params"] if each is not weight]
                weight.held.owners.discard(self)

    def move_parameter(self, mirror: Mirror, table: str) -> None:
        self._dense.move(mirror, table)
        self.take_settings()

    def uses(self, table: str) -> bool:
        names = [each.name for each in self._dense.mirrors()]
        return table in names or any(group.table.name == table for group in self._row_groups)

    def retire(self, cause: str) -> None:
        self._retired = cause
        self._dense.release()
        self.training.modules.remove(self)
        _wrapped.discard(self.inner)
        for gradient in (each for group in self._row_groups for each in group.gradients):
            gradient.owners.discard(self)
            gradient.leads.pop(self.inner, None)

    def check_in_use(self) -> None:
        if self._retired:
            raise gw.FailedPreconditionError(f"this optimizer is out of use: {self._retired}")

    def _trained(self) -> list[tuple[Group, Mirror, gw.DenseTable]]:
        mirrors = {id(each.parameter): each for each in self._dense.mirrors()}
        return [
            (group, mirror, mirror.table)
            for group in self.inner.param_groups
            for parameter in group["params"]
            if (mirror := mirrors.get(id(parameter))) and mirror.table
        ]

    def _source_of_weights(self, contents: Contents) -> _Source:
        """Refuses a module that would take over another model's weights unasked."""
        training = self.training
        replaces_model = self._dense.belong_to_another(contents.parameters)
        for embedding in self._embeddings():
            if not embedding.freeze:
                embedding.check_own_rows(replaces_model=replaces_model)
        mirrors = training.mirrors_by_parameter()
        earlier = [
            mirrors[id(each)] for each in contents.parameters.values() if id(each) in mirrors
        ]
        was_trained = any(each.trainer and each.trainer.has_stepped for each in earlier)
        if was_trained or not training.job._tracker.just_restored:
            return _Source.MODULE
        if any(unwrap(each) in training.loaded for each in self.module.modules()):
            return _Source.LOADED
        # A restore that no model has made use of is meant for this one.
        if replaces_model and training.used_since_restore:
            raise gw.FailedPreconditionError(
                "the last restore went to an earlier model with these names. To load this one too,"
                " call gwt.restore(job, folder, model) first. To start it afresh, drop the tables"
                " with job.drop_table, or give it another prefix"
            )
        # Beside a model that gwt.restore has loaded, another may be new, as a student is.
        is_new = training.loaded and self.prefix not in training.job._tracker.saved(MODEL)
        return _Source.MODULE if is_new else _Source.CHECKPOINT

    def _begin_settings(self, source: _Source) -> None:
        training = self.training
        # Dense tables with no saved settings show that a loaded model begins a new schedule.
        if source is _Source.LOADED and all(t._rule == t._opened_with for t in self.dense_tables()):
            for group in self._row_groups:
                group.update(settings_of(group.table._opened_with))
        elif source is not _Source.MODULE or training.job._rejoined:
            self.take_settings(keep_scheduled=True)
        for group in self._row_groups:
            if group.table.name in training.rates_by_hand:
                group["lr"] = training.rates_by_hand.pop(group.table.name)
            group.follow(self.inner.param_groups)

    def _track(self, source: _Source) -> None:
        tracker = self.training.job._tracker
        peers = [each.module for each in self.training.modules if each.prefix == self.prefix]
        model = TrackedModel(self.training, peers, self.prefix)
        # Steps may have come between a restore and the first optimizer of its model.
        loads = source is _Source.CHECKPOINT or not tracker.just_restored
        tracker.add({MODEL + self.prefix: model}, load=loads)
        if source is _Source.LOADED and not tracker.saved(MODEL):
            model.load(None, strict=False)  # The saved tables may have other names.

    def _embeddings(self) -> list[TableModule]:
        return trainable_in(self.module.modules())

    def _trains_rows_apart(self, other: torch.optim.Optimizer) -> bool:
        """Whether `other`, which has an embedding's weight, is to step beside this optimizer."""
        own = {id(parameter) for group in self.inner.param_groups for parameter in group["params"]}
        theirs = (parameter for group in other.param_groups for parameter in group["params"])
        return other not in _wrapped and own.isdisjoint(map(id, theirs))

    def _counts_steps(self) -> bool:
        return type(self.inner) is torch.optim.SparseAdam

    def _rule(self, group: Group) -> gw.Optimizer:
        return (
            self.inner.rule if isinstance(self.inner, _RuleGroups) else rule_of(self.inner, group)
        )

    def _rules(self, first_new: int) -> Rules:
        """Returns each parameter's rule. A layer of an earlier group may have left the module."""
        own, rules = {id(each) for each in self.module.parameters()}, {}
        for index, group in enumerate(self.inner.param_groups):
            rule = self._rule(first_of(self.inner, index))
            for parameter in group["params"]:
                if id(parameter) not in own and parameter.requires_grad and index >= first_new:
                    raise gw.InvalidArgumentError(
                        "the optimizer has a parameter of another module; give gwt.Optimizer one"
                        " that holds them all, such as an nn.ModuleDict"
                    )
                if parameter.is_complex():
                    raise gw.InvalidArgumentError("the servers cannot train a complex parameter")
                rules[id(parameter)] = rule
        return rules

    def _add_row_groups(self) -> None:
        places = {
            id(parameter): index
            for index, group in enumerate(self.inner.param_groups)
            for parameter in group["params"]
        }
        for weight in (each.checked_weight() for each in self._embeddings()):
            gradient, index = weight.held, places.get(id(weight))
            if index is None and any(map(self._trains_rows_apart, gradient.leads)):
                continue
            group = next((g for g in self._row_groups if g.table.name == gradient.table.name), None)
            if group is None:
                gradient.table._ask_settings()
                # An earlier optimizer's schedule is no part of this one's.
                anew = gradient.table.name in self.training.trained
                self._row_groups.append(group := RowGroup(gradient.table, as_opened=anew))
            if gradient not in group.gradients:
                group.gradients.append(gradient)
            gradient.owners.add(self)
            # A GradScaler must come upon each parameter once.
            group["params"] = [each for each in group["params"] if each is not weight]
            if index is None:
                group["params"].append(weight)
            elif group.lead is None:
                group.lead = lead_for(gradient, self.inner, index)


def _show(group: Group, table: gw.Table) -> None:
    for name, value in settings_of(table._rule).items():
        if name == "lr" and value != table._opened_with.lr:
            # A scheduler that is made later takes this as its base.
            group.setdefault("initial_lr", table._opened_with.lr)
        if name in group:
            group.update({name: value})
