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
        "env KEY=@@ OMP_NUM_THREADS=4 ./train",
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
        "https://example.com:8080/a@b and git@example.com:ada/x.git",
        "/home/adam/x and /mnt/home/ada/x and PWD=/tmp",
    ],
)
def test_ordinary_text_stays(text):
    assert Redactor(texts=[text]).text(text) == text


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
