"""What `/metrics` tells Prometheus. No user's text is among it."""

import math

from prometheus_client import CollectorRegistry, Gauge, Histogram

from ocl_jax.classifier.classifier import Classifier

_SIZES = (1, 2, 4, 8, 16, 32, 64)


class Metrics:
    """The measures of one server, of this `classifier`."""

    def __init__(self, classifier: Classifier) -> None:
        self.registry = registry = CollectorRegistry()
        self.requests = Histogram(
            "ocl_request_seconds", "Time to answer.", ("route", "status"), registry=registry
        )
        self.batches = Histogram(
            "ocl_batch_images", "Images predicted together.", buckets=_SIZES, registry=registry
        )
        self.groups = Histogram(
            "ocl_commit_changes", "Changes saved together.", buckets=_SIZES, registry=registry
        )
        self.commits = Histogram(
            "ocl_commit_seconds", "Time to change and save.", registry=registry
        )

        def accuracy() -> float:
            return math.nan if (share := classifier.accuracy) is None else share

        for name, meaning, read in (
            ("ocl_samples", "Samples in the memory.", lambda: len(classifier)),
            ("ocl_classes", "Classes that have samples.", lambda: len(classifier.classes())),
            ("ocl_running_accuracy", "Share of new samples predicted rightly.", accuracy),
        ):
            Gauge(name, meaning, registry=registry).set_function(read)
