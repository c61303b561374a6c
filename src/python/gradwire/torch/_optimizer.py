from collections.abc import Callable
from typing import Any, NoReturn

import torch

import gradwire as gw
from gradwire._job import ConsistencyLike, FloatType
from gradwire.torch._module_tables import ModuleTables
from gradwire.torch._moments import check_count, check_unused, count_step, set_count
from gradwire.torch._settings import Group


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
        wire: FloatType = "float32",
        prefix: str = "",
    ) -> None:
        # PyTorch's constructor sets up the hooks. The groups and the state are kept elsewhere.
        super().__init__([{"params": []}], {})
        options = {"consistency": consistency, "wire": wire}
        self._tables = ModuleTables(job, module, optimizer, prefix, options)
        self.defaults = self._tables.inner.defaults

    @property
    def param_groups(self) -> list[Group]:
        return self._tables.groups()

    @param_groups.setter
    def param_groups(self, groups: list[Group]) -> None:
        if self._is_made():
            raise gw.InvalidArgumentError("change the groups in place, or call add_param_group")

    @property
    def state(self) -> Any:
        """The state holds only a count of steps. The moments are on the servers."""
        return self._tables.inner.state

    @state.setter
    def state(self, state: Any) -> None:
        if self._is_made():
            self._tables.inner.state = state

    def add_param_group(self, param_group: Group) -> None:
        if self._is_made():
            self._tables.inner.add_param_group(param_group)
            self._tables.take_new_groups()

    @torch.compiler.disable
    def zero_grad(self, set_to_none: bool = True) -> None:
        self._tables.training.use_here()
        self._tables.undo_repeated_setup()
        if set_to_none:
            self._tables.drop_row_gradients()  # PyTorch would read them first, which sorts them.
        super().zero_grad(set_to_none)

    @torch.compiler.disable
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Pushes the gradients, ends the job's step, and pulls the new parameters."""
        tables, inner, loss = self._tables, self._tables.inner, None
        tables.check_in_use()
        if closure is not None:
            with torch.enable_grad():
                loss = closure()
        inner._opt_called = True  # type: ignore[attr-defined] # A scheduler on it looks for this.
        for before in inner._optimizer_step_pre_hooks.values():
            before(inner, (inner,), {})
        check_unused(self.state)
        if (first := self._first_parameter()) is not None:
            count_step(self, first, tables.training, tables.trained_tables())
        tables.step()
        for after in inner._optimizer_step_post_hooks.values():
            after(inner, (inner,), {})
        return loss

    def pull(self) -> None:
        """Reads the parameters from the servers, in place of any edits since the last step."""
        self._tables.pull()

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Takes the groups' settings, if the servers hold the moments that go with them."""
        groups, saved, state = self.param_groups, state_dict["param_groups"], state_dict["state"]
        if len(saved) != len(groups):
            raise gw.InvalidArgumentError(f"the state has {len(saved)} groups, not {len(groups)}")
        check_unused(state)
        count = max((float(each["step"]) for each in state.values() if each), default=0)
        check_count(self, count, self._tables.training, self._tables.trained_tables())
        if (first := self._first_parameter()) is not None:
            set_count(self, first, count)
        for group, settings in zip(groups, saved, strict=True):
            for name in settings.keys() - {"params", "param_names"}:
                group[name] = settings[name]

    def __reduce_ex__(self, protocol: object) -> NoReturn:
        raise gw.FailedPreconditionError(
            "a gwt.Optimizer cannot be copied or pickled, since its state is on the servers. Save"
            " it with job.save(folder), and load it with job.restore"
        )

    def _is_made(self) -> bool:
        return hasattr(self, "_tables")

    def _first_parameter(self) -> torch.Tensor | None:
        return next((each for group in self.param_groups for each in group["params"]), None)
