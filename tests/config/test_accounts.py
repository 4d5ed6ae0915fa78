import itertools
import random
import subprocess

import pytest

from harness.daemon import find_nats_server, has_reference
from subduct.config import routing
from subduct.config.settings import Account, Export
from subduct.core.policy import Routing, Rules, ServiceImport, StreamImport, SubjectMapping

SHOP = """
accounts {
  A {
    users: [{user: a, password: p}, {user: b, permissions {pub: own}}]
    default_permissions {pub: "usual.>"}
    limits {max_conn: 3, max_subs: -1, max_payload: 1KB, max_leafnodes: 0}
    exports: [
      {stream: "news.>"}
      {stream: "pair.*.*", accounts: [B]}
      {service: "ask.*.*", response_type: Stream, response_threshold: "3s"}
      {service: "own.*", account_token_position: 2}
    ]
    jetstream: disabled
  }
  B {
    imports: [
      {stream: {account: A, subject: "news.eu.>"}, prefix: from.a}
      {stream: {account: A, subject: "pair.*.*"}, to: "swap.$2.$1"}
      {service: {account: A, subject: "ask.*.*"}, to: "q.$2.$1"}
      {service: {account: A, subject: own.B}, to: mine}
    ]
    mappings {"in.*": "out.{{wildcard(1)}}"}
  }
}
authorization {users: [{user: g}]}
no_auth_user: a
"""


def pair(exports, imports):
    return f"accounts {{\nA {{exports: [{exports}]}}\nB {{imports: [{imports}]}}\nC {{}}\n}}"


def of_a(kind, subject, more=""):
    return f'{{{kind}: {{account: A, subject: "{subject}"}}, {more}}}'


def ring(kind, *imports):
    """Each account exports all, and imports a subject from the next under a name."""
    names = [f"N{index}" for index in range(len(imports))]
    lines = [
        f'{name} {{exports: [{{{kind}: ">"}}], imports: '
        f'[{{{kind}: {{account: {source}, subject: "{subject}"}}, to: "{to}"}}]}}'
        for name, source, (subject, to) in zip(names, names[1:] + names[:1], imports, strict=True)
    ]
    return "accounts {\n" + "\n".join(lines) + "\n}"


def weights(*shares):
    return "mappings {\na: [" + ", ".join(f"{{dest: {d}, weight: {w}}}" for d, w in shares) + "]}"


def test_accounts_become_settings(read):
    settings = read(SHOP)
    a, b = settings.accounts
    assert a == Account(
        "A",
        exports=(
            Export("news.>"),
            Export("pair.*.*", accounts=frozenset("B")),
            Export("ask.*.*", is_service=True, response="stream", response_timeout_s=3),
            Export("own.*", is_service=True, account_token_position=2),
        ),
        max_connections=3,
        max_payload=1024,
    )
    assert b.routing == Routing(
        (
            StreamImport("A", "news.eu.>", "from.a.news.eu.>"),
            StreamImport("A", "pair.*.*", "swap.$2.$1"),
        ),
        (
            ServiceImport("A", "q.*.*", "ask.$2.$1", "stream", 3),
            ServiceImport("A", "mine", "own.B"),
        ),
        (SubjectMapping("in.*", (("out.{{wildcard(1)}}", 100),)),),
    )
    users = [(u.name, u.account, u.permissions.publish) for u in settings.authorization.users]
    assert users == [
        ("g", "$G", Rules()),
        ("a", "A", Rules(("usual.>",))),
        ("b", "A", Rules(("own",))),
    ]


@pytest.mark.parametrize(
    ("text", "destinations"),
    [
        ("mappings {a: b}", {"b": 100}),
        (weights(("b", "30.0"), ("c", "20%")), {"b": 30, "c": 20, "a": 50}),
        (weights(("a", 60), ("b", 0)), {"a": 60}),
        ("maps {'a.*.>': {destination: 'b.>', weight: 10}}", {"b.>": 10, "a.$1.>": 90}),
        (weights(("b", 100), ("c", "40, cluster: east")), {"b": 100}),
        (
            weights(("b", 100), ("c", "40, cluster: east")) + "\ncluster {name: east, port: 1}",
            {"c": 40, "a": 60},
        ),
    ],
)
def test_what_the_weights_leave_keeps_its_subject_unless_that_is_listed(read, text, destinations):
    (account,) = read(text).accounts
    assert (account.name, dict(account.routing.mappings[0].destinations)) == ("$G", destinations)


def test_the_most_specific_mapping_comes_first(read):
    (account,) = read("mappings {'>': 'x.>', '*.b': x, 'a.>': 'x.>', 'a.*': x, a.b: x}").accounts
    assert [each.subject for each in account.routing.mappings] == ["a.b", "a.*", "a.>", "*.b", ">"]


