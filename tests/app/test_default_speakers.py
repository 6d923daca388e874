"""The default speaker model is optional, and one that is asked for is not."""

import onnx
import pytest

from speechgate.app.config.settings import Settings
from speechgate.app.loading import models
from speechgate.app.loading.plan import plan
from speechgate.core.errors import StartupError
from speechgate.engines.runtime.devices import Device
from speechgate.engines.speakers.family import SpeakerSettings
from speechgate.engines.weights import hub
from tests.support.speaker_models import spectrum_model


def pulled(retry):
    """What start-up downloads of the default speaker model, or with `retry` what `pull` does."""
    planned = plan(Settings(), lambda *_: Device(2))
    loads = models._download([each for each in planned if each.task == "speakers"], retry)
    return list(loads.values())


@pytest.fixture
def hub_requests(cache_home, monkeypatch):
    """The default is not cached, and the Hub times out. The list fills with what it was asked."""
    asked = []

    def time_out(url, timeout):
        asked.append(url)
        raise TimeoutError("timed out")

    monkeypatch.setattr(SpeakerSettings, "default_model", "nobody/no-model")
    monkeypatch.setattr("speechgate.engines.weights.hub.get_hf_file_metadata", time_out)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", False)
    return asked


def test_a_failed_download_is_a_warning_and_only_pull_tries_again(hub_requests, caplog):
    for retry, requests, cause in (
        (False, 1, "timed out"),
        (False, 1, "`speechgate pull` tries again"),
        (True, 2, "timed out"),
    ):
        assert not pulled(retry)
        assert len(hub_requests) == requests
        assert cause in caplog.messages[-1] and "--speakers MODEL" in caplog.messages[-1]


def test_offline_it_is_a_warning_at_once(hub_requests, caplog, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    assert not pulled(retry=False)
    assert not hub_requests and "HF_HUB_OFFLINE" in caplog.messages[-1]


def test_a_default_that_is_on_the_disk_is_loaded(tmp_path, monkeypatch):
    monkeypatch.setattr(SpeakerSettings, "default_model", str(spectrum_model(tmp_path)))
    monkeypatch.setattr(hub, "is_cached", lambda *_: True)
    [load] = pulled(retry=False)
    assert load().threads == 2


def test_a_folder_with_no_graph_or_the_wrong_one_is_refused(tmp_path):
    settings = SpeakerSettings(model=str(tmp_path))
    with pytest.raises(StartupError, match=r"neither model\.onnx nor onnx/model\.onnx"):
        settings.prepare(Device(1))
    identity = '<ir_version: 8, opset_import: ["": 17]> g (float[b,t,80] x) => (float[b,t,80] y) '
    onnx.save(onnx.parser.parse_model(identity + "{ y = Identity(x) }"), tmp_path / "model.onnx")
    with pytest.raises(StartupError, match=r"to \[batch, width\]"):
        settings.prepare(Device(1))().warm_up()
