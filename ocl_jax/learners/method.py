"""How a method describes itself to the config and the command line."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

from ocl_jax.learners.base import Learner
from ocl_jax.learners.settings import Settings


@dataclasses.dataclass(frozen=True)
class Entry:
    """A method's entry in the registry. It stands at the end of the method's own module.

    Args:
        title: The method's name in reports.
        make: Returns a learner. It takes one checked instance of each class in `settings`, in
            order, and then `keys` by name.
        settings: The config sections that the method reads.
        keys: The top-level config keys that it reads. A run adds `data_kind`, `blind_windows`
            and `backbone_configs`. `config` is the whole config.
        scaled: Whether it goes behind the scaler, unless the config's `scale` is false.
        inner: For a method that runs another, returns that one's name, given the config.
    """

    title: str
    make: Callable[..., Learner]
    settings: tuple[type[Settings], ...] = ()
    keys: tuple[str, ...] = ()
    scaled: bool = False
    inner: Callable[[Mapping[str, Any]], str] | None = None

    @property
    def sections(self) -> tuple[str, ...]:
        """The names of the config sections that the method reads."""
        return tuple(each.section for each in self.settings)
