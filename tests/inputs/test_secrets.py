import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpulab.inputs.secrets import Redactor


@pytest.fixture(autouse=True)
def home(monkeypatch):
    monkeypatch.setenv("HOME", "/home/ada")


@pytest.mark.parametrize(
    "text",
    [
        "API_KEY=@@ ./train",
        "env SECRET_KEY=@@ OMP_NUM_THREADS=4 ./train",
        "PGPASSWORD='@@' psql",
        'AWS_SECRET_ACCESS_KEY="@@" aws s3 ls',
        "DB_PASS=@@; run",
        "docker run --env=HF_TOKEN=@@ image",
        "sh -c 'MY_TOKEN=@@ ./train'",
        "train --token @@ --steps 5",
        "train --api-key=@@",
        "train --wandb.apiKey @@",
        "curl -H 'Authorization: Bearer @@' localhost",
        'curl -H "X-Api-Key: @@" localhost',
        "curl -s -u ada:@@ localhost",
        "mysql -u ada -p@@ db",
        "postgresql://ada:@@@db.example:5432/x",
        "redis://:@@@cache",
        "https://example.com/x?size=4&access_token=@@&n=2",
        "{'password': '@@', 'n': 1}",
        '{"client_secret": "@@"}',
        "Server=x;Password=@@;",
        "postgres://ada@srv:@@@db/x",
        "pip install git+https://ada:@@@example.com/x.git@main",
        "DB_PASSWORD_PROD=@@ run",
        "SECRET_KEY_BASE=@@ run",
        "GITHUB_TOKEN_RO=@@ run",
        'password  = "@@"',
        "https://example.com/x?X-Amz-Signature=@@&n=2",
    ],
)
@pytest.mark.parametrize("secret", ["hunter2", "12345678", "x9Yq-7_abc.DEF+1"])
def test_a_secret_is_masked_and_nothing_else(text, secret):
    text, masked = text.replace("@@", secret, 1), text.replace("@@", "***", 1)
    assert Redactor().text(text) == masked
    assert Redactor().text(masked) == masked
    assert Redactor(texts=[text]).text(f"Refused {secret}.") == "Refused ***."


@pytest.mark.parametrize(
    "text",
    [
        "CUDA_VISIBLE_DEVICES=0 OMP_NUM_THREADS=4 ./train --max-tokens 512 --tokenizer gpt2",
        "sort --key=2,3 -k 1 --sort-key name",
        "MAX_TOKENS=4096 NUM_KEYS=1000000 TOKENIZERS_PARALLELISM=false run --eos-token '</s>'",
        "TOKEN=$HF_TOKEN run --token-file token.txt --password-stdin",
        "Time per token: 12 ms, pass=forward, key=float16, ms_per_token=3.5",
        "----> 3 keys = np.random.default_rng(0).random(10_000)",
        "SyntaxError: invalid token: expected a name",
        "KEY=int32 PASS=forward NUM_KEYS=1_000 ./sort --key float32x4 --sig f32_f32_i64 --cache-key resnet50_b32",
        "ms/token: 12345.6, PASS: test_gemm_fp16, token_mixer=attention, API_KEY_FILE=key.txt, secret_len=32",
        "ssh://git@example.com:ada/x.git@main and http://[::1]:80/a@b",
        "https://example.com:8080/a@b and git@example.com:ada/x.git",
        "/home/adam/x and /mnt/home/ada/x and PWD=/tmp",
    ],
)
def test_ordinary_text_stays(text):
    assert Redactor(texts=[text]).text(text) == text


@pytest.mark.parametrize(
    ("text", "secret"),
    [
        ("postgres://ada:{}@h", "zzF/1b"),
        ("postgres://ada:{}@h", "z@zF/1b"),
        ('curl -H "X-Api-Key: {}"', "zzDabcdefghij"),
        ('curl -H "X-Auth-Token: {}"', "abcdef"),
        ("PASSWORD='{}' run", "$ecret1"),
        ("curl -u 'ada:{}' localhost", "$ecret1"),
        ("curl -H 'Cookie: a=1; session={}'", "abcd1234efgh"),
        ("DB_PASS={} run", "123456"),
        ("API_KEY={} run", "-abcd1234"),
        ("redis-cli -a {} ping", "hunter22"),
        ("docker login -u ada -p {}", "hunter22"),
        ("https://hooks.slack.com/services/{}", "T000/B000/XXXXabcd1234"),
        ("KEY={} run", "9f86d081884c7d659a2feaa0c55ad015"),
    ],
)
def test_a_secret_of_an_awkward_form_is_masked(text, secret):
    assert secret not in Redactor().text(text.format(secret))
    assert Redactor(texts=[text.format(secret)]).text(f"Refused {secret}.") == "Refused ***."


