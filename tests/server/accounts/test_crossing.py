"""What crosses between accounts. nats-server passes the same tests, alone and as the other node."""

import asyncio
import collections
import itertools
import json
import time

import pytest

from harness.tenants import Site, account, with_accounts
from harness.waiting import eventually
from subduct.client import NoRespondersError, connect


def of(exporter, kind, subject, **more):
    return {kind: {"account": exporter, "subject": subject}, **more}


CONFIG = with_accounts(
    A=account(
        "a",
        exports=[
            {"stream": "news.>"},
            {"stream": "pair.*.*", "accounts": ["B"]},
            {"stream": "own.*", "account_token_position": 2},
            {"service": "ask.>"},
            {"service": "many", "response_type": "stream"},
            {"service": "parts", "response_type": "chunked"},
            {"service": "brief", "response_type": "stream", "response_threshold": "100ms"},
        ],
    ),
    B=account(
        "b",
        exports=[{"service": "relay"}],
        imports=[
            of("A", "stream", "news.same.*"),
            of("A", "stream", "news.eu.>", prefix="from.a"),
            of("A", "stream", "news.one", to="uno"),
            of("A", "stream", "pair.*.*", to="swap.$2.$1"),
            of("A", "stream", "own.B", to="mine"),
            of("A", "service", "ask.same.*"),
            of("A", "service", "ask.one", to="question"),
            of("A", "service", "ask.pair.*.*", to="q.$2.$1"),
            of("A", "service", "ask.rest.>", to="r.>"),
            of("A", "service", "ask.any", to="any.*"),
            of("A", "service", "ask.all", to="all.>"),
            of("A", "service", "ask.relayed", to="relay"),
            *(of("A", "service", subject) for subject in ("many", "parts", "brief")),
        ],
    ),
    C=account(
        "c",
        imports=[of("B", "service", "relay", to="far")],
        mappings={
            "old": "new",
            "swap.*.*": "to.$2.{{wildcard(1)}}",
            "tail.*.>": "to.$1.>",
            "part.*.*": "to.{{partition(10,1,2)}}.{{wildcard(1)}}.{{wildcard(2)}}",
            "split.*": "to.{{split(1,-)}}",
            "left.*": "to.{{splitFromLeft(1,2)}}",
            "right.*": "to.{{splitFromRight(1,2)}}",
            "slices.*": "to.{{sliceFromLeft(1,2)}}",
            "secils.*": "to.{{sliceFromRight(1,2)}}",
            "canary": [{"destination": "new", "weight": "25%"}],
            "lossy": [{"destination": "lossy", "weight": "50%"}],
            "scoped": [
                {"destination": "there", "weight": 0, "cluster": "other"},
                {"destination": "here", "weight": 100, "cluster": "test"},
            ],
            "alias": "far",
        },
    ),
) | {"mappings": {"global.old": "global.new"}}
THEIRS = pytest.mark.nats_server_2_9
SITES = {
    "one-worker": [""],
    "two-workers": ["--workers 2"],
    "two-nodes": ["", "--workers 2"],
    "nats-server": ["nats-server"],
    "exporter-on-nats-server": ["nats-server", ""],
    "importer-on-nats-server": ["", "nats-server"],
}


@pytest.fixture(
    scope="module",
    params=[pytest.param(name, marks=[THEIRS] * ("nats-server" in name)) for name in SITES],
)
def started(request):
    with Site(CONFIG, *SITES[request.param]) as site:
        site.has_their_importer = SITES[request.param][-1] == "nats-server"
        yield site


@pytest.fixture
def site(started):
    yield started
    started.close_clients()
    started.settle()


def subjects(messages):
    return [each.subject for each in messages]


def test_each_account_has_a_subject_space_of_its_own(site):
    readers = {name: site.log_in(name, -1) for name in "abcg"}
    for reader in readers.values():
        reader.subscribe("private.>")
        reader.subscribe("private.x", "queue")
    site.settle()
    for name in readers:
        site.log_in(name).publish("private.x", name.encode())
    heard = site.settle()
    for name, reader in readers.items():
        assert [each.payload for each in heard[reader]] == [name.encode()] * 2


