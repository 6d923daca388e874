"""MLflow: a real server on SQLite, and one that never answers."""

import socket

import httpx
import pytest

from benchmarks.harness.llm import USAGE, chunk, scripted_llm
from benchmarks.harness.outside import free_port, running
from benchmarks.harness.server import serve, wait_for
from speechgate.app import mlflow as tracking
from speechgate.core.errors import StartupError
from tests.support.outside import every_task, program
from tests.support.rig import SPEECH, rigged

AUDIO = {"latency_s", "audio_duration_s", "realtime_factor"}


def test_an_mlflow_that_never_answers_costs_only_what_overflows_the_buffer(monkeypatch):
    monkeypatch.setattr(tracking, "BUFFER", 4)
    monkeypatch.setattr(tracking, "_CLOSING", 0.1)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{silent.getsockname()[1]}")
        monkeypatch.setenv("MLFLOW_TRACKING_TOKEN", "token")
        with rigged() as rig:
            rig.engine.gate.set()
            rig.http.post(SPEECH, json={"input": "One."})
            silent.settimeout(20)
            with silent.accept()[0] as held:
                assert b"Bearer token" in held.recv(2000)
                for _ in range(5):
                    assert rig.http.post(SPEECH, json={"input": "One."}).status_code == 200
                wait_for(lambda: "mlflow_dropped_total 2.0" in rig.http.get("/metrics").text)


@pytest.mark.parametrize("uri", ["sqlite:///mlflow.db", "./mlruns", "databricks"])
def test_a_tracking_uri_that_is_no_server_stops_start_up(uri):
    with pytest.raises(StartupError, match="http://"):
        tracking.connect({"MLFLOW_TRACKING_URI": uri})


@pytest.mark.slow
def test_a_real_mlflow_gets_every_request_also_after_an_outage(tmp_path, spoken):
    port = free_port()
    url = f"http://127.0.0.1:{port}"
    command = [program(".venv/mlflow/bin/mlflow"), "server", f"--port={port}", "--workers=1"]
    command.append("--backend-store-uri=sqlite:///mlflow.db")
    quiet = {"MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    mlflow = httpx.Client(base_url=f"{url}/api/2.0/mlflow", timeout=60)

    def runs(task):
        name = {"experiment_name": f"speechgate-{task}"}
        found = mlflow.get("experiments/get-by-name", params=name).json()
        ids = [found["experiment"]["experiment_id"]] if "experiment" in found else []
        return mlflow.post("runs/search", json={"experiment_ids": ids}).json().get("runs", [])

    def table(run, kind):
        return {each["key"]: each["value"] for each in run["data"].get(kind, [])}

    with (
        scripted_llm() as llm,
        serve(
            "--stt=openai/whisper-base", f"--chat={llm.url}", env={"MLFLOW_TRACKING_URI": url}
        ) as server,
    ):
        llm.script = [chunk(content="One"), chunk(content=" two"), chunk("stop"), USAGE]
        server.http.post("/v1/chat/completions", json={"messages": [{}], "stream": True})
        every_task(server.http, spoken)
        server.wait_for_log("Cannot log to MLflow")
        with running(command, f"{url}/health", quiet, tmp_path):
            server.wait_for_log("Logging to MLflow again")
            [deleted] = runs("rerank")
            mlflow.post("runs/delete", json={"run_id": deleted["info"]["run_id"]})
            every_task(server.http, spoken)
            wait_for(lambda: runs("rerank"), every=0.5)
            server.process.terminate()
            assert server.process.wait(30) == 0

            [stt], [tts], [embedding], [rerank] = map(runs, ("stt", "tts", "embedding", "rerank"))
            [chat] = runs("chat")
            asked = {"run_id": stt["info"]["run_id"], "metric_key": "latency_s", "max_results": 9}
            history = mlflow.get("metrics/get-history", params=asked).json()["metrics"]
    assert sorted(each["step"] for each in history) == [0, 1]
    assert (stt["info"]["run_name"], stt["info"]["status"]) == ("openai/whisper-base", "FINISHED")
    described = {"model": "openai/whisper-base", "framework": "onnxruntime", "device": "cpu"}
    assert described.items() <= table(stt, "params").items() & table(stt, "tags").items()
    assert table(stt, "metrics").keys() == AUDIO
    assert table(tts, "metrics").keys() == AUDIO | {"text_chars"}
    assert table(tts, "metrics")["text_chars"] == len("Hello there.")
    assert table(embedding, "metrics").keys() == {"latency_s", "batch_size", "total_tokens"}
    assert table(embedding, "metrics")["batch_size"] == 3
    assert {"num_pairs": 3, "top_k": 2}.items() < table(rerank, "metrics").items()
    assert {"time_to_first_token_s", "tokens_per_second"} < table(chat, "metrics").keys()
    assert table(chat, "metrics")["completion_tokens"] == 3
