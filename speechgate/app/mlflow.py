"""Logs each finished request to MLflow: an experiment for each task, a run for each model and key.

A request only adds to a bounded buffer, which a thread sends in batches. A slow or dead MLflow
therefore never delays a request, and only the metrics that overflow the buffer are lost. MLflow's
own client is not used because its background queue has no bound.
"""

import logging
import socket
import threading
import time
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Mapping
from contextlib import suppress
from itertools import chain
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
_RETRYABLE = {401, 403, 408, 429}


class _Run(NamedTuple):
    task: str
    model: str
    framework: str
    device: str
    precision: str
    key: str


_Metrics = list[dict[str, Any]]
"""One request's figures, as MLflow takes them."""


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
        self._buffers: defaultdict[_Run, deque[_Metrics]] = defaultdict(deque)
        self._steps: Counter[_Run] = Counter()
        self._run_ids: dict[_Run, str] = {}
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
            when = {"timestamp": _now_ms(), "step": self._steps[run]}
            if sum(map(len, self._buffers.values())) < BUFFER:
                self._buffers[run].append([pair | when for pair in _pairs(values)])
            else:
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
        """Send all that is buffered. Retrying is safe, because MLflow ignores duplicate rows."""
        for run, buffer in [*self._buffers.items()]:
            for left in range(len(buffer), 0, -_BATCH_SIZE):
                batch = [buffer[at] for at in range(min(left, _BATCH_SIZE))]
                # If someone has deleted the run, the second try creates a new one.
                refusal = self._send(run, batch) and self._send(run, batch)
                for _ in batch:
                    buffer.popleft()
                if refusal:
                    self._on_drop(len(batch))
                    raise refusal

    def _send(self, run: _Run, batch: list[_Metrics]) -> httpx.HTTPStatusError | None:
        """Returns MLflow's refusal, if it refuses. Raises an error that may pass."""
        try:
            self._post("runs/log-batch", run_id=self._run_id(run), metrics=[*chain(*batch)])
        except httpx.HTTPStatusError as error:
            if not error.response.is_client_error or error.response.status_code in _RETRYABLE:
                raise
            self._run_ids.pop(run, None)
            return error
        return None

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


def _pairs(values: Mapping[str, Any]) -> list[dict[str, Any]]:
    return [{"key": name, "value": value} for name, value in values.items()]


def _describe_error(error: Exception) -> str:
    """Describe an error without the server's URL, which may contain a password."""
    if not isinstance(error, httpx.HTTPStatusError):
        return f"{type(error).__name__}: {error}"
    status = error.response.status_code
    hint = "; is its name in MLFLOW_SERVER_ALLOWED_HOSTS?" if status == 403 else ""
    return f"it answered {status} {error.response.text[:200]!r}{hint}"
