"""The memory's tuning knobs, and the fixed positions at which its blocks end."""

import dataclasses

from data_pipelines.base.errors import require, whole_number

KINDS = ("auto", "exact", "hnsw", "ivf", "scan", "faiss_gpu")
SMALLEST_BLOCK = 32


@dataclasses.dataclass(frozen=True)
class MemorySettings:
    block: int = 0  # the longest block, a power of two; 0 suits the index and the device
    agreement: float = 0.995  # the target that the search width moves to hold
    search_width: int = 0  # HNSW's ef or IVF's probes, held fixed; 0 lets it move
    hnsw_links: int = 16  # M
    hnsw_construction_width: int = 64  # ef at construction
    ivf_exact_until: int = 8192  # searched exactly below this size; a power of two

    def __post_init__(self) -> None:
        for name, size in (("block", self.block), ("ivf_exact_until", self.ivf_exact_until)):
            is_automatic = name == "block" and size == 0
            is_valid = is_automatic or (size >= SMALLEST_BLOCK and size & (size - 1) == 0)
            require(is_valid, f"index.{name}", size, f"a power of two from {SMALLEST_BLOCK} up")
        require(0 < self.agreement < 1, "index.agreement", self.agreement, "between 0 and 1")
        whole_number("index.search_width", self.search_width, 0)
        whole_number("index.hnsw_links", self.hnsw_links, 2)
        whole_number("index.hnsw_construction_width", self.hnsw_construction_width, 1)


def block_around(position: int, largest: int, smallest: int = SMALLEST_BLOCK) -> range:
    """Return the block that holds `position`.

    Blocks start short, so that whatever tunes itself at their ends does so early, and grow with
    an eighth of the position. Sizes are powers of two, so every power of two starts a block.
    """
    size = min(largest, max(smallest, power_of_two_up_to(position // 8)))
    start = position - position % size
    return range(start, start + size)


def power_of_two_up_to(number: int) -> int:
    """Return the largest power of two that is at most `number`, or 1 if there is none."""
    return 1 << max(number.bit_length() - 1, 0)
