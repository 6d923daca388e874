"""Logs each finished request to MLflow: an experiment for each task, a run for each model and key.

A request only adds to a bounded buffer, which a thread sends in batches. A slow or dead MLflow
therefore never delays a request, and only the metrics that overflow the buffer are lost. MLflow's
own client is not used because its background queue has no bound.
"""

import logging
import queue
import socket
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import httpx

from speechgate import __version__
from speechgate.core.errors import StartupError
from speechgate.core.requests.record import Record

log = logging.getLogger(__name__)

BUFFER = 10_000
_BATCH_SIZE = 100
"""Requests in one call. Each has under ten metrics, and MLflow accepts 1,000 in a call."""
_FLUSH_SECONDS, _MAX_BACKOFF_SECONDS, _CLOSING = 1.0, 30.0, 5.0
_RETRYABLE_STATUSES = {401, 403, 408, 429}


class _Run(NamedTuple):
    task: str
    model: str
    framework: str
    device: str
    precision: str
    key: str


class _Point(NamedTuple):
    run: _Run
    step: int
    milliseconds: int
    values: dict[str, float]


def connect(environment: Mapping[str, str]) -> httpx.Client | None:
    """Create a client from MLflow's standard variables, or return None if tracking is off."""

    def variable(name: str) -> str:
        return environment.get(f"MLFLOW_{name}", "").strip()

    if not (uri := variable("TRACKING_URI")):
        return None
    token, user, workspace = map(variable, ("TRACKING_TOKEN", "TRACKING_USERNAME", "WORKSPACE"))
    headers = {"authorization": f"Bearer {token}"} if token else {}
    headers |= {"x-mlflow-workspace": workspace} if workspace else {}
    with suppress(httpx.InvalidURL):
        if httpx.URL(uri).scheme in ("http", "https"):
            return httpx.Client(
                base_url=f"{uri.rstrip('/')}/api/2.0/mlflow",
                auth=(user, variable("TRACKING_PASSWORD")) if user else None,
                headers=headers,
                timeout=30,
            )
    raise StartupError(
        "MLFLOW_TRACKING_URI must be the http:// or https:// address of an `mlflow server`."
    )


class Tracker:
    def __init__(self, http: httpx.Client, on_drop: Callable[[int], None]) -> None:
        self._http, self._on_drop = http, on_drop
        self._buffer: queue.Queue[_Point] = queue.Queue(BUFFER)
        self._steps: Counter[_Run] = Counter()
        self._run_ids: dict[_Run, str] = {}
        self._unsent: defaultdict[_Run, list[_Point]] = defaultdict(list)
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._send_loop, name="mlflow", daemon=True)
        self._thread.start()

    def observe(self, record: Record) -> None:
        if record.outcome != "ok":
            return
        for each in (record, *record.parts):
            run = _Run(model=each.model, key=record.key.name, **each.backend)
            latency = record.latency if each is record else sum(each.stages.values())
            values = {"latency_s": latency, **each.measures}
            if seconds := each.audio_seconds:
                values |= {"audio_duration_s": seconds, "realtime_factor": latency / seconds}
            try:
                self._buffer.put_nowait(_Point(run, self._steps[run], _now_ms(), values))
            except queue.Full:
                self._on_drop(1)
            self._steps[run] += 1

    def close(self) -> None:
        """Send the buffered metrics and end the runs, waiting at most `_CLOSING` seconds."""
        self._closing.set()
        self._thread.join(_CLOSING)
        if self._thread.is_alive():
            log.warning("MLflow did not take the last figures within %g s", _CLOSING)

    def _send_loop(self) -> None:
        wait, closing = _FLUSH_SECONDS, False
        while not closing:
            closing = self._closing.wait(wait)
            try:
                self._flush()
                if closing:
                    for id in self._run_ids.values():
                        self._post("runs/update", run_id=id, status="FINISHED", end_time=_now_ms())
            except (httpx.HTTPError, ValueError, LookupError, TypeError) as error:
                if wait == _FLUSH_SECONDS or closing:
                    log.warning("Cannot log to MLflow: %s", _describe_error(error))
                wait = min(2 * wait, _MAX_BACKOFF_SECONDS)
            else:
                if wait > _FLUSH_SECONDS:
                    log.info("Logging to MLflow again")
                wait = _FLUSH_SECONDS

    def _flush(self) -> None:
        """Send all buffered points. Retrying is safe, because MLflow ignores duplicate rows."""
        while True:
            for run in list(self._unsent):
                self._send(run, self._unsent[run])
                del self._unsent[run]
            count = min(_BATCH_SIZE, self._buffer.qsize())
            for point in (self._buffer.get() for _ in range(count)):
                self._unsent[point.run].append(point)
            if not count:
                return

    def _send(self, run: _Run, points: list[_Point]) -> None:
        metrics = [
            {"key": key, "value": value, "timestamp": point.milliseconds, "step": point.step}
            for point in points
            for key, value in point.values.items()
        ]
        # If someone has deleted the run, the second try creates a new one.
        for last_try in (False, True):
            try:
                self._post("runs/log-batch", run_id=self._run_id(run), metrics=metrics)
                return
            except httpx.HTTPStatusError as error:
                if (
                    not error.response.is_client_error
                    or error.response.status_code in _RETRYABLE_STATUSES
                ):
                    raise
                self._run_ids.pop(run, None)
                if last_try:
                    self._on_drop(len(self._unsent.pop(run)))
                    raise

    def _run_id(self, run: _Run) -> str:
        if run not in self._run_ids:
            tags = run._asdict()
            params = {name: value for name, value in tags.items() if name != "key"}
            tags |= {"host": socket.gethostname(), "speechgate.version": __version__}
            tags |= {"model.name": run.model, "model.framework": run.framework}
            created = self._post(
                "runs/create",
                experiment_id=self._experiment_id(f"speechgate-{run.task}"),
                run_name=run.model,
                start_time=_now_ms(),
                tags=_pairs(tags),
            )
            id = created["run"]["info"]["run_id"]
            self._post("runs/log-batch", run_id=id, params=_pairs(params))
            self._run_ids[run] = id
        return self._run_ids[run]

    def _experiment_id(self, name: str) -> Any:
        query = {"experiment_name": name}
        if (found := self._http.get("experiments/get-by-name", params=query)).status_code == 404:
            # The reply is ignored, because another replica may have created the experiment first.
            self._http.post("experiments/create", json={"name": name})
            found = self._http.get("experiments/get-by-name", params=query)
        return found.raise_for_status().json()["experiment"]["experiment_id"]

    def _post(self, path: str, **body: Any) -> Any:
        return self._http.post(path, json=body).raise_for_status().json()


def _now_ms() -> int:
    return int(time.time() * 1000)


def _pairs(values: Mapping[str, str]) -> list[dict[str, str]]:
    return [{"key": key, "value": value} for key, value in values.items()]


def _describe_error(error: Exception) -> str:
    """Describe an error without the server's URL, which may contain a password."""
    if not isinstance(error, httpx.HTTPStatusError):
        return f"{type(error).__name__}: {error}"
    status = error.response.status_code
    hint = "; is its name in MLFLOW_SERVER_ALLOWED_HOSTS?" if status == 403 else ""
    return f"it answered {status} {error.response.text[:200]!r}{hint}"
