"""TLS on HTTP, WebSocket and gRPC, and the certificates that stop start-up."""

import codecs
import ssl

import httpx
import pytest
import tritonclient.grpc as triton

from benchmarks.harness.live import session
from benchmarks.harness.outside import free_port
from benchmarks.harness.server import only, serve
from speechgate.app.config.settings import Settings
from speechgate.app.probe import is_healthy
from speechgate.app.serving.tls import load_certificate
from speechgate.core.errors import StartupError
from tests.support.helpers import error_of
from tests.support.tls import certificate


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tls")
    certificate(folder, "other")
    certificate(folder, "edwards", ["ed25519"])
    certificate(folder, "locked", password="hush")
    cert, key = certificate(folder)
    (folder / "both.pem").write_text(key.read_text() + cert.read_text())
    (folder / "damaged.crt").write_text(cert.read_text().replace("MII", "", 1))
    (folder / "binary.crt").write_bytes(ssl.PEM_cert_to_DER_cert(cert.read_text()))
    for path in (cert, key):
        saved = codecs.BOM_UTF8 + path.read_bytes().replace(b"\n", b"\r\n")
        (folder / f"from Windows{path.suffix}").write_bytes(saved)
    return folder


@pytest.fixture(scope="module")
def secure(files):
    flags = [f"--tls-cert={files}/from Windows.crt", f"--tls-key={files}/from Windows.key"]
    with serve(*only(stt="openai/whisper-tiny"), "--grpc-port=0", *flags) as running:
        yield running


@pytest.fixture(scope="module")
def trust(files):
    return ssl.create_default_context(cafile=files / "server.crt")


def test_http_and_websocket_are_served_only_over_tls(secure, trust):
    assert secure.url.startswith("https://")
    with httpx.Client(base_url=secure.url, verify=trust, trust_env=False) as http:
        assert http.get("/v1/models").is_success
        error_of(http.get("/health", headers={"x-large": "x" * 70_000}), 431)
        with pytest.raises(httpx.TransportError):
            http.get(f"{secure.url.replace('https', 'http')}/health")
    with session(secure.url, ssl=trust, origin=secure.url) as live:
        assert live.until("session.created")
    assert "Traceback" not in secure.log


def test_grpc_is_served_only_over_tls(secure, files):
    address = secure.wait_for_log(r"gRPC is on (\S+) with TLS")[1]
    root = str(files / "server.crt")
    with triton.InferenceServerClient(address, ssl=True, root_certificates=root) as client:
        assert client.is_server_ready()
    with (
        triton.InferenceServerClient(address) as client,
        pytest.raises(triton.InferenceServerException, match="UNAVAILABLE"),
    ):
        client.is_server_ready()


def test_the_containers_health_check_works_with_and_without_tls(secure, server):
    assert is_healthy(httpx.URL(secure.url).port)
    assert is_healthy(httpx.URL(server.url).port)
    assert not is_healthy(free_port())


def test_an_idle_connection_does_not_spoil_the_shutdown(secure, trust):
    """This stops the server, so it is the last test to use it."""
    with httpx.Client(base_url=secure.url, verify=trust, trust_env=False) as http:
        assert http.get("/health").is_success
        secure.process.terminate()
        assert secure.process.wait(60) == 0
    assert " ERROR " not in secure.log


def test_one_file_may_hold_both(files):
    both = files / "both.pem"
    assert load_certificate(Settings(tls_cert=str(both), tls_key=str(both)), for_grpc=False)


@pytest.mark.parametrize(
    ("cert", "key", "cause"),
    [
        ("server.crt", None, "Add --tls-key"),
        (None, "server.key", "Add --tls-cert"),
        ("absent.crt", "server.key", "--tls-cert .*absent.crt: No such file"),
        ("server.crt", ".", "--tls-key .*: Is a directory"),
        ("server.key", "server.crt", "server.key has no certificate"),
        ("server.crt", "server.crt", "server.crt has no private key"),
        ("binary.crt", "server.key", "PEM format"),
        ("damaged.crt", "server.key", "damaged.crt and .* is damaged"),
        ("server.crt", "other.key", "does not match"),
        ("server.crt", "edwards.key", "does not match"),
        ("locked.crt", "locked.key", "is encrypted"),
    ],
)
def test_a_bad_pair_stops_start_up_with_its_cause(files, cert, key, cause):
    settings = Settings(tls_cert=cert and str(files / cert), tls_key=key and str(files / key))
    with pytest.raises(StartupError, match=cause):
        load_certificate(settings, for_grpc=False)
