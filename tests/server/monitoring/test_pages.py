import json
import signal

import pytest

from harness.waiting import eventually
from harness.wire import DatagramWire
from server.monitoring.monitored_broker import MonitoredBroker, start
from subduct.control import Control
from subduct.errors import SubductError
from subduct.server.monitoring.formats import rtt_text, uptime
from subduct.server.monitoring.pages import PAGES
from subduct.server.monitoring.subscriptions import CLIENTS_AT_ONCE, SUBSCRIPTIONS_AT_ONCE


def names(connections):
    return [each["name"] for each in connections]


def test_connections_are_chosen_by_cid_and_by_subject(broker):
    wide, narrow, _ = (broker.dial(name=name) for name in ("wide", "narrow", "deaf"))
    wide.ask(b"SUB a.> 1\r\n")
    narrow.ask(b"SUB a.b.c 1\r\n")
    assert names(broker.connections(f"cid={narrow.cid}")) == ["narrow"]
    assert names(broker.connections("filter_subject=a.*.c")) == ["wide", "narrow"]
    assert names(broker.connections("filter_subject=a.*")) == ["wide"]
    assert broker.connections("filter_subject=a") == broker.connections("acc=other") == []


def test_the_latest_to_speak_is_first_by_last_and_last_by_idle(broker):
    early, _ = broker.dial(name="early"), broker.dial(name="late")

    def overtakes():  # Within one millisecond they tie.
        early.ask(b"PUB a 0\r\n\r\n")
        return names(broker.connections("sort=idle")) == ["late", "early"]

    eventually(overtakes)
    assert names(broker.connections("sort=last")) == ["early", "late"]


def test_a_client_that_does_not_read_is_first_by_pending(broker):
    publisher, slow = broker.dial(name="publisher"), broker.dial(name="slow")
    slow.ask(b"SUB a 1\r\n")
    publisher.ask((b"PUB a 1000000\r\n" + b"x" * 1_000_000 + b"\r\n") * 12)
    first = eventually(lambda: (c := broker.connections("sort=pending")[0])["pending_bytes"] and c)
    assert first["name"] == "slow"


@pytest.mark.parametrize("each", [3, SUBSCRIPTIONS_AT_ONCE // CLIENTS_AT_ONCE])
def test_pages_of_subscriptions_add_up_to_the_whole(broker, each):
    made = set()
    for _ in range(CLIENTS_AT_ONCE + 1):
        client = broker.dial()
        client.ask(b"".join(b"SUB s.%d %d\r\n" % (n, n) for n in range(each)))
        made |= {(client.cid, f"s.{n}") for n in range(each)}

    def listed(options):
        page = broker.get(f"/subsz?subs=1&{options}")["subscriptions_list"]
        return [(entry["cid"], entry["subject"]) for entry in page]

    size = each * 5 + 1
    pages = [listed(f"offset={at}&limit={size}") for at in range(0, len(made), size)]
    assert sorted(entry for page in pages for entry in page) == sorted(made)
    assert listed("test=s.1&offset=2&limit=3") == sorted(m for m in made if m[1] == "s.1")[2:5]
    lists = {c["cid"]: c["subscriptions_list"] for c in broker.connections("subs=1")}
    assert {(cid, subject) for cid in lists for subject in lists[cid]} == made


def test_text_from_a_client_stays_text(broker):
    name = '"}\\</script>\n\x1b[2J\u202e'
    client = broker.dial(name=name, lang="\ud800")
    client.ask(b'SUB "\xff\x01 <q> \\\r\n')
    (shown,) = broker.connections("subs=detail")
    assert (shown["name"], shown["lang"]) == (name, "\ufffd")
    assert shown["subscriptions_list_detail"] == [
        {"subject": '"\ufffd\x01', "qgroup": "<q>", "sid": "\\", "msgs": 0, "cid": client.cid}
    ]
    assert "</script" not in broker.fetch("/metrics").text + broker.fetch("/").text


def test_the_control_socket_gives_the_same_pages(broker):
    broker.dial(name="seen")
    control = Control(broker.daemon.control)
    assert names(control.page("connz", sort="subs")["connections"]) == ["seen"]
    with pytest.raises(SubductError, match="the page must be one of varz"):
        control.page("stacksz")
    with pytest.raises(SubductError, match="values are text"):
        control.page("connz", limit=1)


def test_routes_are_shown_and_no_page_has_a_secret(tmp_path):
    config = tmp_path / "broker.conf"
    config.write_text("""
        authorization { token: hush-token, timeout: 20 }
        cluster { name: c, listen: "127.0.0.1:-1", authorization { user: r, password: hush-route } }
    """)
    with start("-c", config) as seed, MonitoredBroker(seed) as first:
        address = "127.0.0.1:" + seed.wait_for_log(r"route connections on \S+:(\d+)")[1]
        routes = "--routes", f"nats://r:hush-route@{address}"
        with start("-c", config, *routes) as joiner, MonitoredBroker(joiner) as second:
            first.dial(auth_token="hush-token").ask(b"SUB far 1\r\n")
            client = second.dial(DatagramWire, auth_token="hush-token", sig="hush-sig")
            refused = second.dial(greet=False)
            refused.send(b'CONNECT {"user":"hush-misplaced","pass":"hush-wrong"}\r\n')
            refused.rest()
            eventually(lambda: any(r["subscriptions"] for r in second.get("/routez")["routes"]))
            client.ask(b"PUB far 2\r\nhi\r\n")

            (route,) = second.get("/routez?subs=1")["routes"]
            assert route["remote_id"] == first.get("/varz")["server_id"]
            assert route["did_solicit"] and route["is_configured"]
            assert (route["out_msgs"], route["out_bytes"]) == (1, 2)
            assert route["subscriptions_list"] == ["far"]
            assert not first.get("/routez")["routes"][0]["did_solicit"]
            assert second.get("/varz")["cluster"]["urls"] == [address]
            assert len(second.connections("state=any")) == 2
            for broker in first, second:
                for page in *PAGES, "metrics", "":
                    response = broker.fetch(f"/{page}?auth=1&subs=1&state=any")
                    assert response.status == 200
                    assert "hush" not in response.text and client.secret.hex() not in response.text


def test_a_lame_duck_is_not_healthy():
    with start() as daemon, MonitoredBroker(daemon) as broker:
        broker.dial()
        assert broker.fetch("/healthz").text == '{"status":"ok"}'
        daemon.process.send_signal(signal.SIGUSR2)
        daemon.wait_for_log("lame duck")
        response = broker.fetch("/healthz")
        assert (response.status, json.loads(response.text)["status"]) == (503, "error")


def test_durations_are_written_as_nats_server_writes_them():
    ages = {-1: "0s", 59.9: "59s", 3600: "1h0m0s", 366 * 86400 + 61: "1y1d0h1m1s"}
    assert {seconds: uptime(seconds) for seconds in ages} == ages
    trips = {0: "", 0.0002505: "250µs", 0.01: "10ms", 0.0015: "1.5ms", 20: "20s"}
    assert {seconds: rtt_text(seconds) for seconds in trips} == trips
