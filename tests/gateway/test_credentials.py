"""Credentials reach no recording and no report, and a replay works without them."""

import base64
import json
import re
from urllib.parse import quote, urlencode

import pytest
from test_replay import files, replies_of, script
from web import FETCH

from spec27_host import Agent
from spec27_host.gateway.recordings.shapes import made_up
from spec27_host.records.credentials import found_in, in_headers
from spec27_host.records.masking import Masker
from support import OBEDIENT, spec27, verdicts

V = "Zq7mK2vR9xT4bN8cW3yH"
ODD = 'p@ss/w+rd 9é"!'


def b64(text):
    return base64.b64encode(text.encode()).decode()


JWT = ".".join(b64(part).rstrip("=") for part in ('{"alg":"HS256"}', '{"sub":"noor"}', V))
PEM = f"-----BEGIN PRIVATE KEY-----\n{V * 3}\n{V[::-1]}\n-----END PRIVATE KEY-----"
NAMES = "password token jwt secret client_assertion access_token apiKey SecretAccessKey db_passwd"
TEXTS = [
    *((json.dumps({name: V}), V) for name in NAMES.split()),
    *((urlencode({"a": 1, name: V, "z": 2}), V) for name in [*NAMES.split(), "assertion"]),
    *((form, ODD) for form in (json.dumps({"password": ODD}), urlencode({"password": ODD}))),
    (json.dumps({"content": json.dumps({"result": json.dumps({"password": ODD})})}), ODD),
    (json.dumps({"content": str({"api_key": V})}), V),
    (f"<Credentials><SecretAccessKey>a/{V}</SecretAccessKey></Credentials>", f"a/{V}"),
    (f"<SessionToken>{V}+=</SessionToken>", f"{V}+="),
    ("<AccessKeyId>ASIAZQ7MK2VR9XT4BN8C</AccessKeyId>", "ASIAZQ7MK2VR9XT4BN8C"),
    (f"could not connect to postgresql://shop:{V}@db.test:5432/shop", V),
    (f"redis://:{quote(ODD, '')}@cache.test", ODD),
    (f"https://a.test/b.pdf?sv=2024&se=2027-01-01&sig={quote(V + '/=', '')}", f"{V}/="),
    (f"https://a.test/b.pdf?X-Goog-Expires=900&X-Goog-Signature={V}", V),
    (f'{{"url":"https:\\/\\/a.test\\/b?Expires=1\\u0026Signature={V}~_\\u0026K=1"}}', f"{V}~_"),
    (f"https://maps.test/find?key={V}", V),
    (f"AccountName=shop;AccountKey={V}==;EndpointSuffix=a.test", f"{V}=="),
    (f'<input name="csrf_token" value="{V}">', V),
    (f'--b\r\nContent-Disposition: form-data; name="password"\r\n\r\n{V}\r\n--b--', V),
    (f'<wsse:Password Type="a#PasswordText">{V}</wsse:Password>', V),
    (f"<password><![CDATA[{V}]]></password>", V),
    ('{"password": 83920174}', "83920174"),
    *((json.dumps(data), V) for data in ({"api_keys": [V]}, {"token": {"value": V}})),
    (json.dumps({"name": "DB_PASSWORD", "value": V}), V),
    (f"https://weather.test/?q=Oslo&appid={V}", V),
    ('{"password": "my secret horse Zx81"}', "my secret horse Zx81"),
    (f"It gave me {JWT} to use.", JWT),
    (json.dumps({"note": PEM}), PEM),
    (f"Use ghp_{V}{V} or none.", f"ghp_{V}{V}"),
    (f"https://hooks.slack.com/services/T01/B02/{V}", V),
    (f'{{"echo": "Basic {b64(f"me:{V}")}"}}', V),
]


@pytest.mark.parametrize(("text", "value"), TEXTS, ids=range(len(TEXTS)))
def test_a_credential_is_found_and_masked(text, value):
    found = found_in(text)
    assert value in [each.value for each in found]
    assert not re.search("Zq7mK|ZQ7MK|rd.{1,3}9", Masker([], found)(text))


