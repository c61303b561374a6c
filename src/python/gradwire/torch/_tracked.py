"""What `job.track` knows of PyTorch's own objects."""

from typing import Any

import torch
from torch import nn
from torch.optim import lr_scheduler

from gradwire import Job
from gradwire._tracking import Tracked
from gradwire.torch._model import TrackedModel, unwrap
from gradwire.torch._training import Training


class TrackedScheduler(Tracked):
    """A scheduler's state leaves out the settings that it has written to its optimizer."""

    settles = True

    def __init__(self, subject: Any) -> None:
        super().__init__(subject)
        self.repeatable = not isinstance(subject, lr_scheduler.ReduceLROnPlateau)

    def save(self) -> object:
        groups = [
            {name: value for name, value in group.items() if name not in ("params", "param_names")}
            for group in self.subject.optimizer.param_groups
        ]
        return {"scheduler": self.subject.state_dict(), "groups": groups}

    def load(self, state: Any, strict: bool) -> None:
        self.subject.load_state_dict(state["scheduler"])
        for group, saved in zip(self.subject.optimizer.param_groups, state["groups"], strict=False):
            for name, value in saved.items():
                group[name] = value

    def call_leads(self) -> bool:
        # A call that comes before any step of the optimizer only winds the schedule forward.
        return bool(getattr(self.subject.optimizer, "_opt_called", False))

    def catch_up(self) -> None:
        optimizer, called = self.subject.optimizer, self.call_leads()
        optimizer._opt_called = True  # Otherwise PyTorch warns of the order of the calls.
        self.subject.step()
        optimizer._opt_called = called


class TrackedScaler(Tracked):
    methods = ("update",)

    def __init__(self, subject: Any) -> None:
        super().__init__(subject)
        self.repeatable = subject.is_enabled()
        self._overflowed = False  # Whether the last step before the loaded state overflowed.

    def save(self) -> object:
        states = self.subject._per_optimizer_states.values() if self.subject.is_enabled() else ()
        overflowed = any(any(each["found_inf_per_device"].values()) for each in states)
        return {"scaler": self.subject.state_dict(), "overflowed": overflowed}

    def load(self, state: Any, strict: bool) -> None:
        self.subject.load_state_dict(state["scaler"])
        self._overflowed = state["overflowed"]

    def catch_up(self) -> None:
        """Has the effect of `update`, which cannot be called without a real step before it."""
        state = self.subject.state_dict()
        clean_steps, factor = state["_growth_tracker"] + 1, 1
        if self._overflowed or clean_steps == state["growth_interval"]:
            clean_steps = 0
            factor = state["backoff_factor" if self._overflowed else "growth_factor"]
        scale = torch.tensor(state["scale"] * factor, dtype=torch.float32)
        state["scale"] = scale.item() if scale.isfinite() else state["scale"]
        self.subject.load_state_dict(state | {"_growth_tracker": clean_steps})


class TrackedOptimizer(Tracked):
    def watch(self) -> None:
        # A scheduler keeps the `step` that the optimizer had when the scheduler was made.
        self.subject.register_step_post_hook(lambda *_: self.on_call())


def tracked_for(job: Job, subject: Any) -> Tracked:
    if isinstance(subject, lr_scheduler.LRScheduler):
        return TrackedScheduler(subject)
    if isinstance(subject, torch.amp.GradScaler):
        return TrackedScaler(subject)
    if isinstance(subject, torch.optim.Optimizer):
        return TrackedOptimizer(subject)
    if isinstance(subject, nn.Module) and type(unwrap(subject)).state_dict is nn.Module.state_dict:
        training = Training.of(job)
        training.tracked.append(subject)
        return TrackedModel(training, [subject])
    return Tracked(subject)
