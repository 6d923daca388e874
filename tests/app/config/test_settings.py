import pytest

from speechgate.app.config.sources import load_settings
from speechgate.core.errors import StartupError

CONFIG = """\
port = 1
max-requests = 7
rerank = "none"

[[stt]]
model = "openai/whisper-base"
aliases = ["schnell-ä"]

[[stt]]
model = "openai/whisper-tiny"
device = "cpu"
"""


def from_file(tmp_path, content, flags=None, environment=None):
    path = tmp_path / "speechgate.toml"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return load_settings({"config": str(path)} | (flags or {}), environment or {})


def test_a_flag_beats_the_environment_which_beats_the_file(tmp_path):
    environment = {"SPEECHGATE_PORT": "2", "SPEECHGATE_STT": "a/b", "SPEECHGATE_MAX_REQUESTS": ""}
    assert from_file(tmp_path, CONFIG).port == 1
    assert from_file(tmp_path, CONFIG, None, environment).port == 2
    settings = from_file(tmp_path, CONFIG, {"port": "3"}, environment)
    assert (settings.port, settings.max_requests) == (3, 7)
    assert [entry["model"] for entry in settings.stt] == ["a/b"]


def test_the_file_lists_several_models_and_turns_tasks_off(tmp_path):
    settings = from_file(tmp_path, CONFIG)
    assert [(e.get("aliases"), e.get("device")) for e in settings.stt] == [
        (["schnell-ä"], None),
        (None, "cpu"),
    ]
    assert settings.rerank == []


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_reads_the_same(tmp_path, encoding):
    saved = CONFIG.replace("\n", "\r\n").encode(encoding)
    assert from_file(tmp_path, saved) == from_file(tmp_path, CONFIG)


def test_a_relative_folder_is_found_beside_the_file(tmp_path):
    (tmp_path / "models/mine").mkdir(parents=True)
    [entry] = from_file(tmp_path, 'stt = "models/mine"').stt
    assert entry == {"model": str(tmp_path / "models/mine"), "aliases": ["models/mine"]}


@pytest.mark.parametrize(
    ("content", "environment", "message"),
    [
        ("prot = 1", {}, "did you mean port"),
        ('[[stt]]\nmodel = "a"\nvoices = []', {}, "entry 1.*'voices' is not a setting"),
        ('[[stt]]\nmodel = "a"\nbeam_size = 99', {}, "stt in .*entry 1, beam_size.*16"),
        ('[[stt]]\nmodel = "tiny"\naliases = "one"', {}, "entry 1, aliases.*list"),
        ('[[tts]]\nmodel = "a"\nengine = "b"', {}, "entry 1.*use one of .*piper"),
        ("[[tts]]\nvoices = []", {}, "entry 1, model.*required"),
        ("port = \n", {}, "not valid TOML.*line 1"),
        (b'\nhost = "\xe9"', {}, "Line 2 .* not UTF-8"),
        ('device = "gpu"', {}, "device in .*cuda:N"),
        ('api_key = ""', {}, "api_key in"),
        ("", {"SPEECHGATE_PORT": "tcp://10.0.0.1:80"}, "SPEECHGATE_PORT.*integer"),
    ],
)
def test_a_bad_setting_is_named_with_its_source(tmp_path, content, environment, message):
    with pytest.raises(StartupError, match=message):
        from_file(tmp_path, content, None, environment)