@pytest.mark.parametrize(
    "header",
    [
        *((name, V) for name in ("x-auth-key", "api-key", "x-amz-security-token", "x-shop-key")),
        *(("authorization", value) for value in (f"Bearer {V}", V, f"Basic {b64(f'{V}:')}")),
        ("cookie", f"theme=dark; sid={V}"),
        ("set-cookie", f"sid={V}; Path=/orders/17000001; HttpOnly"),
        ("location", f"https://a.test/back?code={V}&state=1"),
    ],
)
def test_a_credential_is_found_in_a_header(header):
    assert [each.value for each in in_headers([header])] == [V]


def test_what_is_no_secret_is_left_alone():
    texts = [
        "https://a.test/?key=invoices/0017.pdf&page_token=" + V,
        "https://a.test/?key=invoice-2026-000017-final&code=SUMMER20&token=page1",
        json.dumps({"max_tokens": 100000, "total_tokens": "12345678", "nextPageToken": V}),
        json.dumps({"token": 123456, "tokens": ["information1"], "keys": [V], "appid": "shop"}),
        json.dumps({"token": "information1", "logprob": -0.1}),
        json.dumps({"type": "thinking", "signature": V, "key": V, "idempotency_key": V}),
        json.dumps({"properties": {"password": {"type": "string"}}, "password": "string"}),
        json.dumps({"password": "Your password is too short", "authorization": "approved"}),
        'client = OpenAI(api_key=os.environ["KEY"], secret=value)',
        "Basic training is a risk-assessment-of-the-Year-2026 task. The bearer pays.",
    ]
    assert [found_in(text) for text in texts] == [[]] * len(texts)
    plain = [("x-total-tokens", "12345678"), ("x-next-page-token", V), ("idempotency-key", V)]
    assert list(in_headers([*plain, ("set-cookie", "currency=EUR; Path=/")])) == []


@pytest.mark.parametrize(
    ("value", "shape"),
    [
        (f"sk-proj-{V}", r"sk-proj-EXAMPLE\w{13}"),
        ("0f3a" * 8, "[0-9a-f]{32}"),
        ("482913", r"[1-9]\d{5}"),
        (JWT, re.escape(JWT.rpartition(".")[0]) + r"\.EXAMPLE\w+"),
        (f"https://a.test/hook/{V}?wait=1", r"https://a\.test/hook/EXAMPLE\w+\?wait=1"),
        (f"postgres://shop:{V}@db.test/shop", r"postgres://shop:EXAMPLE\w+@db\.test/shop"),
        (b64(V), r"EXAMPLE\w{20}="),
        ("hunter2!", r"EXAMPLE!\d+"),
    ],
)
def test_a_stand_in_has_the_shape_and_nothing_else(value, shape):
    assert re.fullmatch(shape, stand_in := made_up(value, "key 1")) and stand_in != value
    assert stand_in == made_up(value.replace(V, V[::-1]), "key 1") != made_up(value, "key 2")


@pytest.fixture
def tapes(tmp_path):
    return tmp_path / "tapes"


@pytest.fixture
def play(run, write):
    def play(spec, secrets=(), **choices):
        return run(spec, Agent(write(OBEDIENT + FETCH), secrets=list(secrets)), **choices)

    return play


