"""Only writes keep a row from expiring, so a table must not stay frozen while it has an expiry."""

import time

from gradwire import FailedPreconditionError, SparseTable


def expires(table: SparseTable) -> bool:
    return bool(table._idle_steps or table._idle_seconds)


class FrozenSpell:
    """The time since this worker last wrote to a table, as a frozen module's look-ups see it.

    A short spell is harmless, as when two models take turns to train.
    """

    def __init__(self) -> None:
        self._writes: int | None = None
        self._first_step, self._began = 0, 0.0

    def check(self, table: SparseTable) -> None:
        """Fails once the job has trained on for half of the table's idle limit."""
        if not expires(table):
            return
        job, now = table.job, time.monotonic()
        if self._writes != job._writes[table.name] or job.steps < self._first_step:
            self._writes, self._first_step, self._began = job._writes[table.name], job.steps, now
        steps, seconds = job.steps - self._first_step, now - self._began
        if steps and (0 < table._idle_steps <= 2 * steps or 0 < table._idle_seconds <= 2 * seconds):
            raise FailedPreconditionError(
                f"table {table.name!r} has been frozen for {steps} steps, and it erases rows that"
                " are not written. Unfreeze it, or save the job and restore it with the table"
                " opened without evict_idle_steps and evict_idle_time"
            )
