"""The status page, in headless Chromium."""

import json
import re
import time
from contextlib import closing
from http.client import HTTPConnection

import pytest

from harness.browser import Browser
from harness.lab import output, until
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
    browser.type("#id", id)
    browser.click("#look-up button")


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
        paths += [
            f"/{it}.json?find=lab" for it in ("requests", "failures", "nodes", "past-requests")
        ]
        until("the history", lambda: failed.id in get(launcher, paths[-1])[1])
        assert json.loads(get(launcher, "/explain.json?id=onerror")[1])["total"] == 0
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


EVENT = "5be1c0de" * 4
# Everything that is shown lies within the window, and no table has to be scrolled sideways.
FITS = """[document.documentElement, ...document.querySelectorAll('.frame')]
    .every(it => it.scrollWidth <= it.clientWidth + 1) && innerWidth"""


def store(site, prefix, records):
    """Returns the ids."""
    create = site.zuul.client.client.create_async
    calls = [create(prefix, json.dumps(it).encode(), sequence=True) for it in records]
    return [call.get().rsplit("/", 1)[1] for call in calls]


def queue(site, label, count, **keys):
    request = {"state": "requested", "state_time": time.time(), "created_time": time.time()}
    request |= {
        "node_types": [label],
        "tenant_name": "acme",
        "requestor_data": {"job_name": "unit"},
    }
    return store(site, f"{site.zuul.zk.REQUEST_ROOT}/200-", [request | keys] * count)


def await_refresh(browser):
    before = browser.text("#freshness")
    until("a refresh", lambda: browser.text("#freshness") != before)


@pytest.mark.parametrize("width", [1280, 375], ids=["desk", "phone"])
def test_an_admin_finds_things_among_500_nodes_and_2000_requests(site, browser, width):
    hosts = [
        {"name": f"127.0.0.{number}", "labels": [label], "host-key-checking": False}
        for number, label in enumerate(["metal-a", "metal-b"], 1)
    ]
    site.configure(
        site.provider([NAMESPACE]),
        site.provider([NAMESPACE], {"max-servers": 0}) | {"name": f"{site.name}-off"},
        {"name": "rack", "driver": "static", "pools": [{"name": "main", "nodes": hosts}]},
        labels=[{"name": name} for name in ("namespace", "metal-a", "metal-b")],
        webapp={"listen_address": "127.0.0.1", "port": 0, "details": True},
    )
    with site.launcher(Program.SLIPWAY) as launcher:
        gone = site.take("namespace")
        site.zuul.release(gone)
        site.zuul.wait_node_gone(gone.nodes[0].id)
        site.take("metal-a"), site.take("metal-b")
        held = {"state": "hold", "state_time": time.time(), "provider": "far", "pool": "main"}
        last = store(site, "/nodepool/nodes/", [held | {"type": ["jammy"]}] * 498)[-1]
        queue(site, "metal-b", 1)
        queue(site, "metal-a", 1985)
        queue(site, "metal-a", 14, event_id=EVENT)
        turned = {"job_name": "lint\u202e"}
        (failed,) = queue(site, "typo", 1, event_id=EVENT, requestor_data=turned)
        until("the failure", lambda: site.zuul.request_record(failed)["state"] == "failed")
        site.zuul.client.client.delete(f"{site.zuul.zk.REQUEST_ROOT}/{failed}")

        browser.resize(width, 800)
        browser.call("Page.navigate", url=f"http://{address(launcher)}/")
        browser.await_text("#queue", "1,999")
        groups = r"1,999\D+label metal-a\D.*\s1\D+label metal-b"
        assert re.search(groups, browser.text("#queue"), re.DOTALL)
        assert re.search(r"-off/\S+\s.*switched-off", browser.text("#pools"), re.DOTALL)
        browser.await_text("#usage", "metal-b")
        browser.await_text("#failures", r"lint\u{202e}")
        assert browser.evaluate(FITS) == width

        browser.await_text("#nodes", "1\u201350 of 500")
        browser.click("#nodes button:last-child")
        browser.await_text("#nodes", "51\u2013100 of 500")
        browser.evaluate("document.querySelector('#nodes .frame').scrollTop = 300")
        await_refresh(browser), await_refresh(browser)
        assert browser.evaluate("document.querySelector('#nodes .frame').scrollTop") == 300
        browser.type("#nodes input", "METAL")
        browser.await_text("#nodes", "2 that match, of 500")

        look_up(browser, f"INFO [node: {last}] Ready")
        browser.await_text("#found-nodes", last)
        look_up(browser, str(int(gone.nodes[0].id)))
        browser.await_text("#matches", "Its job gave it back, and it was deleted")
        look_up(browser, "Jammy")
        browser.await_text("#found-nodes", "of 498")
        look_up(browser, "LINT")
        browser.await_text("#matches", f"Request {failed}")
        look_up(browser, f"[e: {EVENT.upper()}]")
        browser.await_text("#found-requests", failed)
        ids = re.findall(r"200-\d+", browser.text("#found-requests"))
        assert (len(ids), ids[0]) == (15, failed)
        assert re.search(
            r"failed\s.* ago\s.* ago\s", browser.text("#found-requests tbody tr"), re.DOTALL
        )
        assert browser.evaluate(FITS) == width

        for _ in range(2):
            browser.click("#failures a")
            until(
                "the focus", lambda: browser.evaluate("document.activeElement.id") == "explanation"
            )
            browser.await_text("#articles", "no pool offers all of its labels")
            assert browser.evaluate("scrollY") == 0
        browser.click("#close")
        until("the focus", lambda: browser.evaluate("document.activeElement.text") == failed)

        browser.evaluate("getSelection().selectAllChildren(document.querySelector('#queue td'))")
        sign = "getComputedStyle(document.querySelector('#queue .frame'), '::before').content"
        queue(site, "metal-a", 1)
        until("a sign", lambda: "Paused" in browser.evaluate(sign))
        browser.evaluate("getSelection().empty()")
        browser.await_text("#queue", "2,000")
        browser.click("#queue a")
        browser.await_text("#articles", "too few slots with label metal-a")

    browser.await_text("#search-note", "the launcher does not answer")
    assert "too few slots with label metal-a" in browser.text("#articles")
