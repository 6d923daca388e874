"""API keys, the routes that need none, CORS, and keeping secrets out of logs and listings."""

import json
import logging

import pytest

from benchmarks.harness.server import only, serve
from speechgate.app.config.sources import load_settings
from speechgate.core.errors import StartupError
from tests.support.helpers import error_of
from tests.support.rig import SPEECH, recorded, rigged

LISTINGS = ("/v1/models", "/v1/models/tts-1", "/v1/audio/models", "/v1/audio/voices")


def status(rig, path, authorization=""):
    return rig.http.get(path, headers={"authorization": authorization}).status_code


def test_any_key_from_any_source_works_with_the_scheme_in_any_case(tmp_path):
    (file := tmp_path / "keys").write_text("# team\nthird  # billing\n\nfour#th\n")
    with rigged(api_keys="first, second", api_key_file=str(file)) as rig:
        for given in ("Bearer secret", "bearer first", "BEARER second", "Bearer four#th"):
            assert status(rig, "/v1/models", given) == 200
        for given in ("", "Bearer", "Bearer secre", "Basic third", "third", "Bearer # team"):
            assert status(rig, "/v1/models", given) == 401
        assert status(rig, "/v1/models", "Bearer sécret".encode()) == 401


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_key_file_saved_on_windows_is_found_beside_the_config(tmp_path, encoding):
    (tmp_path / "keys.txt").write_bytes("one\r\n two \r\n".encode(encoding))
    (config := tmp_path / "speechgate.toml").write_text('api_key_file = "keys.txt"')
    assert load_settings({"config": str(config)}, {}).all_keys() == ["one", "two"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("# none\n", "no keys"),
        ("a\nhush hush", "Line 2"),
        ('"hush"', "quotes"),
        ("API_KEY=hush", "NAME="),
    ],
)
def test_a_bad_key_file_stops_start_up_without_showing_its_keys(tmp_path, text, cause):
    (file := tmp_path / "keys").write_text(text)
    with pytest.raises(StartupError, match=cause) as raised:
        load_settings({"api_key_file": str(file)}, {}).all_keys()
    assert "hush" not in str(raised.value)


def test_a_list_of_keys_with_none_in_it_does_not_leave_the_server_open():
    with pytest.raises(StartupError, match="SPEECHGATE_API_KEYS"):
        load_settings({}, {"SPEECHGATE_API_KEYS": " , "})


def test_the_log_shows_a_misspelt_variable_the_count_of_keys_and_a_refusal(monkeypatch, caplog):
    monkeypatch.setenv("SPEECHGATE_APIKEY", "hush")
    monkeypatch.setenv("SPEECHGATE_SERVICE_PORT_HTTP", "80")
    with caplog.at_level(logging.INFO, "speechgate"), rigged() as rig:
        status(rig, "/v1/models", "Bearer hush")
    for expected in ("did you mean SPEECHGATE_API_KEY?", "API keys: 1", "error=invalid_api_key"):
        assert expected in caplog.text
    assert "hush" not in caplog.text
    assert "SERVICE" not in caplog.text


def test_every_route_but_probes_and_docs_needs_the_key():
    with rigged() as rig:
        del rig.http.headers["authorization"]
        document = rig.http.get("/openapi.json").json()
        assert document["security"] == [{"key": []}]
        assert document["components"]["securitySchemes"]["key"]["scheme"] == "bearer"
        paths = document["paths"]
        for path in ("/health", "/ready", "/docs"):
            assert rig.http.get(path).status_code == rig.http.head(path).status_code == 200
        for path in paths.keys() - {"/health", "/ready"}:
            for method in paths[path]:
                assert error_of(rig.http.request(method, path), 401)["code"] == "invalid_api_key"


@pytest.mark.parametrize(
    ("setting", "opened"), [("open_metrics", ("/metrics",)), ("open_listings", LISTINGS)]
)
def test_metrics_and_listings_can_each_be_opened(setting, opened):
    with rigged(**{setting: True}) as rig:
        for path in ("/metrics", "/v1/requests", *LISTINGS):
            assert status(rig, path) == (200 if path in opened else 401)


def test_cors_is_off_unless_configured_and_then_covers_preflights_and_errors():
    page = {"origin": "https://app.example", "authorization": ""}
    preflight = page | {"access-control-request-method": "POST"}
    preflight["access-control-request-headers"] = "authorization, content-type"
    with rigged() as rig:
        assert "access-control-allow-origin" not in rig.http.get("/health", headers=page).headers
    with rigged(cors_origins="https://App.example:443/") as rig:
        assert rig.http.options(SPEECH, headers=preflight).status_code == 200
        refused = rig.http.post(SPEECH, headers=page)
        assert refused.status_code == 401
        assert refused.headers["access-control-allow-origin"] == "https://app.example"
        other = rig.http.get("/health", headers={"origin": "https://other.example"})
        assert "access-control-allow-origin" not in other.headers


def test_a_library_that_quotes_the_text_in_its_error_does_not_get_it_into_the_log(caplog):
    with rigged() as rig, caplog.at_level(logging.INFO, "speechgate"):
        rig.engine.gate.set()
        rig.http.post(SPEECH, json={"input": "Fail."})
        recorded(rig, "error")
        shown = rig.http.get("/v1/requests").text + rig.http.get("/metrics").text + caplog.text
    assert "RuntimeError" in caplog.text
    assert "in synthesize" in caplog.text
    shown = shown.replace('operation="client_secret"', "")  # a route's name, and not the key
    assert not any(secret in shown for secret in ("private detail", "Fail.", "secret"))


def test_an_open_server_beyond_loopback_warns_and_json_logs_have_a_line_a_request(tmp_path):
    flags = only(embedding="sentence-transformers/all-MiniLM-L6-v2")
    with serve(
        *flags, "--host=0.0.0.0", "--log-format=json", env={"HF_HOME": str(tmp_path)}
    ) as server:
        url = server.url.replace("0.0.0.0", "127.0.0.1") + "/v1/embeddings"
        id = server.http.post(url, json={"input": "marmalade"}).headers["x-request-id"]
        server.wait_for_log(id)
        lines = [json.loads(line) for line in server.log.splitlines()]
        assert "marmalade" not in server.log
    assert any("no API key" in each["message"] for each in lines if each["level"] == "WARNING")
    [line] = [each for each in lines if id in each["message"]]
    assert (line["id"], line["operation"], line["outcome"]) == (id, "embeddings", "ok")
    assert line["stages"]["inference"] > 0
