"""Keeps the state of a worker's own objects on the servers, so that any checkpoint holds it.

The state is sent with each step. A loop often makes calls after its step, though, such as
`scheduler.step()`, and a resumed run needs their effect. So the state is sent again after each.
A checkpoint may still come between the step and such a call. It then marks the object as behind,
and the restore makes the call.
"""

import functools
import inspect
import weakref
from collections.abc import Callable, Iterable, Mapping
from typing import Any, cast
from urllib.parse import quote, unquote

from gradwire import _core, _values
from gradwire._errors import FailedPreconditionError, InvalidArgumentError

# An entry's name is one of these, followed by the name given to `track` or by a model's prefix.
OBJECT, MODEL = "object:", "model:"
_PROGRESS = "progress"
# By the name of each value that is in no table, whether a warm start has loaded it.
Warmed = dict[str, bool]


class Tracked:
    """An object with `state_dict` and `load_state_dict`. gradwire.torch has subclasses."""

    # Whether loading this object also sets another, so that it must be loaded after all others.
    settles = False
    # The first of these methods that the object has is the one that a loop calls after its step.
    methods: tuple[str, ...] = ("step", "update", "update_parameters")

    def __init__(self, subject: Any) -> None:
        self.subject = subject
        self._method = next(
            (name for name in self.methods if _is_method(type(subject), name)), None
        )
        # Whether the loop makes that call in every step, so that a restore may make it instead.
        self.repeatable = False
        # The Tracker sets both. `steps` returns how many steps this process has ended.
        self.on_call: Callable[[], None] = lambda: None
        self.steps: Callable[[], int] = lambda: 0

    def save(self) -> object:
        return self.subject.state_dict()

    def load(self, state: Any, strict: bool) -> None:
        self.subject.load_state_dict(state)

    def warm_start(
        self, state: Any, others: Iterable[Any], tables: Mapping[str, str] | None
    ) -> Warmed:
        """Takes what a new run keeps of `state`, or of one of the states that nothing claims."""
        return {}

    def watch(self) -> None:
        """From now on `on_call` follows each call of the object's `step` or `update`."""
        if self._method is not None:
            _watch_method(cast(Any, type(self.subject)), self._method)
            _watched[id(self.subject)] = self

    def call_leads(self) -> bool:
        """Whether a call before the first step means that the loop calls before each step."""
        return True

    def catch_up(self) -> None:
        if self._method is not None:
            getattr(self.subject, self._method)()


_watched: weakref.WeakValueDictionary[int, Tracked] = weakref.WeakValueDictionary()


def _is_method(kind: type, name: str) -> bool:
    return inspect.isfunction(inspect.getattr_static(kind, name, None))


# A wrapper on the object itself would become part of its state_dict, and of its pickle.
@functools.cache
def _watch_method(kind: Any, name: str) -> None:
    original = getattr(kind, name)

    @functools.wraps(original)
    def watched(subject: object, /, *args: Any, **kwargs: Any) -> Any:
        tracked = _watched.get(id(subject)) if type(subject) is kind else None
        if tracked is None:
            return original(subject, *args, **kwargs)
        steps = tracked.steps()
        result = original(subject, *args, **kwargs)
        # A trainer's `step` may itself end the job's step, and then a restore must not call it.
        tracked.repeatable = not (args or kwargs) and tracked.steps() == steps
        tracked.on_call()
        return result

    setattr(kind, name, watched)


