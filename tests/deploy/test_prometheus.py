"""deploy/, against a real Prometheus and its promtool."""

import json
import math
import re
import subprocess

import httpx
import pytest
import yaml

from benchmarks.harness.conversation import DONE, VERBATIM, call
from benchmarks.harness.live import pcm
from benchmarks.harness.outside import free_port, running
from benchmarks.harness.server import wait_for
from tests.support.outside import ROOT, every_task, program

pytestmark = pytest.mark.slow

DEPLOY = ROOT / "deploy"
DASHBOARD = json.loads((DEPLOY / "grafana/dashboards/speechgate.json").read_text())
PANELS = [panel for panel in DASHBOARD["panels"] if panel["type"] != "row"]


def promtool(*arguments, input=None):
    command = [program("promtool"), *arguments]
    result = subprocess.run(command, input=input, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


def test_promtool_passes_the_metrics_the_config_and_the_rules(server, spoken):
    every_task(server.http, spoken)
    page = server.http.get("/metrics").text
    promtool("check", "metrics", input=page)
    promtool("check", "config", DEPLOY / "prometheus.yml")
    promtool("check", "rules", DEPLOY / "alerts.yml")
    for name in re.findall(r"speechgate_\w+", (DEPLOY / "alerts.yml").read_text()):
        assert re.search(rf"^{name}\b", page, re.M), name


def test_alerts_fire_on_what_they_name_and_not_on_refusals():
    promtool("test", "rules", ROOT / "tests/deploy/alert_cases.yml")


def test_every_dashboard_query_returns_data_under_load(server, spoken, tmp_path):
    config = yaml.safe_load((DEPLOY / "prometheus.yml").read_text())
    config |= {"global": {"scrape_interval": "1s"}, "rule_files": [str(DEPLOY / "alerts.yml")]}
    config["scrape_configs"][0]["static_configs"] = [{"targets": [server.url.split("//")[1]]}]
    (tmp_path / "prometheus.yml").write_text(yaml.safe_dump(config))
    url = f"http://127.0.0.1:{free_port()}"
    command = [program("prometheus"), "--config.file=prometheus.yml", "--storage.tsdb.path=data"]
    command.append(f"--web.listen-address={url.split('//')[1]}")
    empty = {target["expr"] for panel in PANELS for target in panel["targets"]}

    def has_data(query):
        asked = {"query": re.sub(r"\$__(rate_interval|range)", "30s", query)}
        series = httpx.get(f"{url}/api/v1/query", params=asked).json()["data"]["result"]
        values = [float(each["value"][1]) for each in series]
        # Usage series start at zero, so only a larger value shows that they count.
        return any(math.isfinite(each) and (each or "usage" not in query) for each in values)

    def all_have_data():
        every_task(server.http, spoken)
        server.http.post("/v1/embeddings", json={})
        with call(server.url, instructions=VERBATIM) as echo:
            echo.say(pcm(spoken, 1))
            echo.until(DONE)
        empty.difference_update([query for query in empty if has_data(query)])
        print(empty)
        return not empty

    with running(command, f"{url}/-/ready", cwd=tmp_path):
        assert wait_for(all_have_data, 90)


def test_the_compose_file_mounts_what_is_there():
    services = yaml.safe_load((DEPLOY / "compose.yaml").read_text())["services"]
    mounts = [each.split(":")[0] for service in services.values() for each in service["volumes"]]
    assert all((DEPLOY / each).exists() for each in mounts if each.startswith("."))
    sources = (DEPLOY / "grafana/provisioning/datasources/prometheus.yaml").read_text()
    [source] = yaml.safe_load(sources)["datasources"]
    assert {panel["datasource"]["uid"] for panel in PANELS} == {source["uid"]}
