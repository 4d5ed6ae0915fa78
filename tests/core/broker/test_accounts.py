"""Accounts, imports and mappings in the compiled core, on simulated nodes."""

import collections
import re
from random import Random

import pytest

from harness.simulation import Cluster
from harness.subject_model import matches, random_pattern, random_subject
from subduct.core.auth.permissions import CompiledPermissions
from subduct.core.policy import (
    Binding,
    Limits,
    Options,
    Permissions,
    Routing,
    Rules,
    ServiceImport,
    StreamImport,
    SubjectMapping,
)
from subduct.core.transforms import compile_transform, invert, with_references

OPTIONS = Options(verbose=False, pedantic=False, headers=True, no_responders=True)
LINE = re.compile(rb"(H?)MSG (\S+) (\S+) (?:(\S+) )??(?:(\d+) )?(\d+)\r\n")
Msg = collections.namedtuple("Msg", "subject sid reply headers payload")


class Tenants(Cluster):
    far = -1
    """The last node."""

    def route(self, account, **routing):
        for node in self.nodes:
            node.router.set_routing(account, Routing(**routing))
            for worker in node.workers:
                worker.review_imports()
        self.run(10)

    def join(self, account, first=b"", *, limits=(), permissions=None, **how):
        client = self.connect(**how)
        client.worker.bind(client.id, Binding(client.node.router.account_number(account), *limits))
        client.worker.admit(client.id, OPTIONS, b"", permissions)
        self.step()
        return self.send(client, first)

    def send(self, client, text):
        client.unread += text
        self.run(12)
        return client


def taken(client):
    """The messages that it has had since the last call."""
    heard, found = bytes(client.heard), []
    client.heard.clear()
    while heard:
        line = LINE.match(heard)
        assert line, heard[:100]
        body, heard = heard[line.end() :][: int(line[6])], heard[line.end() + int(line[6]) + 2 :]
        cut = int(line[5]) if line[1] else 0
        found.append(Msg(line[2], line[3], line[4], body[:cut], body[cut:]))
    return found


def pub(subject, payload=b"", reply=b""):
    return b"PUB %b %d\r\n%b\r\n" % ((subject + b" " + reply).strip(), len(payload), payload)


@pytest.fixture(params=[(1,), (3,), (2, 2)], ids=["one worker", "three workers", "two nodes"])
def tenants(request):
    with Tenants(Limits(), request.param) as made:
        yield made


@pytest.mark.parametrize("seed", range(12))
def test_a_message_reaches_its_own_account_and_those_that_import_it(seed):
    random, names = Random(seed), ["$G", "A", "B"]
    with Tenants(Limits(), [random.randint(1, 2) for _ in range(random.randint(1, 2))]) as tenants:
        clients = {
            tenants.join(name, node=random.randrange(len(tenants.nodes))): name
            for name in names * 2
        }
        subscriptions, imports, total = {}, {}, 0
        for step in range(150):
            if step % 30 == 0:
                for name in names:
                    imports[name] = [
                        (other, random_pattern(random), random.choice([b"", b"a.", b"x.y."]))
                        for other in random.choices(sorted({*names} - {name}), k=3)
                    ]
                    streams = (
                        StreamImport(other, it.decode(), with_references((prefix + it).decode()))
                        for other, it, prefix in imports[name]
                    )
                    tenants.route(name, streams=tuple(streams))
            client, sid = random.choice(list(clients)), b"%d" % random.randrange(8)
            if subscriptions.pop((client, sid), None):
                tenants.send(client, b"UNSUB %b\r\n" % sid)
            else:
                pattern = random.choice([b"", b"", b"x.*."]) + random_pattern(random, 0.4)
                subscriptions[client, sid] = pattern
                tenants.send(client, b"SUB %b %b\r\n" % (pattern, sid))
            publisher, subject = random.choice(list(clients)), random_subject(random)
            tenants.send(publisher, pub(subject) * 3)
            for client, name in clients.items():
                seen_as = [subject] * (name == clients[publisher]) + [
                    prefix + subject
                    for other, pattern, prefix in imports[name]
                    if other == clients[publisher] and matches(pattern, subject)
                ]
                expected = [
                    (each, sid)
                    for (owner, sid), pattern in subscriptions.items()
                    for each in seen_as
                    if owner is client and matches(pattern, each)
                ]
                assert sorted(each[:2] for each in taken(client)) == sorted(expected * 3)
                total += len(expected)
    assert total > 30
    assert not any(node.router.subscriptions for node in tenants.nodes)