ADMIN = "accounts {%s {users: [{user: admin, password: p}]}}\n"


@pytest.mark.parametrize(
    ("text", "system", "anonymous"),
    [
        ("", "$SYS", False),
        ("no_sys_acc: true", None, False),
        (ADMIN % "$SYS", "$SYS", True),
        (ADMIN % "$SYS" + "no_sys_acc: true, mappings {a: b}", "$SYS", True),
        (ADMIN % "S" + "system_account: S", "S", True),
        (ADMIN % "S", "$SYS", False),
        (ADMIN % "A {}, S" + "system: S", "S", False),
        (ADMIN % "$SYS" + "authorization {users: [{user: u}]}", "$SYS", False),
        (ADMIN % "$SYS" + "no_auth_user: admin", "$SYS", False),
    ],
)
def test_only_a_lone_system_account_leaves_the_broker_open(read, text, system, anonymous):
    settings = read(text)
    assert (settings.system_account, settings.authorization.allows_anonymous) == (system, anonymous)


# nats-server refuses these too.
FAULTS = [
    (pair("", of_a("stream", "a")), 3, "account A exports no stream that covers"),
    (pair("{service: a}", of_a("stream", "a")), 3, "exports no stream"),
    (pair("{stream: 'a.*'}", of_a("stream", "a.>")), 3, "exports no stream"),
    (pair("{service: a, accounts: [C]}", of_a("service", "a")), 3, "not export this service to B"),
    (pair("{stream: '*'}, {stream: a, accounts: [C]}", of_a("stream", "a")), 3, "stream to B"),
    (pair("{stream: a, accounts: [C]}, {stream: a}", of_a("stream", "a")), 3, "stream to B"),
    (pair("{stream: 'a.*', account_token_position: 2}", of_a("stream", "a.C")), 3, "importer, B"),
    (pair("{stream: 'a.*', account_token_position: 2}", of_a("stream", "a.*")), 3, "importer, B"),
    (pair("{stream: 'a.*', account_token_position: 1}", ""), 2, "that token is not `*`"),
    (pair("{stream: a, accounts: [D]}", ""), 2, "there is no account D"),
    (pair("", "{stream: {account: a, subject: a}}"), 3, "no account a: did you mean A?"),
    (pair("{stream: a}", "{stream: {account: A}}"), 3, "needs an account and a subject"),
    (pair("{stream: a, service: b}", ""), 2, "either a stream or a service"),
    (pair("{stream: a, response_type: stream}", ""), 2, "only a service has responses"),
    (pair("{service: a, response_type: many}", ""), 2, "many is not known"),
    (pair("{service: a, response_threshold: 5}", ""), 2, "needs a unit"),
    (pair("{stream: a}", of_a("stream", "a", "prefix: 'b.*'")), 3, "cannot have a wildcard"),
    (pair("{stream: '>'}", of_a("stream", "a.*.*", "to: 'b.$3.$1'")), 3, "uses wildcard 3"),
    (pair("{stream: '>'}", of_a("stream", "a.*.*", "to: 'b.$1'")), 3, "each `*`"),
    (pair("{service: '>'}", of_a("service", "a.>", "to: b")), 3, "end in `>`"),
    (pair("{stream: a}", of_a("stream", "a") + "," + of_a("stream", "a", "to: b")), 3, "earlier"),
    (pair("{service: '*'}", of_a("service", "a") + "," + of_a("service", "b", "to: a")), 3, "earl"),
    (ring("service", ("a", "a"), ("a", "a")), 2, "cycle: N0 imports from N1 imports from N0"),
    (ring("stream", ("a.*", "a.*"), ("a.b", "a.b"), ("*.b", "*.b")), 2, "form a cycle"),
    ("accounts {\nA {users: [{user: u}]}\nB {users: [{user: u}]}}", 3, "duplicate user: u"),
    ("authorization {users: [{user: u}]}\naccounts {A {users: [{user: u}]}}", 2, "duplicate user"),
    ("authorization {token: t}\naccounts {A {users: [{user: u}]}}", 1, "with a list of users"),
    ("accounts {\n'$G' {}}", 2, "$G is reserved"),
    ("accounts: [A,\nA]", 2, "A is listed twice"),
    ("accounts {A {\nuser: a}}", 2, "did you mean users?"),
    ("accounts {A {\nnkey: U}}", 2, "public NKey"),
    ("accounts {A {limits {\nmax_pending: 1}}}", 2, "unknown key"),
    (weights(("b", 60), ("c", 50)), 2, "come to 110%"),
    (weights(("b", 10), ("b", 10)), 2, "listed twice"),
    (weights(("b", "half")), 2, "not a whole percentage"),
    ("mappings {\na: {dest: b}}", 2, "needs a destination and a weight"),
    ("mappings {\n'a.>': c}", 2, "end in `>`"),
    ("mappings {\n'a..b': c}", 2, "subject is not valid"),
    ("mappings {\n'a.*': 'b.{{upper(1)}}'}", 2, "no function upper"),
]
OURS_ALONE = [
    (ring("service", ("b", "a"), ("c", "b"), ("a", "c")), 2, "form a cycle"),
    (ring("service", ("a", "a")), 2, "cycle: N0 imports from N0"),
    (pair("{stream: a}", of_a("stream", "a", "prefix: b, to: c")), 3, "takes a prefix"),
    (pair("{stream: 'a..b'}", ""), 2, "subject is not valid"),
    ("accounts {A {}}\nsystem_account: SYS", 2, "there is no account SYS"),
    ("accounts {A {}}\nno_auth_user: u", 2, "u is not in a list of users"),
    ("accounts {\n'a b' {}}", 2, "cannot be empty, or have spaces"),
    ("accounts {A {\njetstream: enabled}}", 2, "does not support JetStream"),
    ("accounts {A {\nmsg_trace: t}}", 2, "does not support message tracing"),
    (pair("{service: a, latency: l}", ""), 2, "does not support tracking a service's latency"),
    (pair("{service: a}", of_a("service", "a", "share: true")), 3, "does not support sharing"),
]
SOUND = [
    SHOP,
    "accounts: [A, B]",
    "accounts {\nP = {pub: a}\nA {users: [{user: u, permissions: $P}]}}",
    pair("{stream: a, accounts: [B]}, {stream: a, accounts: [C]}", of_a("stream", "a")),
    pair("{service: a}", of_a("service", "a", "to: 'b.*', share: false")),
    ring("service", ("a", "a"), ("b", "b")),
    ring("service", ("a", "b")),
    ring("stream", ("a.*", "a.*"), ("a.1", "a.1"), ("a.*", "a.*"), ("a.2", "a.2")),
    ring("stream", ("a.>", "one.a.>"), ("a.>", "two.a.>")),
]