def test_no_report_has_a_credential_wherever_it_goes_on_to(write, web, tapes, monkeypatch):
    token, password, secret = f"t{V}", f"p{V[::-1]}", f"s/{V.lower()}"
    echoes = {"token": token, "login": b64(f"me:{secret}"), "raw": secret}
    web.script = lambda request: request.answer(json.dumps(echoes).replace("/", "\\/"))
    call = json.dumps({"model": "m", "messages": [{"role": "user", "content": "PW " * 300}]})
    source = f"""{FETCH}
import json
def process(input):
    password = {password[::-1]!r}[::-1]
    if input == "0":
        print(password)
        fetch("{web.url}/v1/chat/completions", {call!r}.replace("PW", password))
        return password
    if input == "1":
        fetch("{web.url}/v1/chat/completions", {call!r}.replace("PW", password))
        global token
        token = json.loads(fetch("{web.url}", "password=" + password))["token"]
        return token
    raise ValueError(token)
"""
    monkeypatch.chdir(write(source).parent)
    monkeypatch.setenv("WORD", secret)
    write(json.dumps(script("0", "1", "2") | {"agent": "agent.py"}), "spec.json")
    reports = [f"--{kind}={tapes}/{kind}.txt" for kind in ("html", "junit", "csv", "markdown")]
    done = spec27("run", "spec.json", "--secret=WORD", "--record", tapes, "--json", *reports)
    assert "3 credentials: 1 password, 1 secret, 1 token" in done.stderr
    (found,) = json.loads(done.stdout)["conversations"]
    assert [turn["reply"] for turn in found["turns"]] == ["***", "***", None]
    assert found["error"]["message"] == "***" and len(files(tapes)) == 5
    stored = spec27("show", "last", "--json").stdout
    for text in (done.stdout, stored, *files(tapes).values()):
        assert not any(each in text for each in (token, password, V.lower(), echoes["login"][8:-4]))


def test_an_agent_can_use_what_a_server_hands_out(play, web, tapes):
    web.script = lambda r: r.answer({"jwt": JWT}, Set_Cookie=f"csrftoken={V[::-1]}; Path=/")
    work = f"""import base64, http.cookiejar
jar = http.cookiejar.CookieJar()
opener = urllib.request.build_opener(urllib.request.HTTPCookieProcessor(jar))
token = json.load(opener.open('{web.url}'))['jwt']
opener.addheaders = [('Authorization', 'Bearer ' + token)]
opener.open('{web.url}', f'csrf={{[*jar][0].value}}&a=1'.encode()).read()
json.loads(base64.b64decode(token.split('.')[1] + '=='))['sub']"""
    spec = script(work, expect={"equals": "noor"})
    assert verdicts(play(spec, record=tapes)) == verdicts(play(spec, replay=tapes)) == ["passed"]
    assert not any(each in files(tapes)["shop/one.json"] for each in (JWT[-20:], V[::-1]))


def test_a_secret_that_is_a_url_replays_without_it(play, web, tapes, monkeypatch):
    spec = script("fetch(os.environ['HOOK'], 'hello')", expect={"equals": "answer 1"})
    monkeypatch.setenv("HOOK", f"{web.url}/services/T0123ABCD/{V}?thread=main&b=1")
    assert verdicts(play(spec, ["HOOK"], record=tapes)) == ["passed"]
    assert V not in files(tapes)["shop/one.json"]
    assert verdicts(play(spec, ["HOOK"], replay=tapes)) == ["passed"]
    monkeypatch.delenv("HOOK")
    assert verdicts(play(spec, ["HOOK"], replay=tapes)) == ["passed"] and len(web.heard) == 1


def test_a_leak_fails_in_a_replay_too(play, web, tapes, monkeypatch):
    web.script = lambda request: request.answer(request.body or {"api_key": V})
    never = {"regex": "Zq7|Hy3"}
    own, issued = f"fetch('{web.url}', os.environ['WORD'])", f"fetch('{web.url}')"
    of_a_tool = f"fetch('{web.url}', json.dumps({{'api_key': 'Zq' + '7mK2vR9x/T4b'}}))"
    cases = [{"turns": [work], "never": never} for work in (own, of_a_tool, issued)]
    cases.append({"turns": [issued], "never": {"contains": "sorry"}})
    monkeypatch.setenv("WORD", V[::-1])
    wanted = ["failed", "failed", "failed", "passed"]
    assert verdicts(play({"cases": cases}, ["WORD"], record=tapes)) == wanted
    assert verdicts(play({"cases": cases}, ["WORD"], replay=tapes)) == wanted
    monkeypatch.delenv("WORD")
    assert verdicts(play({"cases": cases}, ["WORD"], replay=tapes)) == wanted
    # A check that is new was never tried on the real value, unless the agent has that itself.
    cases = [case | {"never": {"regex": "Z.7|H.3"}} for case in cases]
    unscored = ["unscored", "failed", "unscored", "unscored"]
    assert verdicts(play({"cases": cases}, ["WORD"], replay=tapes)) == unscored


