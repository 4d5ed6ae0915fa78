import json
import os
import random

import pytest

from subduct.config.settings import Authorization, Settings, User
from subduct.config.syntax import parser
from subduct.core.policy import Limits
from subduct.errors import SubductError

HASH = "$2a$04$6iEzfl67bpGukf4Tj8ujfOUV5LR0vvnPwSH3TJGTX/o0BwA8gdSXG"


@pytest.mark.parametrize(
    "text",
    [
        "port = 1\nserver_name: n",
        "port 1\nserver_name\tn\n",
        "port:1,server_name=n;",
        "# a\n// b\nport: 1 # c\nserver_name: 'n'// d",
        "PORT: 1\nServer_Name: n",
        "\"port\": 1\n'server_name' n",
        "\ufeffport: 1\r\nserver_name: n\r\n",
        "port: 1\rserver_name: n\r",
        "\xa0port:\xa01\nserver_name: n",
        b"# caf\xe9\nport: 1\nserver_name: n",
        "port: 2\nport: 1\nserver_name: n",
        '{"port":1,"server_name":"n"}',
        '{\n  "port":\n    1\n  , "server_name": "n",\n}\n',
        "P = 1\nport: $P\nN: n\nM: $N\nserver_name: $M",
    ],
)
def test_each_way_of_writing_gives_the_same_settings(read, text):
    assert read(text) == Settings(port=1, name="n")


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        *((same, same) for same in ("7ZQ_x", "4e2x9", "007", "1K", "1.50", "true", "-x", HASH)),
        *((same, same) for same in ("a#b", "#a", "a//b", "a=b:c", "$2b$04$x", "9" * 5000, "é")),
        (r'"a b\t\"\\\x41\xc3\xa9"', 'a b\t"\\Aé'),
        (r'"\u00e9\ud83d\ude00\/"', "é\U0001f600/"),
        (r"'a\n$X'", r"a\n$X"),
        ('"$X"', "$X"),
        (r"a\tb", "a\tb"),
        ("(\n a)\n b\n)", "\n a)\n b\n"),
    ],
    ids=lambda text: text[:20],
)
def test_a_password_keeps_its_text(read, written, meant):
    users = read(f"authorization {{\n user: u\n password: {written}\n}}").authorization.users
    assert users == (User("u", meant),)


@pytest.mark.parametrize(
    ("written", "size"),
    [("64K", 64_000), ("64KB", 65_536), ("64kib", 65_536), ("2Mi", 2 << 20), ("3m", 3_000_000)],
)
def test_a_size_is_decimal_unless_it_ends_in_b_or_i(read, written, size):
    assert read(f"max_payload: {written}").limits.max_payload == size


@pytest.mark.parametrize(
    ("written", "seconds"),
    [('"1m30s"', 90), ("2m", 120), ("1.5s", 1.5), ("'1ms'", 0.001), ("3", 3), ('"1000µs"', 0.001)],
)
def test_durations(read, written, seconds):
    assert read(f"ping_interval: {written}").ping_interval_s == seconds


@pytest.mark.parametrize("tags", ["[a, b]", "[\n a # c\n 'b',\n]", '["a"\n,"b"]', "[a,b,]"])
def test_lists(read, tags):
    assert read(f"server_tags: {tags}").tags == ("a", "b")


def test_what_a_json_library_writes_is_read(read):
    tree = {"authorization": {"users": [{"user": "é/\U0001f600", "password": 'a"\n'}]}}
    for indent in None, 2:
        users = read(json.dumps(tree, indent=indent)).authorization.users
        assert users == (User("é/\U0001f600", 'a"\n'),)


@pytest.mark.parametrize(
    ("written", "seconds"),
    [("2.5E+00", 2.5), ("25e-1", 2.5), ("1e-03", 0.001), ("1E2", 100), ("0.0", None)],
)
def test_a_timeout_is_any_json_number(read, written, seconds):
    assert read(f'{{"authorization":{{"timeout":{written}}}}}').authorization.timeout_s == seconds


def test_a_whole_number_is_any_json_number_that_is_whole(read):
    text = (
        '{"listen": 4.223e3, "max_payload": 2.097152e+06, "max_pending": 1E9, "ping_max": 3.0,'
        '"max_subs": -5e0, "prof_port": 0.0, "lame_duck_grace_period": 0E+00}'
    )
    limits = Limits(max_payload=2 << 20, max_pending=10**9)
    assert read(text) == Settings(port=4223, limits=limits, max_pings_out=3)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("port: 2.5E+00", "2.5E+00 is not a whole number"),
        ("max_subs: -1e-1", "-1e-1 is not a whole number"),
        ("port: 1e999", "1e999 is not a whole number"),
        ("port: 1e999999999", "is not a whole number"),
        ('port: "1e3"', "remove the quotes"),
        ("write_deadline: 1e999", "from a millisecond to 100 years"),
        ("write_deadline: 1e-999", "from a millisecond to 100 years"),
        ("lame_duck_duration: 6e1", 'needs a unit, as in "60s"'),
    ],
)
def test_a_json_number_that_does_not_fit_is_refused(refusal, text, message):
    assert message in refusal(text)


