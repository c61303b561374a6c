"""From a PyTorch optimizer's groups to the settings of tables."""

import dataclasses
import weakref
from typing import Any

import torch

import gradwire as gw
from gradwire.torch._gradient import RowGradient
from gradwire.torch._weight import TableWeight

Group = dict[str, Any]
Settings = dict[str, Any]

_ON_SERVERS: dict[type, Any] = {
    torch.optim.SGD: gw.SGD,
    torch.optim.Adagrad: gw.Adagrad,
    torch.optim.Adam: gw.Adam,
    torch.optim.AdamW: gw.AdamW,
    torch.optim.SparseAdam: gw.Adam,
}
_NOT_ON_SERVERS = ("amsgrad", "maximize", "differentiable")

# Each optimizer's groups as they were added, before any scheduler changed them.
first_settings: weakref.WeakKeyDictionary[torch.optim.Optimizer, list[Settings]] = (
    weakref.WeakKeyDictionary()
)


def numbers_in(group: Group) -> Settings:
    """A copy of the group's settings, with plain numbers for tensors."""

    def plain(value: Any) -> Any:
        if isinstance(value, list | tuple):
            return tuple(map(plain, value))
        return value.item() if isinstance(value, torch.Tensor) and value.numel() == 1 else value

    return {name: plain(value) for name, value in group.items() if name != "params"}


def first_of(optimizer: torch.optim.Optimizer, index: int) -> Settings:
    known = first_settings.get(optimizer, [])
    if index < len(known):
        return known[index]
    group = numbers_in(optimizer.param_groups[index])
    return group | {"lr": group.get("initial_lr", group["lr"])}


def settings_of(rule: Any) -> Settings:
    """Returns the settings of a Gradwire optimizer that can change while it trains."""
    fields = [field.name for field in dataclasses.fields(rule)]
    return {name: getattr(rule, name) for name in fields if name not in ("name", "parameters")}


def settings_for(rule: Any, group: Group) -> Settings:
    """Returns the values that `group` has for the settings of `rule`."""
    check_options(group)
    return numbers_in({name: group[name] for name in settings_of(rule) if name in group})


def check_options(group: Group) -> None:
    for option in _NOT_ON_SERVERS:
        if group.get(option):
            raise gw.InvalidArgumentError(f"the servers' optimizers do not have {option}")


def kind_of(optimizer: torch.optim.Optimizer, group: Group) -> Any:
    """Returns the class of the Gradwire optimizer that matches this one, or None."""
    if type(optimizer).__module__ == "torchrec.optim.rowwise_adagrad" and not group["lr_decay"]:
        return gw.RowwiseAdagrad
    decoupled = type(optimizer) is torch.optim.Adam and group.get("decoupled_weight_decay")
    return gw.AdamW if decoupled else _ON_SERVERS.get(type(optimizer))


def rule_of(optimizer: torch.optim.Optimizer, group: Group) -> gw.Optimizer:
    kind = kind_of(optimizer, group)
    if kind is None:
        raise gw.InvalidArgumentError(
            "the servers have SGD, Adagrad, Adam, AdamW and SparseAdam, not"
            f" {type(optimizer).__name__}"
        )
    rule: gw.Optimizer = kind(**settings_for(kind(), group))
    return rule


class Lead:
    """How a table follows the group of a PyTorch optimizer that holds its module's weight.

    A group with nothing but such weights states the table's settings. Any other group was written
    for the dense layers. The table then follows only the settings that began equal to the group's,
    and changes its rate in proportion to the group's rate.
    """

    def __init__(self, gradient: RowGradient, optimizer: torch.optim.Optimizer, index: int) -> None:
        self.index = index
        alone = all(type(each) is TableWeight for each in optimizer.param_groups[index]["params"])
        table = gradient.table
        first, own = first_of(optimizer, index), settings_of(table._opened_with)
        kind, own_kind = kind_of(optimizer, first), type(table._opened_with)
        alike = kind is own_kind or (kind, own_kind) == (gw.Adagrad, gw.RowwiseAdagrad)
        if alone and not alike and own_kind in (*_ON_SERVERS.values(), gw.RowwiseAdagrad):
            raise gw.InvalidArgumentError(
                f"table {table.name!r} has the optimizer {own_kind.__name__}, and its module was"
                f" given to {type(optimizer).__name__}. Open the table with the same kind, or leave"
                " the module out of the optimizer and call job.step()"
            )
        if alone and alike and first.get("lr_decay") and "lr_decay" not in own:
            raise gw.InvalidArgumentError(
                f"table {table.name!r} has the optimizer {own_kind.__name__}, which has no"
                " lr_decay. Use a scheduler, or open the table with gw.Adagrad"
            )
        self._alone = alone
        self._shared = [
            name
            for name in own
            if alike and name != "lr" and name in first and (alone or first[name] == own[name])
        ]
        # PyTorch counts these steps for the whole weight, where a table would for each row.
        decays = "lr_decay" in self._shared and bool(first["lr_decay"])
        self.counts_steps = decays or (alike and type(optimizer) is torch.optim.SparseAdam)
        self._scale: float | None = None
        if "lr" in own and "lr" in first:
            # A rate that an earlier optimizer of this kind has shared with the table stays shared.
            if first["lr"] == own["lr"]:
                gradient.share_rate.add(type(optimizer))
            shared = alone or not first["lr"] or type(optimizer) in gradient.share_rate
            self._scale = 1 if shared else own["lr"] / first["lr"]

    def wanted(self, group: Group) -> Settings:
        if self._alone or group.get("maximize"):
            check_options(group)
        settings = numbers_in({name: group[name] for name in self._shared})
        if self._scale is not None:
            settings["lr"] = float(group["lr"]) * self._scale
        return settings

    def go_on_from(self, rate: float, group: Group) -> bool:
        """Rescales so that the group's rate stands for `rate`. Returns False if it cannot."""
        if self._scale is None or not float(group["lr"]):
            return False
        self._scale = rate / float(group["lr"])
        return True


def lead_for(gradient: RowGradient, optimizer: torch.optim.Optimizer, index: int) -> Lead:
    lead = gradient.leads.get(optimizer)
    if lead is None:
        lead = gradient.leads[optimizer] = Lead(gradient, optimizer, index)
    return lead