STREAMS = {
    "news.same.x": "news.same.x",
    "news.eu.x.y": "from.a.news.eu.x.y",
    "news.one": "uno",
    "pair.1.2": "swap.2.1",
    "own.B": "mine",
}


@pytest.mark.parametrize("patterns", [[">"], STREAMS.values(), ["*", "*.*.*", "from.*.*.eu.>"]])
def test_a_stream_comes_under_the_importers_name_and_nothing_else_does(site, patterns):
    a, b, c = site.log_in("a"), site.log_in("b", -1), site.log_in("c", -1)
    c.subscribe(">")
    for pattern in patterns:
        b.subscribe(pattern)
    site.settle()
    for subject in (*STREAMS, "news.us", "own.C", "uno"):
        a.publish(subject, subject.encode(), header="Kept: yes")
    heard = site.settle()
    assert {each.payload.decode(): each.subject for each in heard[b]} == STREAMS
    assert [each.headers for each in heard[b]] == [b"NATS/1.0\r\nKept: yes\r\n\r\n"] * len(STREAMS)
    assert heard[c] == []


def test_a_stream_goes_one_way(site):
    a, b = site.log_in("a"), site.log_in("b", -1)
    a.subscribe(">")
    site.settle()
    for subject in STREAMS.values():
        b.publish(subject)
    assert site.settle()[a] == []


def test_an_imported_stream_obeys_queue_groups_and_unsubscribing(site):
    a, members = site.log_in("a"), [site.log_in("b", -1) for _ in range(2)]
    counted, gone = site.log_in("b", -1), site.log_in("b", -1)
    for member in members:
        member.subscribe("uno", "work")
    counted.send(b"UNSUB %d 3\r\n" % counted.subscribe("uno"))
    gone.send(b"UNSUB %d\r\n" % gone.subscribe("uno"))
    site.settle()
    for _ in range(60):
        a.publish("news.one")
    heard = site.settle()
    shares = [len(heard[member]) for member in members]
    assert (sum(shares), all(shares), heard[gone]) == (60, True, [])
    assert len(heard[counted]) == (60 if site.has_their_importer else 3)


def exchange(site, user, subject, *responses, header=""):
    """Returns the request as the service in A sees it, and the payloads that come back."""
    service, asker = site.log_in("a"), site.log_in(user, -1)
    service.subscribe(">")
    asker.subscribe("inbox")
    site.settle()
    asker.publish(subject, b"question", "inbox", header)
    request = service.next()
    site.settle()
    for response in responses:
        service.publish(request.reply, response)
    return request, [each.payload for each in site.settle()[asker]]


@pytest.mark.parametrize(
    ("user", "subject", "arrives_as"),
    [
        ("b", "ask.same.x", "ask.same.x"),
        ("b", "question", "ask.one"),
        ("b", "q.1.2", "ask.pair.2.1"),
        ("b", "r.x.y", "ask.rest.x.y"),
        ("b", "any.x", "ask.any"),
        ("b", "all.x.y", "ask.all"),
        ("c", "far", "ask.relayed"),
        ("c", "alias", "ask.relayed"),
    ],
)
def test_a_request_reaches_the_service_and_one_reply_comes_back(site, user, subject, arrives_as):
    request, replies = exchange(site, user, subject, b"first", b"second")
    assert (request.subject, request.payload, request.reply[:4]) == (
        arrives_as,
        b"question",
        "_R_.",
    )
    assert replies == [b"first"]


def test_a_service_learns_the_account_that_asks_whatever_that_claims(site):
    request, _ = exchange(site, "b", "question", header='Nats-Request-Info: {"acc":"C"}')
    (info,) = (line for line in request.headers.splitlines() if b"Nats-Request-Info" in line)
    assert json.loads(info.partition(b": ")[2])["acc"] == "B"


@pytest.mark.parametrize("subject", ["many", "parts"])
def test_a_service_may_be_allowed_many_replies(site, subject):
    assert exchange(site, "b", subject, b"1", b"2", b"3")[1] == [b"1", b"2", b"3"]


