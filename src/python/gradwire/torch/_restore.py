from torch import nn

from gradwire import Job, Restored
from gradwire._job import Folder
from gradwire._tracking import MODEL, OBJECT
from gradwire.torch._model import TrackedModel, unwrap
from gradwire.torch._training import Training


def restore(
    job: Job, folder: Folder, model: nn.Module, *, prefix: str = "", strict: bool = True
) -> Restored:
    """Called by all workers. Does `job.restore`, and loads `model`, which needs no optimizer.

    `prefix` is what the model's gwt.Optimizer was given in the run that saved it.
    """
    training = Training.of(job)
    restored = job.restore(folder, strict=strict)
    training.used_since_restore = True
    if any(unwrap(model) is unwrap(each) for each in training.tracked_modules()):
        return restored
    record = job._tracker.saved(MODEL).get(prefix)
    if record is None:
        # Dense layers that are not on the servers are saved by job.track(model=model).
        states = job._tracker.saved(OBJECT)
        models = {
            name: state
            for name, state in states.items()
            if isinstance(state, dict) and "dense_tables" in state and prefix in ("", name)
        }
        only = next(iter(models.values())) if len(models) == 1 else None
        record = models.get("model", only)
    TrackedModel(training, [model], prefix, in_training=False).load(record, job._tracker.strict)
    training.loaded.add(unwrap(model))
    return restored
