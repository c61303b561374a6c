"""A table's options. Names and defaults are PyTorch's where it has them; see docs/optimizers.md.

The extension knows each class by `_kind`, and reads its fields by name.
"""

from dataclasses import dataclass, field


class Optimizer:
    """How a server turns a gradient into a change of a row."""


class Initializer:
    """What a row starts as. That depends only on the table's seed and the row's key."""


class Consistency:
    """When a push is applied, and what a pull sees."""


@dataclass(frozen=True)
class Sum(Optimizer):
    """value += gradient"""

    _kind = "sum"


@dataclass(frozen=True)
class Assign(Optimizer):
    """value = gradient"""

    _kind = "assign"


@dataclass(frozen=True)
class SGD(Optimizer):
    _kind = "sgd"
    lr: float = 1e-3
    momentum: float = 0
    dampening: float = 0
    weight_decay: float = 0
    nesterov: bool = False


@dataclass(frozen=True)
class Adagrad(Optimizer):
    _kind = "adagrad"
    lr: float = 1e-2
    lr_decay: float = 0
    weight_decay: float = 0
    initial_accumulator_value: float = 0
    eps: float = 1e-10


@dataclass(frozen=True)
class RowwiseAdagrad(Optimizer):
    """Adagrad with one accumulator a row. For sparse tables only."""

    _kind = "rowwise_adagrad"
    lr: float = 1e-2
    weight_decay: float = 0
    initial_accumulator_value: float = 0
    eps: float = 1e-10


@dataclass(frozen=True)
class Adam(Optimizer):
    _kind = "adam"
    lr: float = 1e-3
    betas: tuple[float, float] = (0.9, 0.999)
    eps: float = 1e-8
    weight_decay: float = 0


@dataclass(frozen=True)
class AdamW(Optimizer):
    _kind = "adamw"
    lr: float = 1e-3
    betas: tuple[float, float] = (0.9, 0.999)
    eps: float = 1e-8
    weight_decay: float = 1e-2


@dataclass(frozen=True)
class Ftrl(Optimizer):
    """FTRL-Proximal; `lr` is the paper's alpha."""

    _kind = "ftrl"
    lr: float = 0.1
    beta: float = 1
    l1: float = 0
    l2: float = 0


@dataclass(frozen=True)
class CustomOptimizer(Optimizer):
    """An update rule that every server, a C++ program, has registered under `name`."""

    _kind = "custom"
    name: str
    lr: float = 1e-3
    parameters: dict[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class Zeros(Initializer):
    _kind = "zeros"


@dataclass(frozen=True)
class Constant(Initializer):
    _kind = "constant"
    value: float = 0


@dataclass(frozen=True)
class Uniform(Initializer):
    _kind = "uniform"
    low: float = 0
    high: float = 1


@dataclass(frozen=True)
class Normal(Initializer):
    _kind = "normal"
    mean: float = 0
    std: float = 1


@dataclass(frozen=True)
class Async(Consistency):
    """A push is applied when it arrives, and a pull sees the same worker's earlier pushes."""

    _kind = "async"


@dataclass(frozen=True)
class BoundedStaleness(Consistency):
    """As Async, and a pull at step t waits for every worker's pushes up to step t - steps - 1."""

    _kind = "bounded_staleness"
    steps: int = 1


@dataclass(frozen=True)
class Sync(Consistency):
    """A step's gradients are applied once, when every worker has ended that step.

    They are averaged over the workers unless `average` is False or, by default, on a Sum table.
    """

    _kind = "sync"
    average: bool | None = None