@pytest.mark.parametrize("name", ["api_key_prod", "hf_token_read", "token_str"])
def test_a_name_may_go_on_after_its_telling_word(name):
    parameters = {name: "abcd1234efgh"}
    assert Redactor(parameters).value([parameters, "abcd1234efgh"]) == [{name: "***"}, "***"]


def test_innocent_code_and_parameters_stay():
    code = 'cfg={"key":"resnet50_b32","image_token":"image"}\nmodel="resnet50_b32"\nfrom PIL import Image as image'
    parameters = {"batch_token": 16384, "key": "float32x4"}
    hide = Redactor(parameters, code=[code])
    assert (hide.text(code, is_code=True), hide.value(parameters)) == (code, parameters)


def test_a_word_is_not_masked_inside_another_nor_on_a_doubtful_name():
    hide = Redactor({"password": "postgres", "token": "hello"})
    assert hide.text("postgres postgresql postgres_db hello") == "*** postgresql postgres_db hello"


def test_parameters_go_by_their_names_at_any_depth():
    plain = {"max_tokens": 5, "tokenizer": "gpt2", "sort_key": "name", "use_auth_token": True, "token": "", "keys": 9}
    secret = {"hf_token": "abc", "db": {"password": 123456}, "credentials": {"a": "opensesame"}, "apiKeys": ["k-one"]}
    hide = Redactor(plain | secret)
    masked = {"hf_token": "***", "db": {"password": "***"}, "credentials": {"a": "***"}, "apiKeys": ["***"]}
    assert hide.value(plain | secret) == plain | masked
    assert hide.text("opensesame, 123456 and 0.123456") == "***, *** and 0.123456"


def test_a_secret_of_the_environment_or_of_a_known_form_is_masked_without_its_name(monkeypatch):
    monkeypatch.setenv("SERVICE_TOKEN", "correct horse")
    assert Redactor().text(f"correct horse, correct%20horse, hf_{'aB3' * 9}") == "***, ***, ***"


def test_a_table_of_tokens_keeps_its_words():
    rows = [{"token": "the"}, {"token": "a1b2c3d4e5"}]
    assert Redactor().value(rows, is_data=True) == [{"token": "the"}, {"token": "***"}]


def test_code_keeps_its_variables():
    code = "login(token=token, password=os.environ['P'])\nsorted(x, key=len)\napi_key: str = '{}'\n!TOKEN={} run"
    assert Redactor().text(code.format("abc", "def"), is_code=True) == code.format("***", "***")


def test_the_home_folder_becomes_a_tilde():
    text = "'/home/ada/x.csv', /home/ada. -I/home/ada/include file:///home/ada"
    assert Redactor().text(text) == "'~/x.csv', ~. -I~/include file://~"


@settings(derandomize=True, deadline=None, max_examples=100)
@given(st.text(st.characters(codec="ascii", min_codepoint=32), min_size=4, max_size=20), st.text(max_size=20))
def test_a_password_is_masked_however_it_is_printed(tail, around):
    secret = "zqxj" + tail
    hide = Redactor({"password": secret})
    assert "zqxj" not in hide.text(f"{around} {secret} {secret!r} {[secret]} {around}")


@pytest.mark.parametrize("unit", ["a", "key", "token='", "://a:", "curl ", "-"])
def test_long_output_takes_little_time(unit):
    started = time.process_time()
    Redactor().text(unit * (300_000 // len(unit)), is_code=True)
    assert time.process_time() - started < 10


@pytest.mark.parametrize(
    ("text", "masked"),
    [
        ("Server=db;Uid=ada;Pwd=hunter;", "Server=db;Uid=ada;Pwd=***;"),
        ("postgres://ada:123/x@db/y", "postgres://ada:***@db/y"),
        ("PASSWORD=ab'cd ef' ./train", "PASSWORD=*** ./train"),
        ("['PASSWORD=abcd','train']", "['PASSWORD=***','train']"),
    ],
)
def test_a_password_is_masked_to_its_end(text, masked):
    assert Redactor().text(text) == masked


def test_a_login_pair_loses_its_password():
    assert Redactor().value({"auth": ["ada", "hunter22"]}) == {"auth": ["ada", "***"]}