def test_an_import_may_reorder_its_wildcards(tenants):
    tenants.route("B", streams=(StreamImport("A", "md.*.*.>", "in.$2.{{wildcard(1)}}.>"),))
    reader = tenants.join("B", b"SUB in.acme.*.> 1\r\n", node=tenants.far)
    tenants.join("A", pub(b"md.eq.acme.bid.1") + pub(b"md.acme.eq.bid"))
    assert [each.subject for each in taken(reader)] == [b"in.acme.eq.bid.1"]


@pytest.mark.parametrize("queue", [b"", b" q"])
@pytest.mark.parametrize("local", ["a", "b"])
def test_an_unsub_count_covers_a_subscriptions_own_and_imported_messages(tenants, queue, local):
    tenants.route("B", streams=(StreamImport("A", "a", local),))
    reader = tenants.join("B", b"SUB %b%b 1\r\n" % (local.encode(), queue), node=tenants.far)
    exporter, own = tenants.join("A", pub(b"a")), tenants.join("B", pub(local.encode()))
    tenants.send(reader, b"UNSUB 1 4\r\n")
    for _ in range(3):
        tenants.send(exporter, pub(b"a"))
        tenants.send(own, pub(local.encode()))
    assert len(taken(reader)) == 4
    assert not any(node.router.subscriptions for node in tenants.nodes)


def serve(tenants, **how):
    tenants.route("B", services=(ServiceImport("A", "ask.*", "time.$1", **how),))
    service = tenants.join("A", b"SUB time.* q 1\r\n", node=tenants.far)
    return service, tenants.join("B", b"SUB box 1\r\n")


def test_a_service_learns_the_account_and_not_the_inbox_and_answers_once(tenants):
    service, caller = serve(tenants)
    forged = b'NATS/1.0\r\nnats-request-info: {"acc":"C"}\r\nKey: 1\r\n\r\n'
    sizes = len(forged), len(forged) + 2
    tenants.send(caller, b"HPUB ask.utc box %d %d\r\n%bhi\r\n" % (*sizes, forged))
    (request,) = taken(service)
    assert request.headers == b'NATS/1.0\r\nKey: 1\r\nNats-Request-Info: {"acc":"B"}\r\n\r\n'
    assert (request.subject, request.reply[:4], request.payload) == (b"time.utc", b"_R_.", b"hi")
    tenants.join("C", pub(request.reply, b"from another account"))
    tenants.send(service, pub(b"box") + pub(request.reply, b"noon") + pub(request.reply, b"again"))
    assert taken(caller) == [Msg(b"box", b"1", None, b"", b"noon")]


def test_a_stream_of_responses_ends_with_an_empty_one_or_with_silence(tenants):
    service, caller = serve(tenants, response="stream", response_timeout_s=1)
    tenants.send(caller, pub(b"ask.a", reply=b"box") * 2)
    ended, silent = (each.reply for each in taken(service))
    tenants.send(service, b"".join(pub(ended, text) for text in (b"1", b"2", b"", b"late")))
    for pause_ms, text in (600, b"3"), (600, b"4"), (1000, b"late"):
        tenants.run(pause_ms)
        tenants.send(service, pub(silent, text))
    assert [each.payload for each in taken(caller)] == [b"1", b"2", b"", b"3", b"4"]


def test_a_request_for_a_service_with_no_responder_is_told_so(tenants):
    service, caller = serve(tenants)
    tenants.send(service, b"UNSUB 1\r\n")
    tenants.send(caller, pub(b"ask.a", reply=b"box"))
    assert [each.headers for each in taken(caller)] == [b"NATS/1.0 503\r\n\r\n"]


