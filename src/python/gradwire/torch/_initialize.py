import json
from collections.abc import Callable

from gradwire import Job, NotFoundError
from gradwire.torch._training import Training

_TRAINING = b"training"


def initialize_once(
    job: Job, choose: Callable[[], list[int]], write: Callable[[int], object]
) -> None:
    """Called by all workers: worker 0 runs `write` for each of `choose()` while the others wait.

    The tables cannot show whether worker 0 wrote a whole model or was killed halfway. So the
    job's metadata lists what is yet to be written, and later records that training may begin.
    """
    training = Training.of(job)
    training.initializations += 1
    key = f"gradwire/torch/{training.initializations}"
    try:
        progress = job.get_metadata(key)
    except NotFoundError:
        progress = b""
    if progress == _TRAINING and job.steps > 0:
        # The job may have passed the barrier many steps into training, and forgotten it since.
        return
    if job.rank == 0 and progress != _TRAINING:
        parts = json.loads(progress) if progress else choose()
        job.put_metadata(key, json.dumps(parts))
        for part in parts:
            write(part)
        job.put_metadata(key, "[]")
    job.barrier(key)
    # Every worker writes this, since the job may have gone on without a worker 0 that comes later.
    job.put_metadata(key, _TRAINING)
