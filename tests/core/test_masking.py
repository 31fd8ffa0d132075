import json
import random
from string import ascii_letters, ascii_lowercase, ascii_uppercase, digits

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from monitor.core.errors import Misuse
from monitor.core.masking import Redactor, printable

mask = Redactor().text


SECRETS = [
    ("login password=hunter2 user=ann", "login password=*** user=ann"),
    ("Password: hunter2", "Password: ***"),
    ("DB_PASS=a;b,c&d next", "DB_PASS=*** next"),
    ("SECRET_KEY_BASE = abc", "SECRET_KEY_BASE = ***"),
    ('apiKey="two words" ok', 'apiKey="***" ok'),
    ("{'token': 'a b', 'n': 1}", "{'token': '***', 'n': 1}"),
    (r'{"password":"a \" b","n":1}', '{"password":"***","n":1}'),
    (r'{"log":"{\"secret\":\"a b\",\"n\":1}"}', r'{"log":"{\"secret\":\"***\",\"n\":1}"}'),
    (r"{\x22password\x22:\x22a \xC3\xA9\x5C\x22b\x22} 200", r"{\x22password\x22:\x22***\x22} 200"),
    ('{"msg":"got token=abc","n":1}', '{"msg":"got token=***","n":1}'),
    ('"password": "cut in the mid', '"password": "***'),
    (':password => "abc"', ':password => "***"'),
    ("user[password]=abc", "user[password]=***"),
    ("<password>abc</password>", "<password>***"),
    ("\x1b[36mtoken\x1b[0m=abc ok", "\x1b[36mtoken\x1b[0m=*** ok"),
    ("mysql -u root -P3306 -pabc db", "mysql -u root -P3306 -p*** db"),
    ("sshpass -p abc ssh db", "sshpass -p *** ssh db"),
    (json.dumps({"MESSAGE": list(b"\x1b[0mtoken=abc"), "_PID": "1"}), '{"MESSAGE": [***], "_PID": "1"}'),
    ("mysqldump --password abc db", "mysqldump --password *** db"),
    ("curl -s -u ann:abc http://h/", "curl -s -u *** http://h/"),
    ("ALTER USER ann PASSWORD 'it''s';", "ALTER USER ann PASSWORD '***';"),
    ("Authorization: Basic YTpi\nnext line", "Authorization: ***\nnext line"),
    ('Authorization: Digest user="a", response="b"', "Authorization: ***"),
    ('{"Authorization":["Basic YTpi"],"n":1}', '{"Authorization":["***"],"n":1}'),
    ("Set-Cookie: sid=1; other=2", "Set-Cookie: ***"),
    ("sent Bearer abcdefgh123 upstream", "sent Bearer *** upstream"),
    ("got eyJ" + "a" * 12 + ".bb.cc back", "got *** back"),
    ("key AKIA" + "X" * 16 + " used", "key *** used"),
    ("push with ghp_" + "x" * 36, "push with ***"),
    ("-----BEGIN RSA PRIVATE KEY-----\nabc\ndef", "-----BEGIN RSA PRIVATE KEY-----***"),
    ("amqp://ann:9x/Yz+a@b/c@mq/v", "amqp://ann:***@mq/v"),
    ("redis://:/abc@db", "redis://:***@db"),
    ("postgres://ann:p@ss@db:5432/x", "postgres://ann:***@db:5432/x"),
    ('"GET /a?q=cats&page=2 HTTP/1.1" 200', '"GET /a?q=***&page=*** HTTP/1.1" 200'),
    ('"GET /reset?0f3a9c HTTP/1.1" "http://h/?a=b"', '"GET /reset?*** HTTP/1.1" "http://h/?a=***"'),
    ('"GET /a?token=abc&page=2 HTTP/1.1"', '"GET /a?token=*** HTTP/1.1"'),
    ("AccountName=a;AccountKey=abc==", "AccountName=a;AccountKey=***"),
    ("RAILS_MASTER_KEY=abc set", "RAILS_MASTER_KEY=*** set"),
    ("Invalid API key: abc", "Invalid API key: ***"),
    ('{"passwordConfirmation":"abc"}', '{"passwordConfirmation":"***"}'),
    ("[('Authorization', 'Basic X'), ('Host', 'h')]", "[('Authorization', '***'), ('Host', 'h')]"),
    ('{"name":"DB_PASSWORD","value":"abc"}', '{"name":"DB_PASSWORD","value":"***"}'),
    ("['mysqldump', '--password', 'abc', 'shop']", "['mysqldump', '--password', '***', 'shop']"),
    ("redis-cli -h db -a abc ping", "redis-cli -h db -a *** ping"),
    ('["redis-cli","-a","abc","ping"]', '["redis-cli","-a","***","ping"]'),
    ("docker login -u ann -p abc hub", "docker login -u ann -p *** hub"),
    ("dial app:a/b@tcp(db:3306)/shop", "dial app:***@tcp(db:3306)/shop"),
    ("dsn=app:abc@db:5432/shop", "dsn=app:***@db:5432/shop"),
    ("jdbc:oracle:thin:ann/abc@db", "jdbc:oracle:thin:ann/***@db"),
    ("clone https://" + "0f3a" * 10 + "@git.example/a.git", "clone https://***@git.example/a.git"),
    ('{"value":"abc","name":"DB_PASSWORD"}', '{"value":"***","name":"DB_PASSWORD"}'),
    ("args=[--token, abc]", "args=[--token, ***"),
    ('argv: ["app" "--token" "abc"]', 'argv: ["app" "--token" "***"]'),
    ("smtp://ann@example.org:abc@mail:587", "smtp://ann@example.org:***@mail:587"),
    ("post to https://abc@errors.example/42", "post to https://***@errors.example/42"),
    ("invalid token 'abcdefgh', unexpected token '<'", "invalid token '***', unexpected token '<'"),
    ("tried password hunter2 twice", "tried password *** twice"),
    ("GET /reset/" + "0f3a" * 8 + " 200", "GET /reset/*** 200"),
    ("POST /services/T00/B00/q7Rk2ZxV9mWb4JtY8nLp3XcD failed", "POST /services/T00/B00/*** failed"),
    ("signed with q7Rk2Zx/V9mWb+4JtY8nL/p3XcD0aQ== today", "signed with *** today"),
    ("card 4111111111111111, or 3782 822463 10005.", "card ***, or ***."),
    ("paid by 5555-5555-5555-4444 today", "paid by *** today"),
]