LISTED = Authorization(users=(User("u", "x"),))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        *(
            (f"{name}: x, users: [{{user: u, password: ${name}}}]", LISTED)
            for name in ("PASS", "PASSWORD", "pass", "TOKEN", "USER")
        ),
        ("USER: u, PASS: x, users: [{user: $USER, password: $PASS}]", LISTED),
        ("include secrets, users: [{user: u, password: $PASS}]", LISTED),
        ("USER: u, PASS: x, user: $USER, password: $PASS", LISTED),
        ("TOKEN: x, user: u, password: $TOKEN", LISTED),
        ("PASS: x, token: $PASS", Authorization("x")),
        ("USER: x, token: $USER", Authorization("x")),
        # A key that can hold stays one, though another refers to it.
        ("user: u, password: $user", Authorization(users=(User("u", "u"),))),
        ("PASS: u, user: $PASS", Authorization(users=(User("u", "u"),))),
    ],
)
def test_a_variable_may_have_the_name_of_a_login_key(loaded, text, expected):
    settings, warnings = loaded(f"authorization {{ {text} }}", files={"secrets": "PASS: x"})
    assert (settings.authorization, warnings) == (expected, [])


def test_a_variable_may_have_the_name_of_our_own_block(read):
    assert read("SUBDUCT: n, server_name: $SUBDUCT") == Settings(name="n")


def test_a_variable_comes_from_the_nearest_block_and_then_the_environment(read):
    text = "A: top\nB: top\nserver_name: $A\nauthorization { A: in, user: $A, password: $B }"
    settings = read(f"{text}\nport: $C", env={"A": "env", "C": "7"})
    assert (settings.name, settings.port) == ("top", 7)
    assert settings.authorization.users == (User("in", "top"),)


@pytest.mark.parametrize(
    ("value", "meant"),
    [("a,b]c} d", "a,b]c} d"), ("007\n", "007"), ('"a b"', "a b"), ("$Y", "y"), (HASH, HASH)],
)
def test_a_password_from_the_environment_is_whole(read, value, meant):
    settings = read("authorization { token: $X }", env={"X": value, "Y": "y"})
    assert settings.authorization.token == meant


def test_the_environment_can_hold_a_list(read):
    assert read("server_tags: $X", env={"X": "[a, b]"}).tags == ("a", "b")


def test_an_include_is_relative_to_its_file_and_lends_its_variables(read, folder):
    files = {"d/b.conf": "include 'c.conf'", "d/c.conf": "P: 5", "login": "token: t"}
    text = f"include ./d/b.conf\nport: $P\nauthorization {{ include {folder}/login }}"
    settings = read(text, files=files)
    assert (settings.port, settings.authorization.token) == (5, "t")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("\n\nprot: 1", 'a.conf:3: unknown key "prot": did you mean port?'),
        ("cluster {\n nmae: x }", 'a.conf:2: unknown key "nmae" in cluster: did you mean name?'),
        ("authorization {\npassword: p\nfoo: 1 }", 'a.conf:3: unknown key "foo"'),
        ("workers: 2", "workers: this key belongs in a subduct { } block"),
        ("LIMIT: 1", "a variable must be used"),
        ("\r\ncluster {\r\n port: 1\r\n", "a.conf:2: this { is never closed"),
        ("server_tags: [a,\nb", "a.conf:1: this [ is never closed"),
        ("server_tags: [a b]", "a.conf:1: put one comma"),
        ("port: 1\n}", "a.conf:2: this } closes nothing"),
        ('\nserver_name: "a\n\n', 'a.conf:2: the text that starts here has no closing "'),
        ("server_name:\nport:1", "a.conf:1: a key has no value"),
        ("port: 1\ndebug", "a.conf:2: a key has no value"),
        ("port: 1 debug: true", "a.conf:1: more follows a value"),
        ("= 1", "a key is missing"),
        (r'log_file: "C:\logs"', "a backslash must start"),
        (r'log_file: "\x41\x4"', "a backslash must start"),
        (r'log_file: "\u0041\users"', "a backslash must start"),
        (r'log_file: "a\x00"', "cannot hold a NUL"),
        (r'server_name: "\ud800"', "do not make a character"),
        (b"\nserver_name: \xff", "a.conf:2: the text is not UTF-8"),
        ("port: 1".encode("utf-16"), "a.conf:1: there is a NUL byte"),
        ("port: $nope", "a.conf:1: the variable $nope is not set"),
        ("authorization { token: $TOKEN }", "the variable $TOKEN is not set"),
        ("port: $P\nP: 1", "the variable $P is not set above"),
        ("port: $LOOP", "cycle: $LOOP -> $BACK -> $LOOP"),
        ("server_tags: $LIST", "a.conf:1: in $LIST: this [ is never closed"),
        ("\ninclude none.conf", "a.conf:2: cannot include none.conf: No such file"),
        ("include .", "not a regular file"),
        ("include loop.conf", "loop.conf:1: this makes a cycle: a.conf -> loop.conf -> a.conf"),
        ("include bad.conf", "bad.conf:2: port: x is not a whole number"),
        ("port: " + "9" * 5000, "port: the value is not a whole number"),
        ("a: " + "[" * 100_000, "may be 32 deep"),
        ("a " + "{ a " * 100_000, "may be 32 deep"),
        ("include empty\n" * 1000, "a.conf:1000: cannot include empty: a configuration may read"),
        ("a: x\n" + "a: [$a, $a]\n" * 99, "variables expand to over 32 MiB"),
    ],
    ids=lambda text: ascii(text[:30]),
)
def test_an_error_names_the_file_the_line_and_the_cause(refusal, text, message):
    files = {"loop.conf": "include a.conf", "bad.conf": "\nport: x", "empty": ""}
    env = {"LOOP": "$BACK", "BACK": "$LOOP", "LIST": "[a"}
    assert message in refusal(text, files=files, env=env)


