from speechgate import __version__
from tests.support.rig import rigged


def test_bazarrs_test_connection_gets_a_version_once_the_server_is_ready():
    with rigged() as rig:
        assert __version__ in rig.http.get("/status").json()["version"]
        assert rig.http.get("/status").json()["turn_model"] is False
        rig.core.catalog.loaded = False
        assert rig.http.get("/status").status_code == 503