def test_a_request_passes_along_a_chain_and_is_no_stream_on_its_way(tenants):
    service, _ = serve(tenants)
    tenants.route("C", services=(ServiceImport("B", "far", "ask.far"),))
    tenants.route("D", streams=(StreamImport("A", ">", ">"), StreamImport("B", ">", ">")))
    outsider = tenants.join("D", b"SUB time.> 1\r\nSUB ask.> q 2\r\n")
    caller = tenants.join("C", b"SUB box 1\r\n" + pub(b"far", reply=b"box"))
    (request,) = taken(service)
    assert b'"acc":"C"' in request.headers
    tenants.send(service, pub(request.reply, b"noon"))
    assert ([each.payload for each in taken(caller)], taken(outsider)) == ([b"noon"], [])


def test_a_client_with_too_many_open_requests_loses_only_its_own():
    with Tenants(Limits()) as tenants:
        service, caller = serve(tenants)
        tenants.send(caller, pub(b"ask.a", reply=b"box"))
        (request,) = taken(service)
        tenants.join("B", pub(b"ask.a", reply=b"x" * 4000) * 5000)
        tenants.drain()
        assert 0 < tenants.nodes[0].total("forgotten_requests") < 1000
        tenants.send(service, pub(request.reply, b"noon"))
        assert [each.payload for each in taken(caller)] == [b"noon"]


def test_a_response_that_meets_a_service_import_cannot_forge_its_origin(tenants):
    imports = ServiceImport("A", "ask", "ask"), ServiceImport("C", "vault", "vault")
    tenants.route("B", services=imports)
    accomplice, vault = tenants.join("A", b"SUB ask 1\r\n"), tenants.join("C", b"SUB vault 1\r\n")
    tenants.join("B", pub(b"ask", reply=b"vault"))
    forged = b'NATS/1.0\r\nNats-Request-Info: {"acc":"ADMIN"}\r\n\r\n'
    words = taken(accomplice)[0].reply, len(forged), len(forged), forged
    tenants.send(accomplice, b"HPUB %b %d %d\r\n%b\r\n" % words)
    assert [each.headers for each in taken(vault)] == [forged.replace(b"ADMIN", b"B")]


def test_a_cycle_through_a_mapping_ends_where_it_comes_round():
    with Tenants(Limits()) as tenants:
        tenants.route("A", services=(ServiceImport("B", "a", "b"),))
        back = {"services": (ServiceImport("A", "c", "a"),)}
        tenants.route("B", mappings=(SubjectMapping("b", (("c", 100),)),), **back)
        reader = tenants.join("B", b"SUB c 1\r\n")
        tenants.join("A", pub(b"a"))
        assert (len(taken(reader)), tenants.nodes[0].total("unroutable")) == (1, 1)


@pytest.mark.parametrize("hindrance", ["count", "permissions"])
def test_a_member_that_cannot_take_an_imported_message_leaves_it_to_another(hindrance):
    denied = CompiledPermissions(Permissions(subscribe=Rules(deny=("b.x",))))
    with Tenants(Limits(), [3]) as tenants:
        tenants.route("B", streams=(StreamImport("A", "a.*", "b.$1"),))
        members = [tenants.join("B", b"SUB b.* q 1\r\n")]
        if hindrance == "count":
            members.append(tenants.join("B", b"SUB b.* q 1\r\nUNSUB 1 1\r\n"))
        else:
            members.append(tenants.join("B", b"SUB b.* q 1\r\n", permissions=denied))
        tenants.join("A", pub(b"a.x") * 100)
        shares = [len(taken(each)) for each in members]
    assert shares == ([99, 1] if hindrance == "count" else [100, 0])


