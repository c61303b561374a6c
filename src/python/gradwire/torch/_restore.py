import contextlib
import weakref

from torch import nn

from gradwire import FailedPreconditionError, Job, Restored
from gradwire._job import Folder
from gradwire._tracking import MODEL, OBJECT
from gradwire.torch._model import Contents, TrackedModel, choose_record, records_among, unwrap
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
    if _is_tracked(training, model):
        return restored
    record = choose_record(job._tracker.saved(MODEL), job._tracker.saved(OBJECT), prefix)
    TrackedModel(training, [model], prefix, in_training=False).load(record, job._tracker.strict)
    training.loaded.add(unwrap(model))
    return restored


def follow_restores(job: Job, model: nn.Module) -> None:
    """Has `job.restore` load the dense layers that were saved with the model's tables."""
    training, reference = Training.of(job), weakref.ref(model)

    def load() -> None:
        model = reference()
        if model is None or not job._tracker.just_restored or _is_tracked(training, model):
            return
        contents = Contents.of(model)
        tables = {name: table.name for name, table in contents.tables.items()}
        if any(each.is_meta for each in (contents.parameters | contents.buffers).values()):
            return
        tracked = records_among(job._tracker.saved(OBJECT))
        for record in (*job._tracker.saved(MODEL).values(), *tracked.values()):
            if record["sparse_tables"] == tables:
                # A model with other layers takes only the tables.
                with contextlib.suppress(FailedPreconditionError):
                    TrackedModel(training, [model], in_training=False).load(record, strict=True)

    training.on_restore.append(load)
    load()


def _is_tracked(training: Training, model: nn.Module) -> bool:
    return any(unwrap(model) is unwrap(each) for each in training.tracked_modules())