def test_a_reply_after_the_threshold_is_dropped(site):
    service, asker = site.log_in("a"), site.log_in("b", -1)
    service.subscribe("brief")
    asker.subscribe("inbox")
    site.settle()

    def answered_in_time():
        asker.publish("brief", reply="inbox")
        service.publish(reply := service.next().reply)
        return site.settle()[asker] and reply

    reply = eventually(answered_in_time)
    pauses_s = (0.3 * 2**attempt for attempt in itertools.count())

    def is_dropped():
        time.sleep(next(pauses_s))  # Each reply starts the time again.
        service.publish(reply)
        return not site.settle()[asker]

    eventually(is_dropped)


def test_a_request_that_no_service_takes_has_no_responders(site):
    other = site.log_in("a")
    other.subscribe("ask.unimported")
    site.settle()
    # For an import that nobody serves, nats-server 2.9 lets the request time out.
    for subject in ["ask.unimported"] + ["question"] * (not site.has_their_importer):
        assert site.log_in("b", -1).request(subject)[0].headers.startswith(b"NATS/1.0 503")


def test_the_members_of_a_service_share_its_requests(site):
    members, asker = [site.log_in("a", node) for node in (0, -1)], site.log_in("b", -1)
    for member in members:
        member.subscribe("ask.one", "work")
    site.settle()
    for _ in range(20):
        asker.publish("question")
    heard = site.settle()
    assert subjects(heard[members[0]] + heard[members[1]]) == ["ask.one"] * 20


MAPPED = {
    "old": "new",
    "swap.a.b": "to.b.a",
    "tail.a.b.c": "to.a.b.c",
    "part.a.b": "to.6.a.b",
    "split.a-b--c": "to.a.b.c",
    "left.abcde": "to.ab.cde",
    "right.abcde": "to.abc.de",
    "slices.abcde": "to.ab.cd.e",
    "secils.abcde": "to.a.bc.de",
    "global.old": "global.old",
}


def test_a_mapping_renames_what_is_published_in_its_own_account(site):
    readers = site.log_in("c", -1), site.log_in("g", -1)
    readers[0].subscribe(">")
    readers[1].subscribe("global.*")
    site.settle()
    writer = site.log_in("c")
    for subject in (*MAPPED, "scoped"):
        writer.publish(subject)
    site.log_in("g").publish("global.old")
    heard = site.settle()
    scoped = "here" if len(site.nodes) > 1 else "scoped"
    assert subjects(heard[readers[0]]) == [*MAPPED.values(), scoped]
    assert subjects(heard[readers[1]]) == ["global.new"]


def test_weights_share_the_messages_out(site):
    reader, writer = site.log_in("c", -1), site.log_in("c")
    reader.subscribe(">")
    site.settle()
    writer.send(b"PUB canary 0\r\n\r\nPUB lossy 0\r\n\r\n" * 2000)
    counts = collections.Counter(subjects(site.settle()[reader]))
    assert counts["new"] + counts["canary"] == 2000
    assert counts["new"] == pytest.approx(500, abs=140)  # Over seven standard deviations.
    assert counts["lossy"] == pytest.approx(1000, abs=160)


@pytest.mark.parametrize("workers", [1, 2])
async def test_datagram_clients_import_map_and_stay_apart(workers):
    with Site(CONFIG, f"--workers {workers}") as site:
        url, options = site.nodes[0].daemon.url, {"password": "p", "datagram": "required"}
        async with (
            await connect(url, user="a", **options) as a,
            await connect(url, user="b", **options) as b,
            await connect(url, user="c", **options) as c,
        ):
            imported, mapped = await b.subscribe(">"), await c.subscribe(">")
            for client in b, c:
                await client.flush()
            for subject in "news.us", *STREAMS:
                await a.publish(subject, b"x")
            assert {(await imported.next(10)).subject for _ in STREAMS} == set(STREAMS.values())
            await c.publish("old", b"x")
            assert (await mapped.next(10)).subject == "new"
            for subscription in imported, mapped:
                await subscription.unsubscribe()
            with pytest.raises(NoRespondersError):
                await b.request("question", b"", 10)
            service = await a.subscribe("ask.>", confirm=True)
            for asker, subject, served in (b, "q.1.2", "ask.pair.2.1"), (c, "far", "ask.relayed"):
                asking = asyncio.create_task(asker.request(subject, b"", 10))
                request = await service.next(10)
                await a.publish(request.reply, b"answer")
                assert (request.subject, (await asking).data) == (served, b"answer")
