"""The groups through which a gwt.Optimizer shows and steers its embeddings' tables."""

from typing import Any

from gradwire import InvalidArgumentError, SparseTable
from gradwire.torch._gradient import RowGradient
from gradwire.torch._settings import Lead, settings_for, settings_of

# A cyclic scheduler writes one of these to every group, whatever its optimizer.
_CYCLED = ("momentum", "betas")
_OF_OPTIMIZERS = {*_CYCLED, "weight_decay", "eps", "lr_decay", "dampening", "nesterov"}


class RowGroup(dict[str, Any]):
    """A parameter group with the settings of one table.

    If a group of the wrapped optimizer holds the table's module, this group follows that one,
    except in the settings that the program writes here.
    """

    def __init__(self, table: SparseTable, *, as_opened: bool) -> None:
        rule = table._opened_with if as_opened else table._rule
        super().__init__({"params": [], "lr": 0.0} | settings_of(rule))
        self.table = table
        self.gradients: list[RowGradient] = []
        self.lead: Lead | None = None
        self._followed: dict[str, Any] = {}  # What the lead last asked for.
        self._written: set[str] = set()  # The settings that the program has written since.

    def __setitem__(self, name: str, value: Any) -> None:
        self._written.add(name)
        super().__setitem__(name, value)

    def __missing__(self, name: str) -> Any:
        if name == "betas":
            return 0.0, 0.0
        raise KeyError(name)

    def follow(self, groups: list[dict[str, Any]], *, only_note: bool = False) -> None:
        """Takes over changes of the lead's group, one of the wrapped optimizer's `groups`."""
        if self.lead is None:
            return
        leader = groups[self.lead.index]
        if "lr" in self._written:
            self.lead.go_on_from(float(self["lr"]), leader)
        wanted = self.lead.wanted(leader)
        for name, value in wanted.items():
            if not only_note and name not in self._written and value != self._followed.get(name):
                self.update({name: value})
        self._followed = wanted
        self._written.clear()

    def settings(self) -> dict[str, Any]:
        rule = self.table._opened_with
        for name in _OF_OPTIMIZERS & self.keys() - settings_of(rule).keys():
            if self.pop(name) and not (name in _CYCLED and "max_momentum" in self):
                raise InvalidArgumentError(
                    f"table {self.table.name!r} has the optimizer {type(rule).__name__}, which has"
                    f" no {name}; leave its group out"
                )
        return settings_for(rule, self)