@pytest.mark.parametrize(("line", "masked"), SECRETS)
def test_secret_is_masked_and_the_rest_is_kept(line, masked):
    assert mask(line) == masked
    assert mask(masked) == masked


@pytest.mark.parametrize(
    "line",
    [
        "Failed password for root from 10.0.0.1 port 22 ssh2",
        "Failed password for <*> from <*>",
        "pam_unix(sshd:auth): authentication failure; user=ann",
        "TokenManager: started",
        "author=ann bypass=true",
        "GET http://host:8080/users/ann@example.org",
        "is it up? yes",
        '{"type":"password","user":"ann"} duplicate key=42 mailto:ann@example.org',
        "request 550e8400-e29b-41d4-a716-446655440000 trace 4bf92f3577b34da6a3ce929d0e0e4736",
        'request_id=q7Rk2ZxV9mWb4JtY8nLp3XcD "requestId":"Zx9Qk2Vb7Jw4Xm8Kp3Yt" req_q7Rk2ZxV9mWb4JtY8nLp',
        "job 01ARZ3NDEKTSV4RRFFQ69G5FAV failed",
        "GET /blobs/sha256/9f86d081884c7d659a2feaa0c55ad015a3bf4f1b2b0b822cd15d6c15b0f00a08/app.3f9aB2cD.js",
        "pull shop:v2@sha256:9f86d081884c7d659a2feaa0c55ad015",
        "pod checkout-api-7d9f8b6c5d-x2k4p on ip-10-0-12-7.eu-west-1.compute.internal",
        "dial q7rk2zxv9mwb4jty8nlp3xcd.gateway.example.org",
        "at AbstractAutowireCapableBeanFactory.doCreateBean(XMLHttpRequestV2JsonHandler.java:517)",
        "TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305_SHA256 /usr/lib/x86_64-linux-gnu/libQt5XcbQpa.so",
        "order 4111111111111112 at 1700000000000 in blk_-4111111111111111 took 0.4111111111111111",
    ],
)
def test_harmless_line_is_left_alone(line):
    assert mask(line) == line


@pytest.mark.parametrize(
    "alphabet",
    [ascii_letters + digits, ascii_letters + digits + "-_", ascii_lowercase + digits, ascii_uppercase + "234567"],
)
def test_nearly_every_random_token_is_masked(alphabet):
    chance = random.Random(0)
    secrets = ["".join(chance.choices(alphabet, k=32)) for _ in range(1000)]
    masked = Redactor().column(pl.Series([f"refused {secret} again" for secret in secrets]))
    assert sum(secret in line for secret, line in zip(secrets, masked, strict=True)) <= 10


def test_users_patterns_are_masked_beside_the_usual():
    redactor = Redactor([r"\d{4}-\d{4}", r"(\w+)@example\.org"])
    lines = pl.Series(["card 1234-5678 token=x", None, "to ann@example.org"])
    assert redactor.column(lines).to_list() == ["card *** token=***", None, "to ***"]


@pytest.mark.parametrize(("pattern", "cause"), [("(a", "unclosed"), ("(?<=a)b", "look-around"), ("a*", "empty text")])
def test_bad_pattern_is_refused_with_its_cause(pattern, cause):
    with pytest.raises(Misuse, match=cause):
        Redactor([pattern])


def test_megabyte_of_near_misses_is_masked():
    assert mask("curl /token_?" * 80_000 + " pwd=x").endswith(" pwd=***")


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.text(), st.integers(0, 2))
def test_no_part_of_any_password_survives_in_json(password, wrappers):
    line, expected = json.dumps({"password": f"Z{password}Z", "n": 1}), json.dumps({"password": "***", "n": 1})
    for _ in range(wrappers):
        line, expected = json.dumps({"log": line}), json.dumps({"log": expected})
    assert mask(line) == (expected if wrappers < 2 else expected[: expected.index("***") + 3])


@settings(derandomize=True, max_examples=100, deadline=None)
@given(st.lists(st.sampled_from([line for line, _ in SECRETS]), min_size=2, max_size=5))
def test_masking_twice_changes_nothing(lines):
    once = mask(" ".join(lines))
    assert mask(once) == once


def test_escape_sequences_and_line_breaks_do_not_reach_a_terminal():
    assert printable("\x1b[31mred\x1b[0m\r\nnext\x1b]0;title\x07 é\u202e\udc80") == "red next�]0;title� é��"