@pytest.mark.parametrize(("text", "line", "message"), FAULTS + OURS_ALONE)
def test_a_fault_is_refused_with_its_line(refusal, text, line, message):
    assert refusal(text).startswith(f"a.conf:{line}: ")
    assert message in refusal(text)


@pytest.mark.nats_server
def test_nats_server_gives_the_same_verdicts(folder, read):
    if not has_reference():
        pytest.skip("needs nats-server 2.9")
    for text, is_sound in [*((each, True) for each in SOUND), *((f[0], False) for f in FAULTS)]:
        (folder / "a.conf").write_text(text)
        done = subprocess.run([find_nats_server(), "-t", "-c", "a.conf"], capture_output=True)
        assert (done.returncode == 0) == is_sound, (text, done.stderr)
        assert not is_sound or read(text).accounts


@pytest.mark.parametrize(
    ("text", "warning"),
    [
        (pair("{stream: a, accounts: []}", ""), "lets every account import this"),
        (
            pair("{stream: '*', accounts: [B], account_token_position: 1}", ""),
            "overrides this list",
        ),
        ("accounts {A {limits {max_subs: 0}}}", "0 allows none"),
    ],
)
def test_what_is_likely_a_mistake_gets_a_warning(loaded, text, warning):
    (found,) = loaded(text).warnings
    assert warning in found.text


def test_two_patterns_intersect_in_just_the_subjects_that_both_match():
    def matched(pattern):
        return {
            subject
            for size in range(1, 5)
            for subject in itertools.product("abc", repeat=size)
            if (size >= len(pattern) if pattern[-1] == ">" else size == len(pattern))
            and all(
                ours in ("*", ">", theirs) for ours, theirs in zip(pattern, subject, strict=False)
            )
        }

    generator = random.Random(1)
    for _ in range(300):
        one, other = (
            (*generator.choices("ab*", k=generator.randrange(3)), generator.choice("ab*>"))
            for _ in range(2)
        )
        common = routing.intersection(one, other)
        assert (matched(common) if common else set()) == matched(one) & matched(other)
        assert routing.covers(".".join(one), ".".join(other)) == (matched(other) <= matched(one))


def test_a_cycle_is_found_at_the_end_of_a_long_chain(read, refusal):
    chain = [("a", "a")] * 1500
    assert len(read(ring("service", *chain, ("b", "b"))).accounts) == 1501
    assert "N7 imports from ... imports from N0" in refusal(ring("service", *chain))
