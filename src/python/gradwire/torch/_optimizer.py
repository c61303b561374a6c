import weakref
from collections.abc import Callable
from typing import Any

import torch

import gradwire as gw
from gradwire._job import ConsistencyLike, Wire
from gradwire._tracking import MODEL
from gradwire.torch._dense import DenseTables
from gradwire.torch._embedding import TableModule
from gradwire.torch._mirror import Mirror, pull_all
from gradwire.torch._model import Contents, TrackedModel, unwrap
from gradwire.torch._moments import check_count, count_step, has_moments
from gradwire.torch._row_groups import RowGroup
from gradwire.torch._settings import Group, first_of, rule_of, settings_for, settings_of
from gradwire.torch._training import Training

_wrapped: weakref.WeakSet[torch.optim.Optimizer] = weakref.WeakSet()


def check_not_wrapped(optimizer: torch.optim.Optimizer) -> None:
    if optimizer in _wrapped:
        raise gw.FailedPreconditionError(
            "this optimizer has been given to a gwt.Optimizer; step that one, and give it to the"
            " GradScaler"
        )


class Optimizer(torch.optim.Optimizer):
    """Keeps a module's dense parameters on the servers, each in the dense table `prefix + name`.

    All workers construct it, and all start from worker 0's parameters unless the tables have been
    restored. `optimizer` is one of Gradwire's, or PyTorch's SGD, Adagrad, Adam, AdamW or
    SparseAdam, whose groups it shares. After those comes a group for each embedding's table.
    What the groups show is what the next step uses.
    """

    def __init__(
        self,
        job: gw.Job,
        module: torch.nn.Module,
        optimizer: gw.Optimizer | torch.optim.Optimizer,
        *,
        consistency: ConsistencyLike = "async",
        wire: Wire = "float32",
        prefix: str = "",
    ) -> None:
        self.module = module
        self.prefix = prefix
        self._job = job
        self._training = training = Training.of(job)
        self._retired: str | None = None
        self._row_groups: list[RowGroup] = []
        # What the program does before its first step, the job has had done already.
        self._repeats_setup = job._rejoined
        contents = Contents.of(module)
        if isinstance(optimizer, gw.Optimizer):
            self._inner = _Groups(optimizer, [*contents.parameters.values()])
        else:
            _check_unused(optimizer.state)
            self._inner = optimizer
        # PyTorch's constructor sets up the hooks. The groups are the wrapped optimizer's.
        super().__init__([{"params": []}], self._inner.defaults)

        options = {"consistency": consistency, "wire": wire}
        self._dense = DenseTables(
            training, self, prefix, options, self._rule_of(self._inner.defaults)
        )
        rules = self._rules_by_parameter()
        embeddings = [each for each in module.modules() if isinstance(each, TableModule)]
        replaces_model = self._dense.belong_to_another(contents.parameters)
        for embedding in embeddings:
            if not embedding.freeze:
                embedding.check_own_rows(replaces_model=replaces_model)
        self._add_row_groups(embeddings)
        own_values = _values_of(contents) if unwrap(module) in training.loaded else None
        self._dense.open(contents.parameters, rules)
        self._groups_seen = len(self._inner.param_groups)
        training.optimizers.append(self)
        _wrapped.add(self._inner)

        if job._tracker.just_restored or job._rejoined:
            self.take_settings(keep_scheduled=True)
        for group in self._row_groups:
            by_hand = training.rates_by_hand.pop(group.table.name, None)
            if by_hand is not None:
                group["lr"] = by_hand
            group.follow(self._inner.param_groups)
        peers = [each.module for each in training.optimizers if each.prefix == prefix]
        job._tracker.add({MODEL + prefix: TrackedModel(training, peers, prefix)})
        # The program may have changed the model since gwt.restore loaded it.
        for tensor, values in own_values or ():
            tensor.detach().copy_(values)

    @property
    def param_groups(self) -> list[Group]:
        groups = self._inner.param_groups
        for group in self._row_groups:
            # A scheduler on the wrapped optimizer shows here at once. Any other change waits for
            # the step, since the program may be about to make it in this group too.
            scheduled = group.lead is not None and "initial_lr" in groups[group.lead.index]
            if scheduled and "initial_lr" not in group:
                group.follow(groups)
        # Groups that were added later come last, as a scheduler expects.
        first = getattr(self, "_first_groups", len(groups))
        return [*groups[:first], *self._row_groups, *groups[first:]]

    @param_groups.setter
    def param_groups(self, groups: list[Group]) -> None:
        if groups:
            raise gw.InvalidArgumentError("change the groups in place, or call add_param_group")

    @property
    def state(self) -> Any:
        """It holds only a count of steps; see _moments.py."""
        return self._inner.state

    @state.setter
    def state(self, state: Any) -> None:
        self._inner.state = state

    def add_param_group(self, param_group: Group) -> None:
        if hasattr(self, "_dense"):
            self._inner.add_param_group(param_group)
            self._take_new_groups()

    def zero_grad(self, set_to_none: bool = True) -> None:
        self._drop_repeated_setup()
        super().zero_grad(set_to_none)

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Pushes the gradients, ends the job's step, and pulls the new parameters."""
        if self._retired:
            raise gw.FailedPreconditionError(f"this optimizer is out of use: {self._retired}")
        loss = None
        if closure is not None:
            with torch.enable_grad():
                loss = closure()
        training, inner = self._training, self._inner
        for hook in inner._optimizer_step_pre_hooks.values():
            hook(inner, (inner,), {})
        if (first := self._first_parameter()) is not None:
            _check_unused(self.state)
            count_step(self, first, training, self._tables())
        training.begin_step()
        self._inner._opt_called = True  # type: ignore[attr-defined] # Its scheduler looks for this.
        self.send_changes(stepping=True)
        trained = []
        for _, mirror in self._trained():
            gradient = mirror.gradient(lazy=self._counts_steps())
            if gradient is not None and mirror.table is not None:
                training.expect([mirror.table.push_async(gradient, copy=False)])
            if gradient is not None or mirror.parameter.requires_grad:
                trained.append(mirror)
        training.apply(each for group in self._row_groups for each in group.gradients)
        # The wrapped optimizer's zero_grad would not reach these.
        for group in () if isinstance(self._inner, _Groups) else self._row_groups:
            for weight in group["params"]:
                weight.held.clear()
        training.end_step(self)
        pull_all(trained)
        for after in inner._optimizer_step_post_hooks.values():
            after(inner, (inner,), {})
        return loss

    def pull(self) -> None:
        """Reads the parameters from the servers, in place of any edits since the last step."""
        pull_all(self._dense.mirrors())

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        groups, saved = self.param_groups, state_dict["param_groups"]
        if len(saved) != len(groups):
            raise gw.InvalidArgumentError(f"the state has {len(saved)} groups, not {len(groups)}")
        _check_unused(state_dict["state"])
        count = max(
            (float(each["step"]) for each in state_dict["state"].values() if each), default=0
        )
        check_count(self, count, self._training, self._tables())
        if (first := self._first_parameter()) is not None:
            self.state[first] = {"step": torch.tensor(count, dtype=torch.float64)}
        for group, settings in zip(groups, saved, strict=True):
            for name in settings.keys() - {"params", "param_names"}:
                group[name] = settings[name]

    def __reduce_ex__(self, protocol: object) -> Any:
        raise gw.FailedPreconditionError(
            "a gwt.Optimizer cannot be copied or pickled, since its state is on the servers. Save"
            " it with job.save(folder), and load it with job.restore"
        )

    # The rest is for gradwire.torch itself.

    def dense_tables(self) -> list[gw.Table]:
        return [mirror.table for _, mirror in self._trained() if mirror.table is not None]

    def uses(self, table: str) -> bool:
        tables = [*self._dense.mirrors(), *(group.table for group in self._row_groups)]
        return any(each.name == table for each in tables)

    def retire(self, cause: str) -> None:
        self._retired = cause
        self._dense.release()
        if self in self._training.optimizers:
            self._training.optimizers.remove(self)
        _wrapped.discard(self._inner)
        for gradient in (each for group in self._row_groups for each in group.gradients):
            gradient.leads.pop(self, None)
            gradient.leads.pop(self._inner, None)

    def move_parameter(self, mirror: Mirror, table: str) -> None:
        self._dense.move(mirror, table)
        self.take_settings()

    def send_changes(self, *, stepping: bool = False) -> None:
        """Sends the program's edits of the parameters and of the groups."""
        self._drop_repeated_setup()
        self._take_new_groups()
        expect, counts = self._training.expect, self._counts_steps()
        for group, mirror in self._trained():
            if (table := mirror.table) is not None:
                counted = int(stepping and mirror.parameter.grad is not None) if counts else None
                expect(table._tune(settings_for(table._opened_with, group), counted=counted))
        for group in self._row_groups:
            group.follow(self._inner.param_groups)
            counts = group.lead is not None and group.lead.counts_steps
            counted = int(stepping and any(group.gradients)) if counts else None
            expect(group.table._tune(group.settings(), counted=counted))
        for mirror in self._dense.mirrors():
            expect(mirror.send_edits())

    def take_settings(self, *, keep_scheduled: bool = False) -> None:
        """Has the groups show the settings that their tables have."""
        groups = self._inner.param_groups
        scheduled = [keep_scheduled and "initial_lr" in group for group in groups]
        trained = self._trained()
        for group, keeps in zip(groups, scheduled, strict=True):
            tables = [
                each.table for own, each in trained if own is group and each.table is not None
            ]
            # A parameter that the checkpoint lacks is to follow the others of its group.
            changed = [table for table in tables if table._rule != table._opened_with]
            if tables and not keeps:
                _show(group, (changed or tables)[0])
        for rows in self._row_groups:
            if rows.lead is None or not scheduled[rows.lead.index]:
                _show(rows, rows.table)
                rows.follow(groups, only_note=True)

    def show_rate(self, table: gw.Table) -> None:
        for group in self._row_groups:
            if group.table.name == table.name:
                group["lr"] = self._training.rates_by_hand.pop(table.name, table._rule.lr)
        trained = self._trained()
        for group, mirror in trained:
            if mirror.name == table.name and sum(own is group for own, _ in trained) == 1:
                group["lr"] = table._rule.lr

    def _trained(self) -> list[tuple[Group, Mirror]]:
        mirrors = {id(each.parameter): each for each in self._dense.mirrors()}
        return [
            (group, mirrors[id(parameter)])
            for group in self._inner.param_groups
            for parameter in group["params"]
            if id(parameter) in mirrors
        ]

    def _tables(self) -> list[gw.Table]:
        return [*self.dense_tables(), *(group.table for group in self._row_groups)]

    def _first_parameter(self) -> torch.Tensor | None:
        return next((each for group in self.param_groups for each in group["params"]), None)

    def _counts_steps(self) -> bool:
        return type(self._inner) is torch.optim.SparseAdam

    def _rule_of(self, group: Group) -> gw.Optimizer:
        return self._inner.rule if isinstance(self._inner, _Groups) else rule_of(self._inner, group)

    def _rules_by_parameter(self, first: int = 0) -> dict[int, gw.Optimizer]:
        """The optimizers that the tables are opened with."""
        own, rules = {id(each) for each in self.module.parameters()}, {}
        for index, group in enumerate(self._inner.param_groups):
            for parameter in group["params"]:
                # One of an earlier group may have been taken out of the module since.
                if id(parameter) not in own and parameter.requires_grad and index >= first:
                    raise gw.InvalidArgumentError(
                        "the optimizer has a parameter of another module; give gwt.Optimizer one"
                        " that holds them all, such as an nn.ModuleDict"
                    )
                if parameter.is_complex():
                    raise gw.InvalidArgumentError("the servers cannot train a complex parameter")
                rules[id(parameter)] = self._rule_of(first_of(self._inner, index))
        return rules

    def _add_row_groups(self, embeddings: list[TableModule]) -> None:
        places = {
            id(parameter): index
            for index, group in enumerate(self._inner.param_groups)
            for parameter in group["params"]
        }
        self._first_groups = getattr(self, "_first_groups", len(self._inner.param_groups))
        for weight in {id(each.weight): each.checked_weight() for each in embeddings}.values():
            gradient, index = weight.held, places.get(id(weight))
            others = [each for each in gradient.leads if not isinstance(each, Optimizer)]
            others = [each for each in others if each not in _wrapped and each is not self._inner]
            if index is None and others and not isinstance(self._inner, _Groups):
                continue  # Another PyTorch optimizer trains it.
            group = next((g for g in self._row_groups if g.table.name == gradient.table.name), None)
            if group is None:
                gradient.table._ask_settings()
                self._row_groups.append(group := RowGroup(gradient.table))
            if gradient not in group.gradients:
                group.gradients.append(gradient)
            gradient.leads[self] = None
            # A GradScaler must come upon each parameter once.
            group["params"] = [each for each in group["params"] if each is not weight]
            if index is None:
                group["params"].append(weight)
            elif group.lead is None:
                group.take_lead(gradient, self._inner, index)

    def _take_new_groups(self) -> None:
        if self._groups_seen == len(self._inner.param_groups):
            return
        rules = self._rules_by_parameter(self._groups_seen)
        self._groups_seen = len(self._inner.param_groups)
        self._dense.add(Contents.of(self.module).parameters, rules)
        self._add_row_groups([m for m in self.module.modules() if isinstance(m, TableModule)])

    def _drop_repeated_setup(self) -> None:
        if self._repeats_setup:
            self._repeats_setup = False
            self.pull()


class _Groups(torch.optim.Optimizer):
    """Holds the groups for one of Gradwire's optimizers."""

    def __init__(self, rule: gw.Optimizer, parameters: list[torch.Tensor]) -> None:
        self.rule = rule
        super().__init__([{"params": parameters}], {"lr": 0.0} | settings_of(rule))


def _show(group: Group, table: gw.Table) -> None:
    for name, value in settings_of(table._rule).items():
        if name == "lr" and value != table._opened_with.lr:
            # A scheduler that is made later takes this as its base.
            group.setdefault("initial_lr", table._opened_with.lr)
        if name in group:
            group.update({name: value})


def _values_of(contents: Contents) -> list[tuple[torch.Tensor, torch.Tensor]]:
    tensors = [*contents.parameters.values(), *contents.buffers.values()]
    return [(each, each.detach().clone()) for each in tensors]


def _check_unused(state: dict[Any, dict[str, Any]]) -> None:
    if has_moments(state):
        raise gw.InvalidArgumentError(
            "this optimizer has moments from earlier steps, which the servers cannot take over."
            " Wrap a new one. To resume a run, use job.save and job.restore"
        )
