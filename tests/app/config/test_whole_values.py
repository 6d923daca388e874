"""A value is read whole or refused, and a misplaced setting never passes silently."""

import pytest

from speechgate.app.config.sources import load_settings
from speechgate.core.errors import StartupError
from speechgate.engines.registry import settings_for


@pytest.fixture
def load(tmp_path):
    def load(text):
        (path := tmp_path / "speechgate.toml").write_text(text)
        return load_settings({"config": str(path)}, {})

    return load


@pytest.mark.parametrize("table", ["pronunciations", "voice_aliases", "Voice-Aliases"])
@pytest.mark.parametrize(
    "line",
    [
        'api_key = "secret"',
        'API-KEY = "secret"',
        'api_keys = ["secret"]',
        'api_key_file = "keys"',
        'host = "0.0.0.0"',
        "port = 9000",
        'stt = "openai/whisper-base"',
        'rerank = "none"',
        'device = "cpu"',
    ],
)
def test_a_setting_typed_below_an_open_table_stops_start_up(load, table, line):
    with pytest.raises(StartupError, match="above the first table") as raised:
        load(f'[{table}]\nSQL = "sequel"\n{line}')
    assert "secret" not in str(raised.value)


def test_a_word_that_is_also_a_settings_name_can_still_be_respelt(load, caplog):
    settings = load('[pronunciations]\nTTS = "T. T. S."\nrerank = "ree rank"')
    assert settings.pronunciations == {"TTS": "T. T. S.", "rerank": "ree rank"}
    assert ["rerank is an entry" in each for each in caplog.messages] == [True]


def test_a_key_below_a_chat_table_warns_that_the_server_is_open(load, caplog):
    chat = '[[chat]]\nurl = "http://127.0.0.1:1"\napi_key = "theirs"'
    load(f'api_key = "ours"\n{chat}')
    assert not caplog.messages
    load(chat)
    assert "this server needs no key" in caplog.text


@pytest.mark.parametrize(
    ("value", "size"),
    [
        ('"1.5 GB"', 1_500_000_000),
        ('" 2MiB "', 2**21),
        ('".5kb"', 500),
        ('"1_000"', 1000),
        ("4096", 4096),
        ("1e9", 10**9),
    ],
)
def test_a_size_is_read_whole(load, value, size):
    assert load(f"max_upload_bytes = {value}").max_upload_bytes == size


@pytest.mark.parametrize(
    "value",
    ['"1,5 GB"', '"1,500 MB"', '"1 500 MB"', '"1GB 500MB"', '"1.5"', "1.5", '"2*1024"', "true"],
)
def test_a_size_that_would_be_read_in_part_is_refused(load, value):
    with pytest.raises(StartupError, match="max_upload_bytes"):
        load(f"max_upload_bytes = {value}")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("max_requests = true", "max_requests cannot be true"),
        ('api_key = "a"\napi-key = "b"', "api_key twice"),
        ('[[stt]]\nmodel = "a"\nModel = "b"', "model twice"),
    ],
)
def test_a_value_that_would_be_lost_or_changed_is_refused(load, text, message):
    with pytest.raises(StartupError, match=message):
        load(text)


def test_a_choice_may_be_in_any_case(load):
    settings = load(
        'log_format = "JSON"\nstt = {model = "Ab", runtime = "Torch", precision = "FLOAT16"}\n'
        'tts = {model = "c", engine = "Piper"}'
    )
    stt, tts = settings_for("stt", *settings.stt, None), settings_for("tts", *settings.tts, None)
    assert (settings.log_format, tts.engine) == ("json", "piper")
    assert (stt.model, stt.runtime, stt.precision) == ("Ab", "torch", "float16")


def test_a_key_line_with_a_separator_stays_one_key_with_a_warning(load, tmp_path, caplog):
    keys = ["plain", "alpha,bravo", "sales=sk-charlie", "YmFzZTY0Lg==", "ops:delta"]
    (tmp_path / "keys.txt").write_text("\n".join(keys))
    assert load('api_key_file = "keys.txt"').all_keys() == keys
    assert [each.split(" of ")[0] for each in caplog.messages] == ["Line 2", "Line 3", "Line 5"]
    assert not any(secret in caplog.text for secret in ("bravo", "charlie", "delta"))
