from collections.abc import Callable

from gradwire import Job, NotFoundError


def initialize_once(job: Job, write: Callable[[], object]) -> None:
    """Called by all workers: worker 0 runs `write` while the others wait.

    A worker that is restarted or joins late neither waits nor undoes the training so far.
    """
    job._initializations += 1
    key = f"gradwire/torch/{job._initializations}"
    try:
        job.get_metadata(key)
    except NotFoundError:
        if job.rank == 0:
            write()
        job.barrier(key)
        # Only now, when every worker that is to meet at the barrier has looked.
        job.put_metadata(key, b"")
