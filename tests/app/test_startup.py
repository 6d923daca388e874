"""The commands, from a first download to a clean exit."""

import shutil
import signal
import socket

import pytest

from benchmarks.harness.server import only, run, serve
from tests.support.helpers import error_of
from tests.support.server import stops_with

EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"


@pytest.fixture
def silent_hub():
    """A stand-in for Hugging Face that accepts connections and never answers."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield listener, {"HF_ENDPOINT": f"http://127.0.0.1:{listener.getsockname()[1]}"}


def test_after_pull_a_moved_cache_serves_without_touching_the_network(tmp_path, silent_hub):
    listener, hub = silent_hub
    pulled = run(
        "pull", "--device=cpu", *only(embedding=EMBEDDER), env={"HF_HOME": f"{tmp_path}/a"}
    )
    assert pulled.returncode == 0, pulled.stderr
    assert "100%" in pulled.stderr
    shutil.move(tmp_path / "a", tmp_path / "b")
    with serve(*only(embedding=EMBEDDER), env=hub | {"HF_HOME": f"{tmp_path}/b"}) as server:
        assert server.http.post("/v1/embeddings", json={"input": "a"}).status_code == 200
        assert "Converting" not in server.log
        server.process.terminate()
        assert server.process.wait(30) == 0
    listener.setblocking(False)
    with pytest.raises(BlockingIOError):
        listener.accept()


def test_while_downloading_it_is_alive_not_ready_and_can_be_interrupted(tmp_path, silent_hub):
    with serve(env=silent_hub[1] | {"HF_HOME": str(tmp_path)}, ready=False) as server:
        server.wait_for_log("Downloading")
        assert server.http.get("/health").status_code == 200
        assert error_of(server.http.get("/ready"), 503)["code"] == "not_ready"
        assert server.http.post("/v1/embeddings", json={"input": "a"}).headers["retry-after"]
        server.process.send_signal(signal.SIGINT)
        assert server.process.wait(30) == 0


def test_several_models_of_a_task_answer_to_their_own_names(tmp_path, whisper_tiny, spoken):
    config = tmp_path / "speechgate.toml"
    config.write_text(
        'embedding = "none"\nrerank = "none"\nspeakers = "none"\n'
        f'stt = ["openai/whisper-base", {{model = "{whisper_tiny}", aliases = ["small-one"]}}]\n'
        '[[tts]]\nmodel = "rhasspy/piper-voices"\nvoices = ["en_US-john-medium"]\n'
    )
    with serve(env={"SPEECHGATE_CONFIG": str(config)}) as server:
        data = {"model": "small-one"}
        reply = server.http.post("/v1/audio/transcriptions", files={"file": spoken}, data=data)
        assert "over" in reply.json()["text"]
        assert server.metric("batch_size_count", model=str(whisper_tiny))
        assert server.http.get("/v1/models/whisper-1").json()["id"] == "openai/whisper-base"
        assert server.http.get("/v1/models/tts-1").json()["voices"] == ["en_US-john-medium"]


@pytest.mark.parametrize(
    ("models", "env", "cause"),
    [
        ({"stt": "openai/whisper-none"}, {"HF_HUB_OFFLINE": "1"}, "speechgate pull"),
        ({"stt": "./no/such/folder"}, {}, "no such folder"),
        ({"stt": EMBEDDER}, {}, "not a Whisper model"),
        ({"embedding": "sentence-transformers/all-mpnet-base-v2"}, {}, "extra 'torch'"),
        ({"rerank": EMBEDDER}, {}, "not a cross-encoder"),
        ({}, {}, "nothing to serve"),
    ],
)
def test_a_model_that_cannot_be_had_stops_start_up_with_one_message(models, env, cause):
    message = stops_with(run("serve", "--port=0", "--device=cpu", *only(**models), env=env))
    assert cause in message
    assert all(model in message for model in models.values())


def test_a_failed_download_stops_start_up_with_one_message():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        env = {"HF_ENDPOINT": f"http://127.0.0.1:{closed.getsockname()[1]}"}
        result = run("pull", "--device=cpu", *only(stt="openai/whisper-none"), env=env)
    assert "download failed" in stops_with(result)


def test_damaged_weights_stop_start_up_with_one_message(tmp_path, whisper_tiny):
    shutil.copy(whisper_tiny / "config.json", tmp_path)
    with (whisper_tiny / "model.safetensors").open("rb") as file:
        (tmp_path / "model.safetensors").write_bytes(file.read(100_000))
    result = run("serve", "--port=0", "--device=cpu", *only(stt=tmp_path))
    assert "cannot read" in stops_with(result)


def test_a_port_in_use_stops_start_up_with_one_message(silent_hub):
    port = silent_hub[0].getsockname()[1]
    assert f"Cannot listen on 127.0.0.1:{port}" in stops_with(run("serve", f"--port={port}"))


def test_ctrl_c_waits_for_open_requests_and_a_second_one_does_not():
    with serve(*only(tts="en_US-john-medium")) as server:
        body = {"input": "Word after word. " * 5000}
        with server.http.stream("POST", "/v1/audio/speech", json=body):
            server.process.send_signal(signal.SIGINT)
            server.wait_for_log("Stopping after 1 open")
            server.process.send_signal(signal.SIGINT)
            assert server.process.wait(30) == 130
        assert "Traceback" not in server.log
