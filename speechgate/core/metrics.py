"""Prometheus metrics. Label values come from configuration, never from a request."""

from collections.abc import Callable

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    ProcessCollector,
    generate_latest,
)

from speechgate.core.registry import Record

SECONDS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 25, 50, 100, 250, 500, 1000)
FACTORS = (0.005, 0.01, 0.02, 0.035, 0.05, 0.075, 0.1, 0.15, 0.2, 0.35, 0.5, 0.75, 1, 2, 5)
SIZES = (1, 2, 4, 8, 16, 32, 64, 128, 256, 512)


class Metrics:
    def __init__(self) -> None:
        self._registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)

        def counter(name: str, about: str, *labels: str) -> Counter:
            return Counter(name, about, labels, "speechgate", registry=registry)

        def histogram(name: str, about: str, buckets: tuple[float, ...], *labels: str) -> Histogram:
            return Histogram(name, about, labels, "speechgate", registry=registry, buckets=buckets)

        job = ("operation", "model")
        self._requests = counter("requests", "Finished requests.", *job, "outcome")
        self._audio = counter("audio_seconds", "Audio transcribed or spoken.", "model")
        self._tokens = counter("tokens", "Tokens embedded, reranked or transcribed.", "model")
        self._duration = histogram(
            "request_duration_seconds", "Arrival to last byte of a success.", SECONDS, *job
        )
        self._first_output = histogram(
            "first_output_seconds", "Arrival to first output of a success.", SECONDS, *job
        )
        self._factor = histogram(
            "real_time_factor", "Processing time, less queueing, over audio time.", FACTORS, *job
        )
        self._stages = histogram(
            "stage_duration_seconds", "A request's time in each stage.", SECONDS, *job, "stage"
        )
        self._batch = histogram("batch_size", "Inputs in one run of a model.", SIZES, "model")
        self._in_flight = Gauge(
            "requests_in_flight", "Open requests.", ["operation"], "speechgate", registry=registry
        )

    def watch_in_flight(self, operation: str, count: Callable[[], int]) -> None:
        self._in_flight.labels(operation).set_function(count)

    def observe_batch(self, model: str, size: int) -> None:
        self._batch.labels(model).observe(size)

    def observe_request(self, record: Record) -> None:
        job = (record.operation, record.model)
        self._requests.labels(*job, record.outcome).inc()
        if record.outcome != "ok":
            return  # quick refusals would make an overloaded server look fast
        self._duration.labels(*job).observe(record.duration)
        self._first_output.labels(*job).observe(record.first_output or record.duration)
        for stage, seconds in record.stages.items():
            self._stages.labels(*job, stage).observe(seconds)
        if record.audio_seconds:
            self._audio.labels(record.model).inc(record.audio_seconds)
            self._factor.labels(*job).observe(record.compute / record.audio_seconds)
        if record.tokens:
            self._tokens.labels(record.model).inc(record.tokens)

    def render(self) -> bytes:
        return generate_latest(self._registry)
