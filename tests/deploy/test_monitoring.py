import json
import re
from pathlib import Path

import pytest
import yaml

from tests.support import chart

ALERTS = chart.CHART / "files" / "alerts.yaml"
RULES = yaml.safe_load(ALERTS.read_text())["groups"][0]["rules"]
DASHBOARD = json.loads((chart.CHART / "files" / "dashboard.json").read_text())
PANEL_QUERIES = [target["expr"] for panel in DASHBOARD["panels"] for target in panel["targets"]]
QUERIES = [rule["expr"] for rule in RULES] + PANEL_QUERIES


def test_only_metrics_that_exist_are_named(api):
    existing = set()
    for name, kind in re.findall(r"# TYPE (\w+) (\w+)", api.send("GET", "metrics/").content.decode()):
        existing |= (
            {f"{name}_{each}" for each in ("bucket", "count", "sum")} if kind == "histogram" else {name}
        )
    named = set(re.findall(r"batchyard_\w+", json.dumps([RULES, DASHBOARD])))
    assert named and named <= existing


def test_no_query_adds_up_the_web_processes():
    taking_the_largest = r"max(?: by \([\w, ]+\) )?\((?:rate\(|increase\()?batchyard_"
    for query in QUERIES:
        assert len(re.findall(taking_the_largest, query)) == query.count("batchyard_"), query


def test_each_alert_is_in_the_manual():
    manual = (chart.DEPLOY.parent / "docs" / "operators" / "monitoring.md").read_text()
    assert set(re.findall(r"`(Batchyard[A-Z]\w+)`", manual)) == {rule["alert"] for rule in RULES}


@pytest.mark.prometheus
def test_alerts_come_when_they_should():
    assert (
        "SUCCESS"
        in chart.run("promtool", "test", "rules", Path(__file__).with_name("alert_cases.yaml")).stdout
    )


@pytest.mark.prometheus
def test_prometheus_can_read_the_alerts_and_the_dashboards_queries(tmp_path):
    rules = [
        {"record": f"panel_{at}", "expr": query.replace("$__rate_interval", "5m")}
        for at, query in enumerate(PANEL_QUERIES)
    ]
    (file := tmp_path / "panels.json").write_text(
        json.dumps({"groups": [{"name": "panels", "rules": rules}]})
    )
    assert chart.run("promtool", "check", "rules", ALERTS, file).stdout.count("SUCCESS") == 2
