import json

import pytest

from harness.jwts import JwtUser, Key, base64url, claims_of, forged, mint, sign
from subduct.jwt.fields import JwtError
from subduct.jwt.token import MAX_BYTES, decode

ACCOUNT, USER = Key("account"), Key("user")
GOOD = JwtUser(ACCOUNT, key=USER, name="ann", tags=["a:b"]).jwt
HEADER, BODY, SIGNATURE = GOOD.split(".")


def with_claims(version=2, **changes):
    return sign(
        ACCOUNT, json.dumps(claims_of("user", USER, ACCOUNT, {}) | changes).encode(), version
    )


def with_header(**header):
    return f"{base64url(json.dumps(header).encode())}.{BODY}.{SIGNATURE}"


BAD = {
    "may have 1,048,576": "e" * (MAX_BYTES + 1),
    "not three parts": f"{GOOD}.",
    "algorithm is 'none'": with_header(typ="JWT", alg="none"),
    "algorithm is 'HS256'": with_header(typ="JWT", alg="HS256"),
    "type is not JWT": with_header(alg="ed25519-nkey"),
    "forged": forged(GOOD, name="root"),
    "forged or": f"{HEADER}.{BODY}.",
    "forged or damaged": with_claims(version=1),  # Version 2 must sign its header too.
    "not its issuer's": with_claims(iss=Key("account").public),
    "issuer is not a valid account key": mint("user", USER, USER, {}),
    "subject is not a valid user key": mint("user", ACCOUNT, ACCOUNT, {}),
    "its version is 3": with_claims(nats={"type": "user", "version": 3}),
    "exp in the payload is not a whole number": with_claims(exp="1"),
    "nbf in the payload is not a whole number": with_claims(nbf=1 << 64),
    "expired before 1970": with_claims(exp=-1),
    "not valid Unicode": with_claims(name="\ud800"),
    "not a JSON object": sign(ACCOUNT, b"[]"),
    "not JSON": sign(ACCOUNT, b"[" * 100_000),
}


@pytest.mark.parametrize("cause", BAD)
def test_a_bad_token_is_refused_with_its_cause(cause):
    with pytest.raises(JwtError, match=cause):
        decode(BAD[cause], "user")


@pytest.mark.parametrize("version", [1, 2])
def test_both_versions_say_the_same(version):
    signer = Key("account")
    user = JwtUser(ACCOUNT, signer, version=version, name="ann", tags=["a"], exp=9, nbf=7, iat=5)
    token, _ = decode(user.jwt, "user")
    assert (token.subject, token.name, token.tags) == (user.key.public, "ann", ("a",))
    assert (token.issuer, token.issuer_account) == (signer.public, ACCOUNT.public)
    assert [bool(token.why_not_valid(now)) for now in (6.9, 7, 9.9, 10)] == [
        True,
        False,
        False,
        True,
    ]
    revoked = [token.is_revoked_by({key: at}) for key in ("*", token.subject, "U") for at in (4, 5)]
    assert revoked == [False, True, False, True, False, False]


def test_a_restriction_counts_in_any_case_as_in_go():
    assert decode(with_claims(EXP=1), "user")[0].expires == 1