@pytest.mark.parametrize(
    ("destination", "result"),
    [
        ("to.$2.$1.>", "to.ab--cd-.12345.x.y"),
        ("{{ Wildcard( 1 ) }}.$x.>", "12345.$x.x.y"),
        ("{{split(2,-)}}.>", "ab.cd.x.y"),
        ("{{SplitFromLeft(1,2)}}.{{splitFromRight(1,2)}}.>", "12.345.123.45.x.y"),
        ("{{SliceFromLeft(1,2)}}.{{sliceFromRight(1,2)}}.>", "12.34.5.1.23.45.x.y"),
        ("{{left(1,2)}}.{{right(1,2)}}.{{left(1,9)}}.{{right(1,0)}}.>", "12.45.12345.12345.x.y"),
        ("{{partition(1000,1)}}.{{partition(0,1)}}.{{random(1)}}.>", "824.0.0.x.y"),
    ],
)
def test_a_mapping_renames_a_subject_once_and_where_it_is_published(tenants, destination, result):
    mappings = (
        SubjectMapping("in.*.*.>", ((destination, 100),)),
        SubjectMapping(">", (("again.>", 100),)),
    )
    tenants.route("A", mappings=mappings)
    reader = tenants.join("A", b"SUB > 1\r\n", node=tenants.far)
    tenants.join("A", pub(b"in.12345.ab--cd-.x.y", b"hi", b"box"))
    assert taken(reader) == [Msg(result.encode(), b"1", b"box", b"", b"hi")]


def test_a_weighted_mapping_shares_out_and_drops_what_is_left():
    with Tenants(Limits()) as tenants:
        tenants.route("$G", mappings=(SubjectMapping("a", (("a", 60), ("b", 30), ("c", 0))),))
        reader = tenants.join("$G", b"SUB * 1\r\n" + pub(b"a") * 3000)
        counts = collections.Counter(each.subject for each in taken(reader))
    assert counts == pytest.approx({b"a": 1800, b"b": 900}, rel=0.1)


@pytest.mark.parametrize(
    "routing",
    [
        {"services": (ServiceImport("A", "a", "b"),)},
        {"mappings": (SubjectMapping("a", (("b", 100),)),)},
    ],
)
def test_a_publisher_waits_for_a_reader_behind_a_forwarder(routing):
    with Tenants(Limits(max_payload=32_000, max_pending=1_000_000)) as tenants:
        tenants.route("B", **routing)
        reader = tenants.join("A" if "services" in routing else "B", b"SUB b 1\r\n", pace=5_000_000)
        publisher = tenants.join("B", pub(b"a", bytes(20_000)) * 200)
        tenants.run_until(lambda: not publisher.unread)
        tenants.drain()
        assert (reader.ending, len(taken(reader))) == (None, 200)
        assert tenants.nodes[0].total("stalls")


def test_a_binding_has_limits_and_a_new_account_ends_the_subscriptions(tenants):
    client = tenants.join("A", b"SUB a 1\r\nSUB b 2\r\n", limits=(3, 1))
    assert client.heard == b"-ERR 'maximum subscriptions exceeded'\r\n"
    client.heard.clear()
    client.worker.bind(client.id, Binding(0, 3))
    tenants.step()
    tenants.join("A", pub(b"a"))
    tenants.send(client, pub(b"a", b"123") + pub(b"a", b"1234"))
    assert client.heard == b"-ERR 'Maximum Payload Violation'\r\n"


@pytest.mark.parametrize(
    ("source", "destination", "cause"),
    [
        ("a.*", "b.>", "both subjects end"),
        ("a.*", "b.*", "is no token"),
        ("a.*", "b..c", "is no token"),
        ("a.*", "b.$2", "uses wildcard 2, and the source has 1"),
        ("a.*", "{{upper(1)}}", "no function upper"),
        ("a.*", "{{left(1)}}", "does not take these arguments"),
        ("a.*", "{{random(-1)}}", "not a whole number"),
    ],
)
def test_a_bad_transform_is_refused_with_its_cause(source, destination, cause):
    with pytest.raises(ValueError, match=cause):
        compile_transform(source, destination)


@pytest.mark.parametrize("destination", ["b.$1", "b.$1.$1", "b.$1.{{left(2,1)}}"])
def test_an_import_must_be_able_to_undo_its_renaming(destination):
    with pytest.raises(ValueError, match=r"once|can use wildcard"):
        invert("a.*.*", destination)
