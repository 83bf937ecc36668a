"""The alert rules and the dashboard, with promtool and a Prometheus that scrapes a launcher."""

import json
import re
import socket
import subprocess
from contextlib import contextmanager, suppress
from urllib.parse import urlencode

import pytest
import yaml

from harness.lab import ROOT, output, server, until
from harness.launchers import Program
from harness.site import NAMESPACE
from harness.web import HOST, Web
from zuul_requester import RequestFailed

RULES = ROOT / "config/monitoring/alerts.yaml"
ALERTS = {rule["alert"]: rule for rule in yaml.safe_load(RULES.read_text())["groups"][0]["rules"]}
DASHBOARD = json.loads((ROOT / "config/monitoring/dashboard.json").read_text())
DAY = 24 * 60

# By alert: series with a value a minute, its last minute of silence, and its first of firing.
CASES = {
    "SlipwayDown": ({"up": "1 1 0x9", "slipway_build_info": "1 1 stale"}, 3, 4),
    "SlipwayGone": ({"up": "1 1 stale", "slipway_build_info": "1 1 stale"}, 6, 7),
    "SlipwayZooKeeperUnreachable": ({"slipway_zookeeper_up": "1 0 1 0x9"}, 4, 5),
    "SlipwayProviderDown": (
        {'slipway_provider_up{provider="p"}': "0x20", 'slipway_drained{provider="p"}': "1x9 stale"},
        12,
        13,
    ),
    "SlipwayLaunchesFailing": (
        {
            'slipway_breakers_open{cause="no-room"}': "1x20",
            'slipway_breakers_open{cause="outage"}': "0x9 1x9",
        },
        12,
        13,
    ),
    "SlipwayRequestsFailing": (
        {"slipway_label_failures_total": "0x9 1x9 5x9"},
        19,
        20,
    ),
    "SlipwayRequestsWaiting": ({"slipway_oldest_request_seconds": "0+60x60"}, 35, 36),
    "SlipwayReloadRefused": ({"slipway_reload_refused": "1 1 0 1x9"}, 7, 8),
    "SlipwayDrainForgotten": ({"slipway_drained": f"1x{DAY}"}, DAY - 1, DAY),
    "SlipwayStaticHostDown": (
        {'slipway_static_host_up{host="h"}': "0x40", 'slipway_drained{host="h"}': "1x19 stale"},
        29,
        30,
    ),
    "SlipwayBackendQuotaFull": (
        {"slipway_backend_used": "90x9 99x70", "slipway_backend_limit": "100x80"},
        69,
        70,
    ),
    "SlipwayCertificateExpiring": (
        {"slipway_certificate_expiry_timestamp_seconds": f"{(14 * DAY + 5) * 60}x9"},
        5,
        6,
    ),
    "SlipwayResourcesLeft": (
        {"slipway_stuck_resources": "0x80", "slipway_unclaimed_resources": "0x9 2x70"},
        69,
        70,
    ),
    "SlipwayHistoryUnwritable": ({"slipway_history_up": "1 0x20"}, 10, 11),
}


@pytest.fixture(scope="module")
def programs():
    return server("prometheus", "install").strip()


def test_each_alert_fires_when_it_should_and_no_sooner(programs, tmp_path):
    def case(name):
        series, silent, firing = CASES[name]
        count = f'count(ALERTS{{alertname="{name}", alertstate="firing"}}) or vector(0)'
        return {
            "interval": "1m",
            "input_series": [{"series": it, "values": values} for it, values in series.items()],
            "promql_expr_test": [
                {"expr": count, "eval_time": f"{minute}m", "exp_samples": [{"value": value}]}
                for minute, value in [(silent, 0), (firing, 1)]
            ],
        }

    tests = tmp_path / "tests.yaml"
    tests.write_text(json.dumps({"rule_files": [str(RULES)], "tests": list(map(case, ALERTS))}))
    assert "SUCCESS" in output(f"{programs}/promtool", "test", "rules", tests)


@contextmanager
def scraping(programs, target, directory):
    """Gives a function that runs a query."""
    with socket.create_server((HOST, 0)) as probe:
        web = Web(probe.getsockname()[1])
    settings = {
        "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
        "rule_files": [str(RULES)],
        "scrape_configs": [{"job_name": "slipway", "static_configs": [{"targets": [target]}]}],
    }
    (directory / "prometheus.yml").write_text(json.dumps(settings))

    def query(expression):
        answer = json.loads(web.get(f"/api/v1/query?{urlencode({'query': expression})}").body)
        assert answer["status"] == "success", answer
        return [it for it in answer["data"]["result"] if it["value"][1] != "NaN"]

    def is_ready():
        with suppress(ConnectionRefusedError):
            return web.get("/-/ready").status == 200

    command = [f"{programs}/prometheus", f"--web.listen-address={HOST}:{web.port}"]
    command += ["--config.file=prometheus.yml", "--storage.tsdb.path=data"]
    with subprocess.Popen(command, cwd=directory) as process:
        try:
            until("Prometheus to start", is_ready)
            yield query
        finally:
            process.kill()


def test_every_query_of_the_dashboard_has_data_from_a_launcher(programs, site, tmp_path):
    with socket.create_server((HOST, 0)) as closed:
        host = {"name": HOST, "connection-port": closed.getsockname()[1], "labels": ["namespace"]}
    site.configure(
        site.provider([NAMESPACE], {"max-servers": 5}),
        {"name": "rack", "driver": "static", "pools": [{"name": "main", "nodes": [host]}]},
        **{"tenant-resource-limits": [{"tenant-name": "lab", "max-servers": 2}]},
    )
    queries = [it["expr"] for panel in DASHBOARD["panels"] for it in panel["targets"]]
    values = {"$job": "slipway", "$label": ".*", "$__rate_interval": "10m"}
    with site.launcher(Program.SLIPWAY) as launcher:
        target = re.search(r"Listening on http://(\S+)", launcher.log.read_text())[1]
        with scraping(programs, target, tmp_path) as query:
            site.take("namespace")
            until("a scrape", lambda: query("slipway_label_served_total"))
            assert query('slipway_label_failures_total{label="(unknown)"} == 0')
            site.take("namespace")
            site.zuul.submit(["namespace"])
            for typo in "one", 'another "one"':
                with pytest.raises(RequestFailed):
                    site.zuul.wait(site.zuul.submit([typo], tenant="other"))
            until("the host's check", lambda: query("slipway_static_host_up == 0"))
            output(Program.SLIPWAY.cli, "-c", site.config, "drain", "rack", "--reason", "moving")

            # Only a cloud has a quota of its own. The tests of OpenStack look at its series.
            for expression in queries:
                filled = re.sub(r"\$\w+", lambda it: values[it[0]], expression)
                if "slipway_backend_used" in expression:
                    assert query(filled) == []
                else:
                    until(filled, lambda filled=filled: query(filled))
            (failed,) = query('slipway_label_request_seconds_count{result="failed"}')
            assert (failed["metric"]["label"], failed["value"][1]) == ("(unknown)", "2")
            assert query('slipway_oldest_request_seconds{label="namespace"} > 0')

            for name, rule in ALERTS.items():
                for metric in set(re.findall(r"slipway_(?!backend_)\w+", rule["expr"])):
                    assert query(metric), f"{name} needs {metric}"
            site.config.write_text(site.config.read_text() + "max_hold_age: 1\n")
            until("an alert", lambda: query('ALERTS{alertname="SlipwayReloadRefused"}'))
            assert not query('ALERTS{alertstate="firing", severity="critical"}')
