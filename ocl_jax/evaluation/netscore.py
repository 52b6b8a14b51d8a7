"""NetScore as Harun et al. 2023 use it: accuracy against parameters, updates and memory."""

import math


def netscore(
    accuracy_percent: float, parameters: float, updates: float, memory_bytes: float
) -> float:
    """Return 20 ln(a^2 / (p u m)^(1/8)).

    The formula is infinite for a count of zero, so a count below one is taken as one.

    Args:
        accuracy_percent: a, top-5 accuracy from 0 to 100.
        parameters: p, as a plain count.
        updates: u, the inputs that were backpropagated.
        memory_bytes: m.

    Examples:
        >>> round(netscore(79.43, parameters=11.68e6, updates=58.78e6, memory_bytes=2.05e9), 1)
        36.0
    """
    counts = (parameters, updates, memory_bytes)
    if not 0 <= accuracy_percent <= 100 or not all(0 <= count < math.inf for count in counts):
        raise ValueError("NetScore takes an accuracy from 0 to 100, and counts of 0 or more.")
    if accuracy_percent == 0:
        return -math.inf
    cost = sum(math.log(max(count, 1)) for count in counts)
    return 20 * (2 * math.log(accuracy_percent) - cost / 8)
