"""Users' labels, and the codes that the log keeps for them."""

import dataclasses
import functools
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from data_pipelines.base.errors import InputError
from ocl_jax.learners.base import NONE

Label = str | int


@dataclasses.dataclass(frozen=True)
class Vocabulary:
    """Maps labels, all strings or all integers, to codes that count up in order of arrival."""

    names: tuple[Label, ...] = ()
    former: tuple[tuple[int, Label], ...] = ()  # codes, each with a name that it had before

    @functools.cached_property
    def codes(self) -> dict[Label, int]:
        return {name: code for code, name in enumerate(self.names)}

    @property
    def successors(self) -> dict[Label, Label]:
        """For each former name, the present name of the class that last had it."""
        return {name: self.names[code] for code, name in self.former}

    def encode(self, labels: ArrayLike, count: int) -> tuple["Vocabulary", np.ndarray]:
        """Return this vocabulary with any new labels, and the codes of all `count`."""
        names = self._checked(labels, count)
        new = tuple(name for name in dict.fromkeys(names) if name not in self.codes)
        grown = Vocabulary(self.names + new, self.former) if new else self
        return grown, np.array([grown.codes[name] for name in names], np.int32)

    def encode_for_each(self, labels: ArrayLike, count: int) -> tuple["Vocabulary", np.ndarray]:
        """Encode one label for each of `count` samples, or a single one for them all."""
        is_single = np.asarray(labels, object).ndim == 0
        return self.encode(np.full(count, labels, object) if is_single else labels, count)

    def decode(self, codes: np.ndarray) -> np.ndarray:
        """Return the labels of `codes`. `NONE` gives None among strings, and -1 among integers."""
        return self._table[codes]

    def first(self, count: int) -> "Vocabulary":
        """Return the vocabulary as it was when it had `count` labels."""
        return self if count >= len(self.names) else Vocabulary(self.names[:count], self.former)

    def renamed(self, code: int, name: Label) -> "Vocabulary":
        """Return the vocabulary in which the class `code` is called `name`."""
        names = (*self.names[:code], name, *self.names[code + 1 :])
        return Vocabulary(names, (*self.former, (code, self.names[code])))

    def merged(self, code: int, into: int) -> "Vocabulary":
        """Return the vocabulary in which the class `into` has had every name of `code`."""
        old = self.names[code]
        names = [*(name for name, now in self.successors.items() if now == old), old]
        return Vocabulary(self.names, (*self.former, *((into, name) for name in names)))

    def continues(self, earlier: Sequence[Label]) -> bool:
        """Tell whether these could be this vocabulary's names at an earlier time."""
        return set(enumerate(earlier)) <= {*enumerate(self.names), *self.former}

    @functools.cached_property
    def _table(self) -> np.ndarray:
        is_text = self.names and isinstance(self.names[0], str)
        return np.array([*self.names, None], object) if is_text else np.array([*self.names, NONE])

    def _checked(self, labels: ArrayLike, count: int) -> list[Label]:
        # As objects, because NumPy would turn a mixed list into strings.
        given = np.atleast_1d(np.asarray(labels, object))
        if given.shape != (count,):
            raise InputError(f"{count} samples came with labels of shape {given.shape}.")
        names = [name.item() if hasattr(name, "item") else name for name in given]
        kinds = {type(name) for name in [*names, *self.names[:1]]}
        if kinds <= {str} or (kinds == {int} and all(0 <= name < 2**63 for name in names)):
            return names
        raise InputError(
            "Labels must be all strings or all non-negative integers, as those learned before "
            f"were; these are {' and '.join(sorted(kind.__name__ for kind in kinds))}"
            + (" below zero or too large." if kinds == {int} else ".")
        )
