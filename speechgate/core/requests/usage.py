"""Counts what each key has used of each model. `/v1/usage` and Prometheus read the same counter."""

from collections import defaultdict
from collections.abc import Iterator

from prometheus_client import CollectorRegistry, Counter

from speechgate.core.requests.record import Record

UNITS = ("requests", "audio_seconds", "characters", "tokens")

Totals = dict[tuple[str, str], dict[str, float]]
"""The amount of each unit, by the names of a key and a model."""


class Usage:
    def __init__(self, registry: CollectorRegistry) -> None:
        about, labels = "What each key has used of each model.", ("key", "model", "unit")
        self._counter = Counter("usage", about, labels, "speechgate", registry=registry)

    def observe(self, record: Record) -> None:
        """Count a finished request, however it ended, unless it was turned away with nothing."""
        turned_away = record.outcome in ("refused", "overloaded") and record.first_output is None
        if record.model and not (turned_away or record.speculative):
            for model, unit, amount in _amounts(record):
                if amount:
                    self._counter.labels(record.key.name, model, unit).inc(amount)

    def export_zeros(self, key: str, model: str) -> None:
        """Prometheus's `increase` misses a series' first value, so that value should be zero."""
        for unit in UNITS:
            self._counter.labels(key, model, unit)

    def totals(self, scope: str | None) -> Totals:
        """The usage of the key of this name, or with None of every key."""
        totals: Totals = defaultdict(dict)
        [family] = self._counter.collect()
        for name, labels, value, *_ in family.samples:
            if name.endswith("_total") and value and scope in (None, labels["key"]):
                totals[labels["key"], labels["model"]][labels["unit"]] = value
        return totals


def _amounts(record: Record) -> Iterator[tuple[str, str, float]]:
    """A request counts once, for its own model. Other models add only the work that they did."""
    yield record.model, "requests", 1
    for each in (record, *record.parts):
        yield each.model, "characters", each.measures.get("text_chars", 0)
        yield each.model, "tokens", each.tokens
        for model, seconds in each.audio_by_model().items():
            yield model, "audio_seconds", seconds
