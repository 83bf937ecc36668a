"""The status page, in headless Chromium."""

import json
import re
from contextlib import closing
from http.client import HTTPConnection

import pytest

from harness.browser import Browser
from harness.lab import output
from harness.launchers import Program
from harness.site import NAMESPACE
from zuul_requester import RequestFailed

MARKUP = "<img src=x onerror=alert(1)><b>lint</b>"
FULL = "tenant lab is full: max-servers is at 1 of 1"


@pytest.fixture
def browser(tmp_path):
    with closing(Browser(tmp_path)) as browser:
        yield browser
        assert browser.complaints == []


def configure(site, *more_providers, details=False):
    site.configure(
        site.provider([NAMESPACE]),
        *more_providers,
        webapp={"listen_address": "127.0.0.1", "port": 0, "details": details},
        **{"tenant-resource-limits": [{"tenant-name": "lab", "max-servers": 1}]},
    )


def address(launcher):
    return re.search(r"Listening on http://(\S+)", launcher.log.read_text())[1]


def get(launcher, path):
    with closing(HTTPConnection(address(launcher), timeout=60)) as connection:
        connection.request("GET", path, headers={"Origin": "https://example.org"})
        reply = connection.getresponse()
        assert reply.status == 200
        assert "Access-Control-Allow-Origin" not in reply.headers
        return reply.headers, reply.read().decode()


def look_up(browser, id):
    browser.evaluate("document.querySelector('input').select()")
    browser.call("Input.insertText", text=id)
    browser.evaluate("document.querySelector('button').click()")


def test_job_names_and_backends_words_need_details_and_stay_text(site, browser):
    down = site.provider([{**NAMESPACE, "name": "far"}])
    down |= {"name": f"{site.name}-down", "context": "<i>nowhere</i>"}
    configure(site, down)
    with site.launcher(Program.SLIPWAY) as launcher:
        lease = site.take("namespace")
        queued, stranded, failed = (
            site.zuul.submit([label], job=MARKUP, tenant=tenant)
            for label, tenant in [("namespace", "lab"), ("far", "<u>other</u>"), ("typo", "lab")]
        )
        with pytest.raises(RequestFailed):
            site.zuul.wait(failed)
        site.zuul.cancel(failed)

        browser.call("Page.navigate", url=f"http://{address(launcher)}/")
        browser.await_text("#failures", "no pool offers all of its labels")
        browser.await_text("#queue", "the backend is unreachable")
        assert FULL in browser.text("#queue")
        assert re.search(r"-down/\S+\s.*\sdown\s", browser.text("#pools"), re.DOTALL)
        assert re.search(r"lab\s+1\s+1 of 1", browser.text("#tenants"))
        assert re.search(rf"{lease.nodes[0].id}\s+in-use", browser.text("#nodes"))
        marks = "['circle', 'path'].map(it => document.querySelectorAll(`#waits ${it}`).length)"
        assert browser.evaluate(marks) == [1, 1]
        look_up(browser, queued.event_id[:8])
        browser.await_text("#matches", f"It waits: {FULL}")
        assert lease.nodes[0].id in browser.text("#matches")

        paths = ["/status.json", *(f"/explain.json?id={r.id}" for r in (queued, stranded, failed))]
        assert "default-src 'none'" in get(launcher, "/")[0]["Content-Security-Policy"]
        for path in paths:
            assert not re.search("onerror|nowhere", get(launcher, path)[1]), path

        configure(site, down, details=True)
        browser.evaluate("document.querySelector('summary').click()")
        for part in "#failures", "#requests", "#matches":
            browser.await_text(part, MARKUP)
        for part in "#pools", "#queue":
            browser.await_text(part, "<i>nowhere</i>")
        assert "<u>other</u>" in browser.text("#tenants")
        assert browser.evaluate("document.querySelectorAll('img, b, i, u').length") == 0


def test_page_follows_a_queue_of_5000_and_says_when_it_is_stale(site, browser):
    configure(site)
    with site.launcher(Program.SLIPWAY) as launcher:
        browser.call("Page.navigate", url=f"http://{address(launcher)}/")
        browser.await_text("#queue", "Nothing is waiting")
        site.take("namespace")
        record = json.dumps(site.zuul.request_record(site.zuul.submit(["namespace"]).id)).encode()
        for size in [499] + [500] * 9:
            batch = site.zuul.client.client.transaction()
            for _ in range(size):
                batch.create(f"{site.zuul.zk.REQUEST_ROOT}/200-", record, sequence=True)
            last = batch.commit()[-1].rsplit("/", 1)[1]

        browser.await_text("#queue", "5,000")
        assert FULL in browser.text("#queue")
        assert browser.evaluate("document.querySelectorAll('*').length") < 1000
        assert len(get(launcher, "/status.json")[1]) < 50_000
        look_up(browser, last)
        browser.await_text("#matches", "4,999")
        assert browser.text("#problems") == ""

    browser.await_text("#problems", "The launcher does not answer")
    assert browser.text("#freshness").startswith("Stale since")
    assert "5,000" in browser.text("#queue")


def test_a_drain_shows_who_why_and_until_when(site, browser):
    configure(site)
    with site.launcher(Program.SLIPWAY) as launcher:
        drain = "drain", site.name, "--reason", MARKUP
        output("env", "SUDO_USER=ada", Program.SLIPWAY.cli, "-c", site.config, *drain)
        browser.call("Page.navigate", url=f"http://{address(launcher)}/")
        for words in site.name, "ada@", MARKUP, "it is resumed":
            browser.await_text("#drains", words)
