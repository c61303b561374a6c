import dataclasses
from collections.abc import Callable
from typing import Any

import torch

import gradwire as gw
from gradwire._job import ConsistencyLike, Follower, Wire
from gradwire.torch._embedding import TableModule
from gradwire.torch._initialize import initialize_once

_ON_SERVERS: dict[type, Any] = {
    torch.optim.SGD: gw.SGD,
    torch.optim.Adagrad: gw.Adagrad,
    torch.optim.Adam: gw.Adam,
    torch.optim.AdamW: gw.AdamW,
}


class Optimizer(torch.optim.Optimizer, Follower):
    """Keeps a module's dense parameters on the servers, each in the dense table `prefix + name`.

    All workers construct it, and all start from worker 0's parameters unless the tables have been
    restored. `optimizer` is one of Gradwire's, or PyTorch's SGD, Adagrad, Adam or AdamW, whose
    groups and settings are taken over.

    The module's embeddings follow as groups with no parameters, so that a learning-rate scheduler
    drives their tables too. A group's "lr" is that of its tables, and a restore sets both.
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
        self._job = job
        self._dense: dict[torch.Tensor, gw.DenseTable] = {}
        self._tables: list[list[gw.Table]] = []  # By group, those that have a learning rate.
        names: dict[torch.Tensor, str] = {
            parameter: prefix + name for name, parameter in module.named_parameters()
        }
        groups: list[dict[str, Any]] = []
        for parameters, rule in _split(module, optimizer):
            kept = [each for each in parameters if each.requires_grad and each.numel() > 0]
            for parameter in kept:
                if parameter not in names:
                    raise gw.InvalidArgumentError("the optimizer has a parameter of another module")
                self._dense[parameter] = job.dense_table(
                    names[parameter],
                    parameter.numel(),
                    optimizer=rule,
                    consistency=consistency,
                    wire=wire,
                )
            groups.append({"params": kept, "lr": getattr(rule, "lr", 0)})
            self._tables.append([self._dense[each] for each in kept if hasattr(rule, "lr")])
        for embedding in module.modules():
            if isinstance(embedding, TableModule) and embedding.table._has_rate:
                embedding.table._ask_rate()
                groups.append({"params": [], "lr": embedding.table._opened_with.lr})
                self._tables.append([embedding.table])
                # Its gradients leave during backward, before the next step.
                embedding.register_forward_pre_hook(lambda *_: self._send_rates())
        super().__init__(groups, {"lr": groups[0]["lr"]})
        # By group, the rate that its tables have, or None if they differ.
        self._rates: list[float | None] = [group["lr"] for group in groups]
        self._take_rates()

        dense = list(self._dense.items())
        initialize_once(
            job,
            lambda: [i for i, (_, table) in enumerate(dense) if _is_empty(table)],
            lambda i: dense[i][1].set(dense[i][0].detach().reshape(-1)),
        )
        self.pull()
        job._followers.add(self)

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Pushes the gradients, ends the job's step, and pulls the new parameters."""
        loss = None
        if closure is not None:
            with torch.enable_grad():
                loss = closure()
        self._send_rates()
        pushes = [
            table.push_async(parameter.grad.to_dense().reshape(-1), copy=False)
            for parameter, table in self._dense.items()
            if parameter.grad is not None
        ]
        self._job.step()
        for push in pushes:
            push.result()
        self.pull()
        return loss

    def pull(self) -> None:
        """Reads the parameters from the servers. `step`, `job.align` and `job.restore` do this."""
        pulls = {
            parameter: table.pull_async(
                parameter.detach().view(-1) if parameter.is_contiguous() else None
            )
            for parameter, table in self._dense.items()
        }
        for parameter, pull in pulls.items():
            values = pull.result()
            if not parameter.is_contiguous():
                parameter.detach().copy_(torch.from_numpy(values).view(parameter.shape))
            # Autograd has not seen the write, and must refuse a graph from before it.
            torch.autograd.graph.increment_version(parameter)

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        if len(self.param_groups) == len(self._tables):
            raise gw.InvalidArgumentError("this optimizer's groups are fixed when it is made")
        super().add_param_group(param_group)

    def _after_align(self) -> None:
        self.pull()

    def _before_save(self) -> None:
        # The scheduler may have stepped since the last batch.
        self._send_rates()

    def _after_restore(self) -> None:
        self._take_rates()
        self.pull()

    def _after_new_rate(self, table: gw.Table) -> None:
        for index, tables in enumerate(self._tables):
            if len(tables) == 1 and tables[0].name == table.name:
                self._show_rate(index, self._job._rates[table.name])

    def _take_rates(self) -> None:
        for index, tables in enumerate(self._tables):
            if not tables:
                continue
            rates = [self._job._rates[table.name] for table in tables]
            # A parameter that the checkpoint lacks is to follow the others of its group.
            opened = tables[0]._opened_with.lr
            self._show_rate(index, next((rate for rate in rates if rate != opened), rates[0]))
            if len(set(rates)) > 1:
                self._rates[index] = None

    def _show_rate(self, index: int, rate: float) -> None:
        group = self.param_groups[index]
        if float(group["lr"]) != rate:
            # A scheduler that is made later takes this as its base.
            group.setdefault("initial_lr", group["lr"])
            group["lr"] = rate
        self._rates[index] = rate

    def _send_rates(self) -> None:
        for index, group in enumerate(self.param_groups):
            if (rate := float(group["lr"])) != self._rates[index]:
                for table in self._tables[index]:
                    table.set_learning_rate(rate)
                self._rates[index] = rate


def _is_empty(table: gw.Table) -> bool:
    return not any(held.rows for held in table.usage())


def _split(
    module: torch.nn.Module, optimizer: gw.Optimizer | torch.optim.Optimizer
) -> list[tuple[list[torch.Tensor], gw.Optimizer]]:
    """Groups of parameters, each with the rule that the servers are to apply."""
    if isinstance(optimizer, gw.Optimizer):
        return [(list(module.parameters()), optimizer)]
    if type(optimizer) not in _ON_SERVERS:
        raise gw.InvalidArgumentError(
            f"the servers have SGD, Adagrad, Adam and AdamW, not {type(optimizer).__name__}"
        )
    groups = []
    for group in optimizer.param_groups:
        for option in ("amsgrad", "maximize"):
            if group.get(option):
                raise gw.InvalidArgumentError(f"the servers' optimizers do not have {option}")
        decoupled = group.get("decoupled_weight_decay")
        kind = _ON_SERVERS[torch.optim.AdamW if decoupled else type(optimizer)]
        settings = {field.name: group[field.name] for field in dataclasses.fields(kind)}
        groups.append((group["params"], kind(**settings | {"lr": float(group["lr"])})))
    return groups
