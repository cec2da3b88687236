"""No secret of a job's is stored or sent."""

import json
import shutil
import sys
from pathlib import Path

import pytest

from ft_profiling import load
from ft_profiling.journal.records import SaveRecord
from ft_profiling.journal.redacting import redact_record
from ft_profiling.model.events import MESSAGE_LIMIT, shorten
from ft_profiling.model.redaction import redact
from ft_profiling.model.secret_variables import hide, secret_values
from ft_profiling.worker.placement import entry_point
from tests.capture.harness import capture
from tests.cluster import ft_profile
from tests.exporters.collectors import Sink
from tests.launchers.command import jobs

# Put together here, so that no scanner takes this file for a leak.
RANDOM = "Zq7" + "x4Kp9" * 7
HIDDEN = [
    "postgres://ada:{}@db.example:5432/runs",
    "redis://:{}@cache.example",
    "https://ada:a/b@{}@git.example/repo.git",
    "fatal: unable to access 'https://{}@git.example/a/b'",
    "403 for url: https://b.example/o?X-Amz-Expires=60&X-Amz-Signature={}&x=1",
    "GET https://a.example/c?sv=2024&sig={}",
    "<a href='/o?Expires=1&amp;Signature={}'>",
    "headers={{'Authorization': 'Bearer {}'}}",
    "Authorization: Basic {}",
    "bad bearer {}",
    "x-api-key: {}",
    "AWS4-HMAC-SHA256 SignedHeaders=host, Signature={}",
    "host=db user=ada password={} dbname=runs",
    '{{"client_secret": "{}"}}',
    "config: password: {}",
    "aws_secret_access_key = {}",
    "Namespace(lr=0.1, wandb_key='{}')",
    "fields: [('password', '{}')]",
    "Server=db;Uid=ada;Pwd={};Encrypt=yes",
    "dsn has password=a&b;{} in it",
    "Command '['curl', '-u', 'ada:{}']' failed",
    "headers={{'Cookie': 'theme=dark; session={}'}}",
    "`wandb login {}` failed",
    '    login(token="{}")',
    "Command '['hf', 'upload', '--token', '{}']' returned non-zero exit status 1.",
    "train.py --wandb-api-key {} --lr 3e-4",
    "AccountName=a;AccountKey={};EndpointSuffix=x",
    "https://hooks.slack.com/services/{}",
    "-----BEGIN " + "PRIVATE KEY-----\n{}\n-----END PRIVATE KEY-----",
]
SHAPES = ["hf_", "ghp_", "github_pat_", "glpat-", "sk-ant-", "xoxb-", "nvapi-", "ya29."]
HARMLESS = [
    "http://10.0.0.7:29500/a?to=ada@example.com",
    "tcp://[::1]:29500 and git@github.com:org/repo.git",
    "ssh://git@host.example:22/repo",
    "Unexpected token: '<' at position 12345678",
    "pad_token='<|endoftext|>', eos_token_id=50256, max_tokens=4096",
    "KeyError: 'model.layers.10.self_attn.k_proj.weight'",
    "Missing key: model.layers.10.self_attn.k_proj.weight",
    "hf_hub_download(repo, token=args.token)",
    "incompatible signature: forward(self, x)",
    "the bearer token has expired; enter your password: it is required",
    "usage: train.py [--token TOKEN] [--password PASSWORD] [--api-key API_KEY]",
    "password=None, api_key=False",
    "    password = config.read_v2()",
    "/data/sk-SK-common-voice-17-train-0001.tar",
    "docker run -u 1000:1000 image",
    "/runs/task-0123456789abcdef0123456789/sk-learn-baseline-for-comparison",
    "commit 3f786850e387550fdab836ed7e6dc881de23001b",
]


@pytest.mark.parametrize("form", [*HIDDEN, *(f"invalid: {it}{{}}." for it in SHAPES)])
def test_a_secret_is_taken_out_and_the_rest_stays(form):
    redacted = redact(form.format(RANDOM))

    assert RANDOM[:8] not in redacted and RANDOM[-8:] not in redacted
    assert redacted.startswith(form.format("")[:7]) and "[redacted]" in redacted
    assert redact(redacted) == redacted


@pytest.mark.parametrize("text", ["mysql://root:x1@db/a", "password='a b c'", "--password hunter"])
def test_so_is_a_short_password(text):
    assert "[redacted]" in redact(text)


@pytest.mark.parametrize("text", HARMLESS)
def test_other_text_stays_as_it_is(text):
    assert redact(text) == text


def test_a_cut_leaves_no_part_of_a_secret():
    for before in range(MESSAGE_LIMIT // 2 - 70, MESSAGE_LIMIT // 2):
        text = f"{'a' * before} s3://ada:{RANDOM}@host {'b' * 3000}"
        assert RANDOM[:4] not in redact(shorten(text, MESSAGE_LIMIT))


def test_which_variables_are_secrets(monkeypatch):
    secret = "HF_TOKEN WANDB_API_KEY AWS_SECRET_ACCESS_KEY PGPASSWORD MYSQL_PWD db_pass TOKEN_2"
    plain = "PWD OLDPWD HF_TOKEN_PATH MAX_TOKENS TOKENIZERS_PARALLELISM SSH_AUTH_SOCK SECRETS_DIR"
    given = {name: f"of-{name}" for name in f"{secret} {plain}".split()}
    monkeypatch.setattr("os.environ", {**given, "USE_AUTH_TOKEN": "true"})

    assert set(secret_values()) == {given[name] for name in secret.split()}


def test_a_variable_is_known_in_its_repr_too(monkeypatch):
    monkeypatch.setenv("DB_PASSWORD", value := "a\\b'c\"de")

    assert hide(f"{value} {value!r}", secret_values()) == "[redacted] '[redacted]'"


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("-mtiny --token SECRET", "tiny"),
        ("-Bumtiny SECRET", "tiny"),
        ("-um tiny SECRET", "tiny"),
        ("-uc SECRET", None),
        ("-cSECRET SECRET", None),
        ("- SECRET", None),
        ("-Ximporttime -uW ignore::DeprecationWarning a/train.py -m SECRET", "train.py"),
        ("--check-hash-based-pycs always -- train.py SECRET", "train.py"),
    ],
)
def test_the_entry_point_is_never_an_argument_or_code(words, expected):
    assert entry_point(words.split()) == expected