class Tracker:
    def __init__(self, node: _core.Node, running: Callable[[], bool]) -> None:
        self._node = node
        self._running = running
        self._entries: dict[str, Tracked] = {}
        self._held: dict[str, bytes] = {}  # The parts that the servers hold for this worker.

        self._restored: dict[str, bytes] = {}  # The parts of the last restore.
        self._unclaimed: set[str] = set()  # The restored entries that nothing has loaded.
        self.strict = True  # The `strict` argument of the last restore.
        self.just_restored = False  # No step has followed the last restore.
        # The tables that warm starts have filled since the last step, and the arguments of each.
        self.warmed: set[str] = set()
        self._warm_starts: list[tuple[dict[str, bytes], Mapping[str, str] | None]] = []

        self.steps = 0  # How many steps this process has ended.
        self._after_step = False  # The loop has ended a step, and not begun the next.
        self._loading = False
        # Each set holds names of entries. An entry's call is that of its watched method.
        self._called: set[str] = set()  # Entries that were called since the step began.
        self._behind: set[str] = set()  # Entries whose call is expected and has not come.
        self._irregular: set[str] = set()  # Entries whose expected call once failed to come.
        self._leading: set[str] = set()  # Entries whose calls come before their steps.

    def add(self, entries: Mapping[str, Tracked], *, load: bool = True) -> None:
        """Replaces entries of the same names. With `load`, gives them their restored state."""
        for name, entry in entries.items():
            if name.startswith(OBJECT):
                _encode(name, entry)
        for name, entry in entries.items():
            self._entries[name] = entry
            entry.on_call = functools.partial(self._on_call, name, entry)
            entry.steps = lambda: self.steps
            if name.startswith(OBJECT):
                entry.watch()
        if not load:
            self._unclaimed -= entries.keys()
            entries = {}
        if self.just_restored:
            settling = [name for name, entry in self._entries.items() if entry.settles]
            self._load(dict.fromkeys([*entries, *settling]))
        else:
            self._load([name for name in entries if name in self._unclaimed])
        for parts, tables in self._warm_starts:
            self._warm([name for name in entries if name.startswith(OBJECT)], parts, tables)

    def saved(self, kind: str) -> dict[str, Any]:
        """The states of OBJECT or MODEL that the last restore brought, by name or prefix."""
        return states_in(self._restored, kind)

    def warm_start(
        self, parts: dict[str, bytes], tables: Mapping[str, str] | None, loaded: Iterable[str]
    ) -> Warmed:
        """`tables` is the warm start's argument, and `parts` are those of its checkpoint.

        What is tracked before the next step gets its values too.
        """
        self.warmed.update(loaded)
        self._warm_starts.append((parts, tables))
        return self._warm(sorted(self._entries), parts, tables)

    def _warm(
        self, names: list[str], parts: dict[str, bytes], tables: Mapping[str, str] | None
    ) -> Warmed:
        saved = _entries_in(parts)
        warmed: Warmed = {}
        for name in names:
            # A model may have been saved under another name, if nothing has that name now.
            others = (_state_in(parts, other) for other in sorted(saved - self._entries.keys()))
            state = _state_in(parts, name) if name in saved else None
            warmed |= self._entries[name].warm_start(state, others, tables)
        # A checkpoint may come before the next step. A worker that has rejoined gets no parts.
        if parts:
            self._send_all(with_step=False)
        return warmed

    def _end_warm_starts(self) -> None:
        self.warmed.clear()
        self._warm_starts.clear()

    def restore(self, parts: dict[str, bytes], strict: bool) -> None:
        self._end_warm_starts()
        self._restored, self._held = parts, dict(parts)
        self._unclaimed = _entries_in(parts)
        self.strict, self.just_restored = strict, True
        self._after_step = False
        self._behind.clear()
        self._irregular = set(self._progress()["irregular"])

    def end_restore(self) -> None:
        """What is added from now on starts afresh."""
        self.just_restored = False
        self._unclaimed.clear()
        self._end_warm_starts()

    def load_all(self) -> None:
        self._load(self._entries)

    def begin_step(self) -> None:
        """Calls from now on belong to the next step."""
        self._called.clear()
        if self._after_step and self._behind:
            self._irregular |= self._behind
            self._behind.clear()
            self._send(self._held | self._encode_progress(), with_step=False)
        self._after_step = False

    def check_claimed(self) -> None:
        """Only at the first step is it known that the program will track nothing more."""
        unexpected = [name for name in self._unclaimed if name.startswith(OBJECT)]
        tracks = any(name.startswith(OBJECT) for name in self._entries)
        if self.just_restored and self.strict and tracks and unexpected:
            raise names_differ([], [name.removeprefix(OBJECT) for name in sorted(unexpected)])

    def before_step(self) -> None:
        if self._after_step:
            self.begin_step()
        excused = self._called | self._irregular | self._leading
        self._behind = {name for name, each in self._entries.items() if each.repeatable} - excused
        self._send_all(with_step=True)

    def after_step(self) -> None:
        self.steps += 1
        self._after_step = True
        self.just_restored = False
        self._end_warm_starts()

    def send_now(self) -> None:
        """Sends the state as it is at this point, so that a restore has no call to make up."""
        self._behind.clear()
        self._send_all(with_step=False)

    def _on_call(self, name: str, entry: Tracked) -> None:
        if self._loading or self._entries.get(name) is not entry or not self._running():
            return
        if not self.steps and entry.call_leads():
            self._leading.add(name)
        self._called.add(name)
        if self._after_step and name not in self._leading:
            self._behind.discard(name)
            self._send_all(with_step=False)

    def _load(self, names: Iterable[str]) -> None:
        known = _entries_in(self._restored)
        missing = [name for name in names if name.startswith(OBJECT) and name not in known]
        # A checkpoint of 0.1.0 has no entries, and none can be expected of it.
        if missing and known and self.strict:
            unexpected = sorted(each for each in known - {*self._entries} if OBJECT in each)
            raise names_differ(
                *([name.removeprefix(OBJECT) for name in lot] for lot in (missing, unexpected))
            )
        found = [name for name in names if name in known or name.startswith(MODEL)]
        self._loading = True
        try:
            for name in sorted(found, key=lambda name: self._entries[name].settles):
                self._unclaimed.discard(name)
                state = _state_in(self._restored, name) if name in known else None
                self._entries[name].load(state, self.strict)
            for name in found:
                if name in self._progress()["behind"]:
                    self._entries[name].catch_up()
                    self._entries[name].repeatable = True
        finally:
            self._loading = False

    def _progress(self) -> Any:
        if _PROGRESS not in self._restored:
            return {"behind": [], "irregular": []}
        return _values.decode(_PROGRESS, self._restored)

    def _encode_progress(self) -> dict[str, bytes]:
        progress = {"behind": sorted(self._behind), "irregular": sorted(self._irregular)}
        return _values.encode(_PROGRESS, progress)

    def _send_all(self, *, with_step: bool) -> None:
        if not self._entries:
            return
        # A restored model that this program does not train keeps its tables, so keep its record
        # too.
        idle = {_part_of(name) for name in self._unclaimed if name.startswith(MODEL)}
        parts = {name: data for name, data in self._restored.items() if _entry_part(name) in idle}
        for name, entry in self._entries.items():
            parts |= _encode(name, entry)
        self._send(parts | self._encode_progress(), with_step=with_step)

    def _send(self, parts: dict[str, bytes], *, with_step: bool) -> None:
        changes = {name: data for name, data in parts.items() if self._held.get(name) != data}
        changes |= dict.fromkeys(self._held.keys() - parts.keys(), b"")
        if changes:
            self._node.set_state_parts(changes, with_step)
        self._held = parts


