"""Records, with release 8ebd5b6, the methods and settings that it added. See recording.py."""

from recording import FEATURES, Case, record

_ONLINE = FEATURES | {"shift": 3, "metric": "cosine"}
_REPLAY = _ONLINE | {"network.widths": "16", "replay.batch_size": 12, "replay.capacity": 40}
# Hybrid's ridge is still in use at the first stop, and its discriminant at the second.
_TWO_STOPS = {
    "early": lambda position, state: position >= 64,
    "late": lambda position, state: position >= 224,
}


def _replay(method, **own):
    own = {"learning_rate": 0.05} | own
    settings = {f"{method}.{key}": value for key, value in own.items()}
    return Case(_REPLAY | {"method": method} | settings)


def _inside_stream_stage(position, state):
    return (state["counts"]["step"], state["counts"]["stage"]) == (1, 1)


CASES = {
    "hybrid": Case(_ONLINE | {"method": "hybrid"}, _TWO_STOPS),
    "hybrid_euclidean": Case(_ONLINE | {"method": "hybrid", "metric": "euclidean"}, _TWO_STOPS),
    "hybrid_base": Case(
        FEATURES
        | {"method": "hybrid_base", "protocol": "incremental", "steps": 3, "network.widths": "16"}
        | {"base.epochs": 2, "base.batch_size": 16, "base.learning_rate": 0.02},
        {"stream": _inside_stream_stage},
    ),
    "acm_capacity": Case(_ONLINE | {"method": "acm", "capacity": 64, "eviction": "balanced"}),
    "acm_late_labels": Case(_ONLINE | {"method": "acm", "delay": 7, "label_share": 0.5}),
    "ranpac": Case(_ONLINE | {"method": "ranpac", "ranpac.width": 32}),
    "randumb": Case(_ONLINE | {"method": "randumb", "randumb.width": 32}),
    "gss": _replay("gss"),
    "er_ring": _replay("er_ring"),
    "cbrs": _replay("cbrs"),
    "infors": _replay("infors"),
    "ocs": _replay("ocs"),
    "hal": _replay("hal", period=96, ascent_steps=3, anchors=8),
    "cope": _replay("cope"),
    "aml": _replay("aml"),
    "der_plus_plus": _replay("der_plus_plus"),
    "gdumb": _replay("gdumb", period=96),
    "clib": _replay("clib", learning_rate=0.01),
    "polrs": _replay("polrs", period=3),
    "adrep": _replay("adrep", period=4),
}

if __name__ == "__main__":
    record("release_2", CASES)
