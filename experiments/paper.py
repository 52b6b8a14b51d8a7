"""The settings that the experiments of the ACM paper (Prabhu et al. 2023) share."""

from typing import Any

from ml_collections import ConfigDict

from ocl_jax.config import complete

_SHARED = {
    "backbone": "resnet50_v2",
    "resolution": 224,
    "preprocessing": {"resize": 256, "filter": "bilinear"},
    "embedder.kind": "mlp",
    "scale": True,
    "replay.stream": "fast",
    "memory": "hnsw",
    "index": {"hnsw_links": 100, "hnsw_construction_width": 500, "search_width": 500},
    "exact_match": False,
    "shift": 0,
    "checkpoint.every_seconds": 600.0,
    "rwalk.period": 1,
    "slda.pooled": False,
}
_BY_DATASET: dict[str, dict[str, Any]] = {
    "cglm": {"embedder.epochs": 10, "replay.batch_size": 64},
    "cloc": {"embedder.epochs": 2, "replay.batch_size": 128},
}


def settings(dataset: str, changes: dict[str, Any]) -> ConfigDict:
    """`dataset` chooses between the paper's settings for CGLM and for CLOC; --data is the data."""
    if dataset not in _BY_DATASET:
        raise ValueError(f"the text after the colon is cglm or cloc, not {dataset!r}")
    return complete(_SHARED | _BY_DATASET[dataset] | changes)