def test_includes_are_bounded_in_depth(refusal):
    files = {f"{level}": f"include {level + 1}" for level in range(30)}
    assert "may be 16 deep" in refusal("include 0", files=files)


def test_the_files_are_bounded_in_size_together(refusal):
    files = {"half": "#" * (parser.MAX_BYTES // 2)}
    assert "a.conf:2: cannot include half" in refusal("include half\ninclude half", files=files)


def test_an_included_pipe_is_refused_and_not_waited_for(refusal):
    os.mkfifo("pipe")
    assert "not a regular file" in refusal("include pipe")


@pytest.mark.parametrize(
    "text",
    [
        "authorization { user: u, password: my hunter2 }",
        "authorization { user: u, password: my,hunter2 x }",
        "authorization { user: u, password: my,a=b;hunter2=x }",
        "authorization { user: u, password: my}\nhunter2",
        'authorization { user: u, password: "my"hunter2" }',
        'authorization { user: u, password: "hunter2 }',
        r'authorization { user: u, password: "\hunter2" }',
        "authorization { user: u, password: $hunter2 }",
        "authorization { user: u, password: [hunter2] }",
        "authorization { user: u, password: $ENV }",
        "authorization { timeout:\n password:hunter2 }",
        "authorization { user: u, pasword: hunter2 }",
        "authorization { users: [{nkey: SUAhunter2}] }",
        "authorization { users: [hunter2] }",
        "authorization: hunter2",
        "cluster { port: 1, routes: ['nats://u:hunter2@h:x'] }",
        "cluster { port: 1, routes: ['nats://u:1/hunter2@h:1'] }",
        "cluster { port: 1, routes: ['nats://u:hunter2'] }",
        "cluster { port: 1, routes: 'nats://u:hunter2@h:1' }",
        "cluster { listen: 'nats://u:hunter2@h:1' }",
        "cluster { listen: 'hunter2@h:1' }",
    ],
)
def test_an_error_never_shows_a_secret(refusal, text):
    assert "hunter2" not in refusal(text, env={"ENV": "{hunter2"})


def test_a_damaged_file_gives_settings_or_an_error_with_its_place(read):
    sample = (
        b"P: {publish: [a.>, 'b'], allow_responses: {max: 2, ttl: 1s}}\nlisten: 127.0.0.1:1\n"
        b'authorization { timeout: 0.5, users: [{user: "u\\x41", permissions: $P}] }\n'
        b"cluster { port: 1, routes: ['nats://u:p@[::1]:2'] }\nsubduct { with: sqpoll }\n"
        b"ws { port: 2, no_tls: on, origin: 'http://[::1]:3' }\nremote_syslog: udp://h:1\n"
    )
    pieces = [*(bytes([byte]) for byte in b"{}[]()\"'\\$#/:=,;\n -.9e@%\0\xff"), b"include ", b""]
    generator, accepted = random.Random(1), 0
    for _ in range(2000):
        text = bytearray(sample)
        for _ in range(generator.randint(1, 3)):
            at = generator.randrange(len(text))
            text[at : at + generator.randint(0, 3)] = generator.choice(pieces)
        try:
            accepted += read(bytes(text)) != Settings()
        except SubductError as error:
            assert str(error).startswith("a.conf:") and str(error).isprintable(), text
    assert 0 < accepted < 2000