LEAKS = f"""
import os, threading, time, ft_profiling
os.environ["LATE_TOKEN"] = "set-by-the-script-" + "a" * 3
text = (
    f"https://ada:{{'pw' * 4}}@host/x?X-Amz-Signature={{'51' * 32}} "
    f"Bearer {{{RANDOM[::-1]!r}[::-1]}} "
    + " ".join(os.environ[name] for name in ("SITE_API_KEY", "LATE_TOKEN"))
)
ft_profiling.step(1)
threading.current_thread().name = os.environ["LATE_TOKEN"]
with ft_profiling.phase(text[:30] + os.environ["LATE_TOKEN"]):
    exec(compile("while not os.path.exists('go'): time.sleep(0.02)", text[:30], "exec"))
ft_profiling.step(2)
raise ConnectionError(text)
"""
SITE_KEY = "set-for-the-job"
LEAKED = ["pw" * 4, "51" * 32, RANDOM, SITE_KEY, "set-by-the-script-aaa"]


def leaks_in(*texts):
    return [secret for secret in LEAKED if any(secret.encode() in text for text in texts)]


def all_formats(path, cache):
    env = {"XDG_CACHE_HOME": cache, "SITE_API_KEY": SITE_KEY}
    formats = [("report", it) for it in ("text", "json", "csv", "html", "perfetto")]
    formats += [("jobs", "json")]
    said = [ft_profile(it, path, f"--format={kind}", env=env, text=False) for it, kind in formats]
    assert all(b"ConnectionError" in it.stdout for it in said[:4])
    return [it.stdout for it in said] + [
        it.read_bytes() for it in cache.rglob("*-*") if it.is_file()
    ]


def test_a_jobs_secrets_reach_no_file_log_or_collector(cluster):
    (cluster.state / "leaks.py").write_text(LEAKS)
    with Sink() as collector:
        env = {"SITE_API_KEY": SITE_KEY, "FT_PROFILING_HANG_S": 1}
        env |= {
            "OTEL_EXPORTER_OTLP_ENDPOINT": collector.url,
            "OTEL_EXPORTER_OTLP_PROTOCOL": "http/protobuf",
        }
        flags = ["--redirects=3", f"--log-dir={cluster.state / 'logs'}"]
        agent = cluster.start(cluster.state / "leaks.py", workers=1, restarts=0, flags=flags, **env)
        agent.wait_for_output("Stall in https://ada:[redacted]@")
        assert capture(cluster, "stacks")["status"] == "succeeded"
        live = [path.read_bytes() for path in cluster.profile.glob("*.pulse")]
        cluster.root.joinpath("go").touch()
        agent.wait()
        sent = str(collector.spans).encode()

    stored = [path.read_bytes() for path in cluster.profile.rglob("*") if path.is_file()]
    [of_the_worker] = cluster.state.rglob("stderr.log")
    assert leaks_in(of_the_worker.read_bytes()) == LEAKED
    assert b"ConnectionError" in sent
    assert leaks_in(sent, agent.output.encode(), *live, *stored) == []
    assert leaks_in(*all_formats(cluster.profile, cluster.root / "cache")) == []
    # Whoever reads a log cannot know a variable that only the script had.
    assert leaks_in(*all_formats(of_the_worker, cluster.root / "cache")) == LEAKED[-1:]


def test_a_save_names_no_secret_in_any_of_its_paths():
    path = f"/hf_{RANDOM}/1.pt"
    redact_record(save := SaveRecord(1, 1, True, True, path=path, spare=path, gone=[path]))

    assert {save.path, save.spare, *save.gone} == {"/[redacted]/1.pt"}


def test_a_journal_that_was_stored_with_a_secret_is_read_without_it(tmp_path):
    folder = shutil.copytree(Path(__file__).parent / "journals/v1", tmp_path / "old")
    for journal in folder.glob("*.jsonl"):
        journal.write_text(journal.read_text().replace('"message":"', f'"message":"hf_{RANDOM} '))

    report = json.dumps(load(folder).to_dict())

    assert "[redacted]" in report and RANDOM not in report


@pytest.mark.parametrize("way", ["exec", "run"])
@pytest.mark.parametrize(
    "words", [["-mtiny", "--token", "SECRET.py"], ["-uc", "import tiny # SECRET.py"]]
)
def test_no_argument_is_stored_as_the_entry_point(cluster, way, words):
    (cluster.root / "tiny.py").write_text("import ft_profiling; ft_profiling.step(1)")
    if way == "exec":
        jobs.run(cluster, sys.executable, *words)
    else:
        cluster.run("--no-python", sys.executable, *words, workers=1, restarts=0)

    [journal] = cluster.profile.glob("*.jsonl")
    assert "SECRET" not in journal.read_text()
    assert ('"entrypoint":"tiny"' in journal.read_text()) == (words[0] == "-mtiny")