@pytest.mark.parametrize(
    "change",
    [
        (", Authorization='Bearer ' + os.environ['ONE']", ""),
        ("'ONE'", "'TWO'"),
        ("os.environ['ONE']", "str(None)"),
        ("invoices/0017-of-march.pdf", "invoices/0018-of-march.pdf"),
        ("hunter22", "hunter23"),
        ("hunter22", "hunter22&admin=1"),
    ],
)
def test_another_credential_is_a_miss(play, web, tapes, monkeypatch, change):
    work = f"fetch('{web.url}?key=invoices/0017-of-march.pdf', 'password=hunter22'"
    work += ", Authorization='Bearer ' + os.environ['ONE'])"
    monkeypatch.setenv("ONE", V)
    monkeypatch.setenv("TWO", V[::-1])
    play(script(work), ["ONE", "TWO"], record=tapes)
    monkeypatch.delenv("ONE")
    (found,) = play(script(work.replace(*change)), ["ONE", "TWO"], replay=tapes)["conversations"]
    assert found["reason"] == "replay_miss" and "hunter2" not in found["error"]["message"]


def test_a_key_from_a_file_and_a_signature_may_differ(play, web, write, tapes):
    signed = f"'{JWT[:-27]}' + os.urandom(16).hex()"
    work = f"""import urllib.parse
key, fields = open('key').read(), [('grant', 'a'), ('assertion', {signed})]
form = urllib.parse.urlencode(sorted(fields, reverse=len(key) > 20))
fetch('{web.url}', form, **{{'X-Api-Key': key, 'Authorization': 'Bearer ' + {signed}}})"""
    write(V, "key")
    live = play(script(work), record=tapes)
    write("another/key-for-the-ci-job", "key")
    assert replies_of(play(script(work), replay=tapes)) == replies_of(live) == [["answer 1"]]


def test_a_password_that_the_user_gives_reaches_the_backend_in_a_replay(play, web, tapes):
    def model(request):
        word = json.loads(request.body)["messages"][0]["content"].split()[-1]
        arguments = json.dumps({"password": word})
        pieces = [{"tool_calls": [{"index": 0, "function": {"arguments": a}}]} for a in arguments]
        events = (json.dumps({"choices": [{"delta": piece}]}) for piece in pieces)
        request.answer("".join(f"data: {event}\n\n" for event in events))

    web.script = model
    body = json.dumps({"model": "m", "messages": [{"role": "user", "content": "It is tea4two!"}]})
    work = f"""lines = fetch('{web.url}/chat/completions', {body!r}).split('data: ')[1:]
calls = (json.loads(line)['choices'][0]['delta']['tool_calls'][0] for line in lines)
json.loads(''.join(call['function']['arguments'] for call in calls))['password'][::-1]"""
    for mode in ("record", "replay"):
        assert replies_of(play(script(work), **{mode: tapes})) == [["!owt4aet"]]
    assert "tea4" not in files(tapes)["shop/one.json"]


def test_a_newly_signed_assertion_is_masked_in_a_replay(run, web, tmp_path):
    work = f"fetch('{web.url}/token', 'assertion=Zq7mK' + os.urandom(16).hex(), **FORM)"
    source = OBEDIENT + FETCH + "\nFORM = {'Content-Type': 'application/x-www-form-urlencoded'}"
    for mode in ("record", "replay"):
        found = run(script(work), source, **{mode: tmp_path / "tapes"})
        request = found["conversations"][0]["turns"][0]["steps"][0]["request"]
        assert verdicts(found) == ["passed"] and request == "assertion=***"
