"""The default speaker model is optional, and one that is asked for is not."""

import onnx
import pytest

from speechgate.app.config.settings import ModelSettings
from speechgate.app.loading import speakers
from speechgate.core.errors import StartupError
from speechgate.engines.runtime.devices import Device
from tests.support.speaker_models import spectrum_model


@pytest.fixture
def hub_requests(cache_home, monkeypatch):
    """The default is not cached, and the Hub times out. The list fills with what it was asked."""
    asked = []

    def time_out(url, timeout):
        asked.append(url)
        raise TimeoutError("timed out")

    monkeypatch.setattr(speakers, "DEFAULT", ModelSettings(model="nobody/no-model"))
    monkeypatch.setattr("speechgate.engines.weights.hub.get_hf_file_metadata", time_out)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", False)
    return asked


def test_a_failed_download_is_a_warning_and_only_pull_tries_again(hub_requests, caplog):
    for retry, requests, cause in (
        (False, 1, "timed out"),
        (False, 1, "`speechgate pull` tries again"),
        (True, 2, "timed out"),
    ):
        assert speakers.prepare_default(1, retry) is None
        assert len(hub_requests) == requests
        assert cause in caplog.messages[-1] and "--speakers MODEL" in caplog.messages[-1]


def test_offline_it_is_a_warning_at_once(hub_requests, caplog, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    assert speakers.prepare_default(1, retry=False) is None
    assert not hub_requests and "HF_HUB_OFFLINE" in caplog.messages[-1]


def test_a_default_that_is_on_the_disk_is_loaded(tmp_path, monkeypatch):
    monkeypatch.setattr(speakers, "DEFAULT", ModelSettings(model=str(spectrum_model(tmp_path))))
    monkeypatch.setattr(speakers.files, "is_cached", lambda model: True)
    assert speakers.prepare_default(2, retry=False)().threads == 2


def test_a_folder_with_no_graph_or_the_wrong_one_is_refused(tmp_path):
    settings = ModelSettings(model=str(tmp_path))
    with pytest.raises(StartupError, match=r"neither model\.onnx nor onnx/model\.onnx"):
        speakers.prepare(settings, Device(1))
    identity = '<ir_version: 8, opset_import: ["": 17]> g (float[b,t,80] x) => (float[b,t,80] y) '
    onnx.save(onnx.parser.parse_model(identity + "{ y = Identity(x) }"), tmp_path / "model.onnx")
    with pytest.raises(StartupError, match=r"to \[batch, width\]"):
        speakers.prepare(settings, Device(1))().warm_up()
