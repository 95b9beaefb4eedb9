"""Prometheus metrics. Labels hold route patterns, never ids."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector


class Metrics:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self.requests = Counter("gcvqae_requests", "Requests answered.", ["route", "status"], registry=registry)
        seconds = [0.001 * 2**power for power in range(14)]
        self.seconds = Histogram(
            "gcvqae_request_seconds", "Time to answer.", ["route"], buckets=seconds, registry=registry
        )
        self.batch = Histogram(
            "gcvqae_batch_size", "Lists scored together.", buckets=[2**power for power in range(9)], registry=registry
        )
        self.reloads = Counter("gcvqae_reloads", "Changes of the model file.", ["result"], registry=registry)
        for result in ("swapped", "refused"):  # an alert on a rise misses a series that starts at 1
            self.reloads.labels(result)
        self.model = Gauge("gcvqae_model_info", "The model being served.", ["model", "version"], registry=registry)
