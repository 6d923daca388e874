"""Which models a reload keeps, loads or refuses, and reloads of a real server."""

import signal
import ssl
from types import SimpleNamespace

import httpx
import pytest
import tritonclient.grpc as triton

from benchmarks.harness.reloading import ADMIN, mixed_load, swap, write_config
from benchmarks.harness.server import bearer, only, serve, wait_for
from speechgate.app.config.settings import Settings
from speechgate.app.loading import models, trial
from speechgate.app.loading.plan import plan
from speechgate.app.serving.core import Core
from speechgate.core.errors import StartupError
from speechgate.core.models import ModelTask, find
from speechgate.engines.runtime.devices import Device
from speechgate.engines.runtime.memory import available_bytes
from speechgate.engines.stt.parakeet import family as parakeet
from speechgate.engines.stt.whisper.family import WhisperSettings
from speechgate.engines.tts.piper.family import PiperSettings
from tests.support.helpers import error_of
from tests.support.rig import BlockingRecognizer, BlockingSynthesizer
from tests.support.tls import certificate

NO_MODELS = dict.fromkeys(("stt", "speakers", "tts", "embedding", "rerank"), "none")


class Recognizer(BlockingRecognizer):
    detects_language = True

    def check(self):
        pass


class Synthesizer(BlockingSynthesizer):
    def check(self):
        pass


@pytest.fixture
def started(monkeypatch):
    """Starts a loader of stand-in engines. Its `reload` gives the names of those that are new."""
    for family in (parakeet.ParakeetSettings, WhisperSettings):
        monkeypatch.setattr(family, "prepare", lambda *_: Recognizer)
    monkeypatch.setattr(PiperSettings, "prepare", lambda *_: Synthesizer)
    monkeypatch.setattr(parakeet, "require_available", lambda *_: None)
    monkeypatch.setattr(models, "freeze_heap", lambda: None)
    monkeypatch.setattr(models, "try_loading", lambda *_: None)

    def start(**first):
        def settings(given):
            return Settings(**NO_MODELS | {"device": "cpu"} | given)

        def reload(**given):
            before = [each.engine for each in running.models]
            running.models = loader.reload(settings(given), running.models)
            return [each.name for each in running.models if each.engine not in before]

        loader = Core(settings(first), cores=1).loader
        running = SimpleNamespace(models=loader.load(settings(first)), reload=reload)
        return running

    return start


def test_a_model_is_loaded_again_only_if_its_table_or_its_files_change(started, tmp_path):
    folder = str(tmp_path)
    running = started(stt="openai/whisper-tiny", tts=folder)
    assert running.reload(stt="tiny", tts={"model": folder, "aliases": ["mine"]}) == []
    assert find(running.models, "mine", ModelTask.TTS).name == folder
    (tmp_path / "voice.onnx").touch()
    assert running.reload(stt="tiny", tts=folder) == [folder]
    wider = {"model": "tiny", "beam_size": 2}
    assert running.reload(stt=wider, tts=folder) == ["openai/whisper-tiny"]
    with pytest.raises(StartupError, match="voice alias"):
        running.reload(tts=folder, voice_aliases={"narrator": "absent"})


def test_a_failed_reload_closes_the_engines_that_it_loaded_and_no_other(started, monkeypatch):
    running, closed = started(tts="kept"), []
    monkeypatch.setattr(Synthesizer, "close", lambda engine: closed.append(engine.name))
    with pytest.raises(StartupError, match="voice alias"):
        running.reload(tts=["kept", "new"], voice_aliases={"narrator": "absent"})
    assert closed == ["new"]


@pytest.mark.parametrize(("at_first", "later", "count"), [(1e10, 1e8, 2), (1e8, 1e10, 1)])
def test_a_reload_neither_drops_nor_retries_the_default_parakeet(
    started, monkeypatch, at_first, later, count
):
    monkeypatch.setattr(parakeet, "available_bytes", lambda: at_first)
    running = started(stt=None)
    monkeypatch.setattr(parakeet, "available_bytes", lambda: later)
    assert running.reload(stt=None, tts="added") == ["added"]
    assert sum(each.task is ModelTask.STT for each in running.models) == count


def test_a_model_is_refused_when_memory_runs_low_while_it_loads(monkeypatch):
    readings = iter([1e9, 5e8, 1e8])
    monkeypatch.setattr(trial, "available_bytes", lambda: next(readings, 1e8))
    [model] = plan(Settings(**NO_MODELS | {"stt": "tiny"}), lambda *_: Device(1))
    with pytest.raises(StartupError, match=r"does not fit in the 1\.0 GB"):
        trial.try_loading(model, "text")


@pytest.mark.parametrize(
    ("limit", "stat"),
    [
        ("memory.max", "anon 300\nfile 500\nshmem 100\nanon_thp 200\n"),
        ("memory/memory.limit_in_bytes", "rss 1\nshmem 1\ntotal_rss 300\ntotal_shmem 100\n"),
    ],
)
def test_available_memory_leaves_out_what_a_cgroup_uses_but_not_its_cache(tmp_path, limit, stat):
    (file := tmp_path / "sys/fs/cgroup" / limit).parent.mkdir(parents=True)
    file.write_text("1000\n")
    file.with_name("memory.stat").write_text(stat)
    assert available_bytes(tmp_path) == 600


@pytest.mark.slow
def test_under_load_a_swap_fails_no_request_and_frees_the_old_model(tmp_path, spoken):
    path, others = tmp_path / "speechgate.toml", {"speakers": "none", "rerank": "none"}
    others["tts"] = "en_US-john-medium"
    write_config(path, api_keys=[ADMIN, "key-0"], stt="tiny", **others)
    with serve(f"--config={path}") as server:
        with mixed_load(server.url, spoken, pause=0.5) as tally:
            changes = swap(server, path, 1, stt="base", **others)
            assert changes["loaded"] == ["openai/whisper-base"]
            server.wait_for_log("Freed the replaced openai/whisper-tiny")
        assert [right for _, right in tally] == [True] * 5
        write_config(path, api_key="other", stt=str(tmp_path / "absent"), **others)
        error = error_of(server.http.post("/v1/reload", headers=bearer(ADMIN)), 400)
        assert "absent: there is no such folder" in error["message"]
        assert server.http.get("/v1/models/base", headers=bearer("key-1")).is_success
        assert "Traceback" not in server.log


@pytest.mark.slow
def test_sighup_replaces_the_certificate_on_http_and_grpc(tmp_path):
    cert, key = certificate(tmp_path, algorithm=["rsa:2048"])
    flags = [f"--tls-cert={cert}", f"--tls-key={key}", "--grpc-port=0"]
    with serve(*only(tts="en_US-john-medium"), *flags, ready=False) as server:
        server.process.send_signal(signal.SIGHUP)
        server.wait_for_log("(?s)Ready on.*Reloaded")
        certificate(tmp_path)
        server.process.send_signal(signal.SIGHUP)
        wait_for(lambda: server.log.count("Reloaded") == 2)
        (trusted := tmp_path / "trusted.crt").write_text(cert.read_text())

        certificate(tmp_path, algorithm=["ed448"])
        trust = ssl.create_default_context(cafile=trusted)
        refusal = httpx.post(f"{server.url}/v1/reload", verify=trust, trust_env=False)
        assert "gRPC cannot use" in error_of(refusal, 400)["message"]
        assert httpx.get(f"{server.url}/ready", verify=trust, trust_env=False).is_success
        address = server.wait_for_log(r"gRPC is on (\S+) with TLS")[1]
        with triton.InferenceServerClient(address, ssl=True, root_certificates=trusted) as client:
            assert client.is_server_ready()