def names_differ(missing: Iterable[str], unexpected: Iterable[str]) -> FailedPreconditionError:
    lists = {"Missing from it": missing, "Unexpected in it": unexpected}
    lines = [f" {title}: {', '.join(map(repr, lot))}." for title, lot in lists.items() if lot]
    return FailedPreconditionError(
        f"the checkpoint does not fit this program.{''.join(lines)}"
        " To take only what fits, pass strict=False"
    )


def states_in(parts: Mapping[str, bytes], kind: str) -> dict[str, Any]:
    """The states of OBJECT or MODEL among a worker's parts, by name or prefix."""
    names = [name for name in _entries_in(parts) if name.startswith(kind)]
    return {name.removeprefix(kind): _state_in(parts, name) for name in names}


def _state_in(parts: Mapping[str, bytes], name: str) -> Any:
    return _values.decode(_part_of(name), parts)["state"]


def _part_of(name: str) -> str:
    return quote(name, safe=":")


def _entry_part(part: str) -> str:
    return part.partition("/")[0]


def _entries_in(parts: Iterable[str]) -> set[str]:
    return {unquote(_entry_part(part)) for part in parts if ":" in part}


def _encode(name: str, entry: Tracked) -> dict[str, bytes]:
    try:
        return _values.encode(_part_of(name), {"state": entry.save()})
    except InvalidArgumentError as error:
        what = "the model" if name.startswith(MODEL) else repr(name.removeprefix(OBJECT))
        raise InvalidArgumentError(f"no checkpoint can hold {what}: {error}") from None
