"""Where a warm start of named tables finds the values of a model that are in no table."""

from collections.abc import Collection, Mapping


class Origins:
    """Values go with their module's tables. Names are those of tensors in their models.

    `sources` has the saved name of each table that was loaded, and `left` the names of the model's
    other tables. `saved` has all names of the saved model.
    """

    def __init__(
        self, sources: Mapping[str, str], left: Collection[str], saved: Collection[str]
    ) -> None:
        self._layers = {_parent(name): _parent(source) for name, source in sources.items()}
        pairs = {pair for layer in self._layers.items() for pair in _ancestors(*layer)}

        def is_whole(own: str, origin: str) -> bool:
            loaded = (source for name, source in sources.items() if name.startswith(own))
            # A layer that the saved model lacks, such as a new head, does not count.
            others = (origin + name.removeprefix(own) for name in left if name.startswith(own))
            return all(x.startswith(origin) for x in loaded) and not any(x in saved for x in others)

        # The modules that came with all their tables, innermost first.
        self._wholes = sorted((pair for pair in pairs if is_whole(*pair)), reverse=True)

    def of(self, name: str) -> str | None:
        """The saved name of the value, if the tables that it goes with were loaded."""
        layer = _parent(name)
        own = [(layer, self._layers[layer])] if layer in self._layers else self._wholes
        return next((to + name.removeprefix(at) for at, to in own if name.startswith(at)), None)


def _parent(name: str) -> str:
    return name[: name.rfind(".", 0, -1) + 1]


def _ancestors(own: str, origin: str) -> list[tuple[str, str]]:
    above = _ancestors(_parent(own), _parent(origin)) if own and origin else []
    return [(own, origin), *above]
