"""Has a worker that waits in DistributedDataParallel's `join` go on giving empty steps.

Otherwise the others' look-ups would wait for it, and it for them. PyTorch has no hook through which
a submodule could take part, so the start and the end of the context are wrapped.
"""

import functools
from typing import Any

import torch
from torch.distributed.algorithms.join import Join, JoinHook

from gradwire.torch._table_module import trainable_in
from gradwire.torch._training import Training


class _EmptySteps(JoinHook):
    def __init__(self, training: Training) -> None:
        self.training = training

    def main_hook(self) -> None:
        self.training.end_step()

    def post_hook(self, is_last_joiner: bool) -> None:
        # The other workers may have made several backward passes in a step.
        self.training.job.align()


def install() -> None:
    enter, leave = Join.__enter__, Join.__exit__

    @functools.wraps(enter)
    def enter_with_tables(join: Any) -> Any:
        models = [each for each in join._joinables if isinstance(each, torch.nn.Module)]
        modules = (each for model in models for each in model.modules())
        jobs = {each.table.job for each in trainable_in(modules)}
        join._join_hooks = [each for each in join._join_hooks if type(each) is not _EmptySteps]
        join._join_hooks += [_EmptySteps(Training.of(job)) for job in jobs]
        return enter(join)

    # The hooks run only once the others have had their look-ups, which wait for an open step.
    @functools.wraps(leave)
    def leave_with_tables(join: Any, kind: Any, *details: Any) -> Any:
        for hook in join._join_hooks if kind is None else ():
            if type(hook) is _EmptySteps:
                hook.training.end_open_step()
        return leave(join, kind, *details)

    Join.__enter__ = enter_with_tables  # type: ignore[assignment,method-assign]
    Join.__exit__ = leave_with_tables  # type: ignore[assignment,method-assign]
