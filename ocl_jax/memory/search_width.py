"""Holds an approximate index to an agreement target by moving its search width.

At the end of each block, 1 in 32 of its samples is checked; past a million samples, fewer. One
whose nearest sample has another label is searched again wider, and is a miss if that finds its own.
Misses widen the search and other checks narrow it, within bounds that grow with k.
"""

import dataclasses

import numpy as np

WIDER = 8  # how much wider the checking search is
_OCTAVES_PER_MISS = 0.15


def sample_block(block: range, share: float, *seed: int) -> np.ndarray:
    """Return a seeded share of a block's ids, ascending; a fraction of one is left to chance."""
    rng = np.random.default_rng([*seed, block.start])
    count = min(len(block), int(share * len(block) + rng.random()))
    return block.start + np.sort(rng.choice(len(block), count, replace=False))


def checked_share(position: int) -> float:
    """Return the share of samples to check: 1 in 32, and fewer past a million.

    A long stream changes slowly, so it needs fewer checks.
    """
    return max(1 / 512, min(1, 2**20 / max(position, 1)) / 32)


@dataclasses.dataclass(frozen=True)
class SearchWidthController:
    """The width at which an approximate index searches, and the checks that have set it.

    A check searches for a stored sample. It is a miss if only a much wider search finds its label.
    Misses widen the search and checks narrow it, in the ratio that balances at the target.
    `same_neighbour` estimates in how many checks both widths would find the very same sample.
    """

    width: float
    checks: int = 0
    misses: int = 0
    same_neighbour: int = 0

    def after(
        self, missed: np.ndarray, same: bool, target: float, least: int, most: int
    ) -> "SearchWidthController":
        """Take in checks: which were misses, and whether the last found the `same` sample twice."""
        checks, misses = len(missed), int(missed.sum())
        octaves = _OCTAVES_PER_MISS * (misses - (1 - target) * checks)
        return SearchWidthController(
            min(max(self.width * 2 ** min(octaves, 1), least), most),
            self.checks + checks,
            self.misses + misses,
            self.same_neighbour + checks * same,
        )
