"""Which dense table each parameter of a module has, and how it gets its first values."""

import itertools
from typing import TYPE_CHECKING, Any

import torch

import gradwire as gw
from gradwire.torch._initialize import initialize_once
from gradwire.torch._mirror import Mirror, pull_all
from gradwire.torch._training import Training

if TYPE_CHECKING:
    from gradwire.torch._module_tables import ModuleTables

Parameters = dict[str, torch.Tensor]  # By their names in the module.
Rules = dict[int, gw.Optimizer]  # By the id of each parameter that the optimizer trains.


class DenseTables:
    """Every parameter has a table, trained or not, so that a checkpoint holds the whole model."""

    def __init__(
        self,
        training: Training,
        owner: "ModuleTables",
        prefix: str,
        options: dict[str, Any],
        default_rule: gw.Optimizer,
    ) -> None:
        self._training = training
        self._job = training.job
        self._owner = owner
        self._prefix = prefix
        self._options = options
        self.default_rule = default_rule

    def mirrors(self) -> list[Mirror]:
        return [each for each in self._training.mirrors.values() if self._owner in each.users]

    def belong_to_another(self, parameters: Parameters) -> bool:
        """Whether an earlier model of this job has tables of these names."""
        earlier = self._training.named_before
        return any(
            self._prefix + name in earlier and earlier[self._prefix + name]() is not parameter
            for name, parameter in parameters.items()
        )

    def open(
        self, parameters: Parameters, rules: Rules, *, resumes: bool = False, must_fit: bool = True
    ) -> None:
        """Called by all workers. A table that an earlier optimizer has made begins anew.

        With `resumes`, a table that has just been restored is kept instead. Without `must_fit`,
        even a restored table begins anew if this optimizer needs other options.
        """
        training, job = self._training, self._job
        _check_apart({name: each for name, each in parameters.items() if id(each) in rules})
        replaced = self._make_way(parameters, rules)
        if resumes:
            replaced = [] if must_fit else self._misfits(parameters, rules)
        if replaced and not job._rejoined:
            job.barrier("gradwire/torch/replace")
        for name in replaced:
            self._drop(name)
        restored = {table.name for table in job._node.tables() if table.restored}
        made = self._make_mirrors(parameters, rules, restored)
        tables = [(each.table, each.parameter) for each in made if each.table is not None]
        initialize_once(
            job,
            lambda: [i for i, (table, _) in enumerate(tables) if _is_empty(table)],
            lambda i: tables[i][0].set(tables[i][1].detach().reshape(-1)),
        )
        pull_all(job, made)
        training.name_tables(made)

    def add(self, parameters: Parameters, rules: Rules) -> None:
        """Takes on a group that is added later. Only parameters of new layers need new tables."""
        mirrors = self._training.mirrors_by_parameter()
        new = {}
        for name, parameter in parameters.items():
            mirror = mirrors.get(id(parameter))
            if id(parameter) not in rules or (mirror and mirror.trainer is self._owner):
                continue
            if mirror and mirror.table and not mirror.trainer and mirror.users == [self._owner]:
                mirror.trainer = self._owner
            else:
                new[name] = parameter
        if new:
            self.open(new, rules)

    def move(self, mirror: Mirror, name: str) -> None:
        """Moves the parameter to a restored table whose name includes wrappers, as in 0.1.0."""
        assert mirror.table is not None
        table = self._open_table(name, mirror.parameter, mirror.table._opened_with)
        moved = self._training.mirrors[name] = Mirror(self._job, name, mirror.parameter, table)
        moved.users, moved.trainer = mirror.users, mirror.trainer
        del self._training.mirrors[mirror.name]
        self._drop(mirror.name)

    def release(self) -> None:
        for mirror in self.mirrors():
            mirror.users.remove(self._owner)
            if mirror.trainer is self._owner:
                mirror.trainer = None
            if not mirror.users:
                del self._training.mirrors[mirror.name]

    def _make_way(self, parameters: Parameters, rules: Rules) -> list[str]:
        """Takes these parameters and names from earlier optimizers. Returns the tables to drop."""
        training = self._training
        by_parameter = training.mirrors_by_parameter()
        for name, parameter in parameters.items():
            table, trains = self._prefix + name, id(parameter) in rules
            other, own = training.mirrors.get(table), by_parameter.get(id(parameter))
            if other is not None and other.parameter is not parameter:
                for user in [each for each in other.users if each is not self._owner]:
                    user.retire(
                        f"a later gwt.Optimizer has taken the name {table!r} for another model."
                        " To train both, give each a prefix of its own"
                    )
                training.mirrors.pop(table, None)
            if own is not None and trains:
                if own.trainer is not None and own.trainer is not self._owner:
                    own.trainer.retire(f"a later gwt.Optimizer has taken its parameter {name!r}")
                training.mirrors.pop(own.name, None)
        by_parameter = training.mirrors_by_parameter()
        new = (name for name, each in parameters.items() if id(each) not in by_parameter)
        return [self._prefix + name for name in new if self._prefix + name in training.named_before]

    def _make_mirrors(
        self, parameters: Parameters, rules: Rules, restored: set[str]
    ) -> list[Mirror]:
        by_parameter, made = self._training.mirrors_by_parameter(), []
        for name, parameter in parameters.items():
            mirror = by_parameter.get(id(parameter))
            if mirror is None:
                name = self._prefix + name
                rule, table = rules.get(id(parameter)), None
                # Another optimizer may train this parameter, with other options than this one's.
                as_it_is = rule is None and (name in restored or self._job._rejoined)
                if not as_it_is:
                    table = self._open_table(name, parameter, rule or self.default_rule)
                mirror = self._training.mirrors[name] = Mirror(self._job, name, parameter, table)
                mirror.trainer = None if rule is None else self._owner
                made.append(mirror)
            mirror.users.append(self._owner)
        return made

    def _misfits(self, parameters: Parameters, rules: Rules) -> list[str]:
        sizes = {table.name: table.floats for table in self._job._node.tables()}
        misfits = []
        for name, parameter in parameters.items():
            table = self._prefix + name
            if sizes.get(table, parameter.numel()) != parameter.numel():
                misfits.append(table)
            elif table in sizes and id(parameter) in rules:
                try:
                    self._open_table(table, parameter, rules[id(parameter)])
                except gw.FailedPreconditionError:
                    misfits.append(table)
        return misfits

    def _drop(self, name: str) -> None:
        """Unlike the program's own `drop_table`, this leaves the last restore in force."""
        self._job._tables.pop(name, None)
        self._job._node.drop_table(name)
        self._training.forget_table(name)

    def _open_table(self, name: str, parameter: torch.Tensor, rule: gw.Optimizer) -> gw.DenseTable:
        return self._job.dense_table(
            name, parameter.numel(), optimizer=rule, shape=parameter.shape, **self._options
        )


def _is_empty(table: gw.Table) -> bool:
    return not any(held.rows for held in table.usage())


def _check_apart(parameters: Parameters) -> None:
    """Refuses two parameters with one memory, where one table's values would undo the other's."""
    # A strided view may have gaps that another fills, so only its first byte counts.
    spans = sorted(
        (each.data_ptr(), each.nbytes if each.is_contiguous() else 1, name)
        for name, each in parameters.items()
        if each.requires_grad and each.data_ptr()
    )
    for (start, size, other), (next_start, _, name) in itertools.pairwise(spans):
        if next_start < start + size:
            raise gw.InvalidArgumentError(
                f"{other!r} and {name!r} are two parameters with the same memory. Tie them with"
                " `a.weight = b.weight`, or give each a clone"
            )
