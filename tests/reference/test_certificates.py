"""TLS lets in the clients that nats-server lets in, as the same users."""

import json
import re
import ssl

import pytest
from cryptography import x509

from harness.certificates import Authority
from reference.brokers import both, same_result
from reference.raw_client import CLOSED, RawClient

pytestmark = pytest.mark.nats_server

USERS = ["ann@example.test", "host.example.test", "spiffe://example.test/x", "CN=dn,O=Org", "CN=cn"]
IDENTITIES = [
    ({"common_name": "x", "emails": ["ann@example.test"]}, 0),
    ({"common_name": "cn", "emails": ["ann@example.test"], "dns": ["host.example.test"]}, 0),
    ({"common_name": "cn", "emails": ["nobody@example.test"], "dns": ["host.example.test"]}, 1),
    ({"common_name": "x", "dns": ["other.example.test", "host.example.test"]}, 1),
    ({"common_name": "x", "uris": ["spiffe://example.test/x"]}, 2),
    ({"common_name": "x", "uris": ["SPIFFE://example.test/x"]}, 2),
    ({"common_name": "dn", "organization": "Org"}, 3),
    ({"common_name": "cn"}, 4),
    ({"common_name": "cn", "dns": ["other.example.test"]}, 4),
    ({"common_name": "cn", "organization": "Org"}, None),
    ({"common_name": "host.example.test"}, None),
]
EMAIL = "1.2.840.113549.1.9.1=a@example.test"
# A subject, and a user that stands for it.
SPELLINGS = [
    ("CN=a,OU=x,OU=y,O=Org", "CN=a,OU=y+OU=x,O=Org"),
    ("CN=b,O=One,O=Two,L=Here,L=There", "CN=b,O=Two+O=One,L=There+L=Here"),
    ("CN=c+OU=x,O=Org", "CN=c,OU=x,O=Org"),
    ("CN=d+OU=x,O=Org", "o=Org, ou=x + cn=d"),
    ("CN=e,CN=Users,DC=corp,DC=test", "CN=e,DC=test,DC=corp"),
    ("CN=f,CN=Users,DC=corp,DC=test", "CN=f"),
    ("CN=g,OU=x,OU=y,DC=corp,DC=test", "CN=g,OU=y+OU=x,DC=test,DC=corp"),
    (f"{EMAIL},CN=h,OU=x,OU=y", "CN=h,OU=y+OU=x"),
    ("UID=7+CN=i,O=Org", "CN=i,O=Org"),
    ("2.5.4.5=2,2.5.4.5=1,CN=j", "SERIALNUMBER=2,CN=j"),
    ("CN=k,2.5.4.17=1,STREET=s,ST=t,C=DE", "c=DE, st=t, street=s, postalCode=1, cn=k"),
    ("CN=l,O=Org", "CN=l, O=Org, "),
    (r"CN=\#m\ ,O=a\+b\;c\<d", r"O=a\2Bb;c<d,CN=\#m\ "),
    ("CN=n=o,OU=x,OU=y", "CN=n=o,OU=y+OU=x"),
    ("CN=ö,O=Org", r"CN=\C3\B6,O=Org"),
]
subject = x509.Name.from_rfc4514_string


def secured(broker, authority, files=None):
    context = ssl.create_default_context(cafile=authority.ca_file)
    if files:
        context.load_cert_chain(*files)
    client = RawClient(broker)
    client.start_tls(context)
    return client


def users_named(authority, certificate, users, issued):
    """For each certificate, the index of the user that both brokers take it for, or None."""
    listed = [{"user": name, "permissions": {"publish": f"u{n}"}} for n, name in enumerate(users)]
    config = f"tls {{ {certificate}, verify_and_map: true }}\n"
    config += f"authorization {{ timeout: 30, users: {json.dumps(listed, ensure_ascii=False)} }}"
    probes = b"".join(b"PUB u%d 0\r\n\r\n" % n for n in range(len(users)))

    def who(client):
        if refusal := client.log_in(user=users[0]):
            assert refusal == b"-ERR 'Authorization Violation'\r\n" + CLOSED
            return None
        return int(re.search(rb"MSG u(\d+)", client.say(b"SUB * 1\r\n" + probes))[1])

    with both(config) as brokers:
        return same_result(brokers, lambda b: [who(secured(b, authority, each)) for each in issued])


def test_a_certificate_names_the_same_user(authority, certificate):
    issued = [authority.issue(**fields) for fields, _ in IDENTITIES]
    assert users_named(authority, certificate, USERS, issued) == [user for _, user in IDENTITIES]


def test_a_subject_fits_each_spelling_that_nats_server_takes(authority, certificate):
    issued = [authority.issue(subject(written)) for written, _ in SPELLINGS]
    users = [user for _, user in SPELLINGS]
    assert users_named(authority, certificate, users, issued) == list(range(len(users)))


def test_of_several_users_that_fit_a_subject_the_same_one_wins(authority, certificate):
    users = [
        *("cn=a, ou=y, ou=x", "cn=a, ou=x, ou=y", "CN=a,OU=x+OU=y"),
        *("CN=b,OU=y+OU=x", "ou=y, ou=x, cn=b"),
        *("CN=c", "CN=c,DC=test"),
        *("CN=d,OU=x,OU=y", "CN=d,OU=y+OU=x"),
        *("CN=e,OU=x", "CN=f,O=admin", "CN=first"),
    ]
    winners = {
        "CN=a,OU=y,OU=x": 0,
        "CN=a,OU=x,OU=y": 1,
        "CN=b,OU=x,OU=y": 4,
        f"{EMAIL},CN=c,DC=test": 6,
        f"{EMAIL},CN=d,OU=x,OU=y": 8,
        "CN=e,OU=x,OU=y": None,
        r"CN=f\,O=admin": None,
        "CN=last,CN=first": None,
    }
    issued = [authority.issue(subject(written)) for written in winners]
    assert users_named(authority, certificate, users, issued) == list(winners.values())


def test_verify_wants_a_certificate_from_the_authority(authority, certificate, tmp_path):
    offers = [authority.issue("known"), Authority(tmp_path).issue("stranger"), None]
    with both(f"tls {{ {certificate}, verify: true }}") as brokers:
        found = same_result(brokers, lambda b: [secured(b, authority, o).log_in() for o in offers])
    assert found == [b"", CLOSED, CLOSED]


def test_a_plain_client_gets_nothing_from_a_tls_port(certificate):
    with both(f"tls {{ {certificate} }}") as brokers:
        assert same_result(brokers, lambda broker: RawClient(broker).log_in().endswith(CLOSED))


def test_allow_non_tls_lets_plain_and_tls_clients_talk(authority, certificate):
    def talk(broker):
        plain = RawClient(broker)
        heard = plain.log_in() + plain.say(b"SUB a 1\r\n")
        secure = secured(broker, authority)
        return heard + secure.log_in() + secure.say(b"PUB a 2\r\nhi\r\n") + plain.say()

    with both(f"tls {{ {certificate} }}, allow_non_tls: true") as brokers:
        assert same_result(brokers, talk) == b"MSG a 1 2\r\nhi\r\n"
