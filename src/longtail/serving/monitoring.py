"""The server's Prometheus metrics."""

from collections.abc import Iterator
from typing import Any

import prometheus_client as prometheus
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily

from longtail.serving.following import Follower

_SECONDS = (0.0005, 0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.25, 1, 5)


class Monitor:
    def __init__(self, follower: Follower) -> None:
        self._follower, self._registry = follower, prometheus.CollectorRegistry()
        shared: dict[str, Any] = {"namespace": "longtail", "registry": self._registry}
        self._requests = prometheus.Counter("requests", "Predict requests.", ["status"], **shared)
        self._rows = prometheus.Counter("rows", "Rows predicted.", **shared)
        self._seconds = prometheus.Histogram("request_seconds", "Time to answer.", buckets=_SECONDS, **shared)
        prometheus.ProcessCollector(registry=self._registry)
        self._registry.register(self)

    def count(self, status: int, rows: int, seconds: float) -> None:
        self._requests.labels(status).inc()
        self._rows.inc(rows)
        self._seconds.observe(seconds)

    def collect(self) -> Iterator[Any]:
        follower, latest = self._follower, self._follower.latest
        yield CounterMetricFamily("longtail_reloads", "New versions taken up.", follower.reloads)
        yield CounterMetricFamily(
            "longtail_reload_failures", "Tries at a new version that failed.", follower.failures
        )
        yield GaugeMetricFamily(
            "longtail_model_is_stale", "1 if the newest version is unusable.", bool(follower.problem)
        )
        yield GaugeMetricFamily(
            "longtail_model_version", "When it was published, in milliseconds.", latest.number
        )
        yield GaugeMetricFamily(
            "longtail_model_keys", "In all its tables.", sum(map(len, latest.model.tables.values()))
        )

    def text(self) -> bytes:
        return prometheus.generate_latest(self._registry)
