import json
import os
import subprocess
import sys
from dataclasses import replace

import pytest
import yaml

from bireme_jobs import limits
from bireme_jobs.errors import InputError
from bireme_jobs.jobfile.document import to_document
from bireme_jobs.jobfile.loader import from_document, load, with_overrides
from bireme_jobs.plain import from_plain, to_plain
from bireme_jobs.spec import BisectDefaults, Expectation, JobSpec, Resources, Role, Setup

WHOLE = r"""
name: 点击率
framework: torch
workdir: src
setup:
  command: make
  env: {V: 2.6.2}
  inputs: [requirements.txt]
  timeout: 1h
  resources: {cpus: 4}
  incremental: false
  share: true
env: {BATCH: 64, NOTE: "rocket 🚀"}
secrets: [HF_TOKEN]
timeout: 2h
stall_timeout: 10m
stop_grace: 0
max_restarts: 2
roles:
  pserver:
    replicas: 2
    command: [python, ctr.py, --rate, 0.10]
    resources: {cpus: 500m, memory: 15Gi}
    spread: yes
    ready: {log: listening}
    ready_timeout: 90s
  trainer:
    command: |
      cd data
      python ctr.py
    depends_on: pserver
    ready: port
    resources: {gpus: 2, gpu_type: A100}
    placement:
      "embedding*": -1
      "type:EmbeddingBag": cpu
      tower_b: 1
metrics:
  val/loss: 'loss: (\S+)'
expect:
  val/loss: "< 0.3"
  duration: <= 10m
  peak_memory: < 2Gi
  logged_by_the_script: ">=1e-3"
bisect: {repo: ../Paddle, good: 0123456, bad: 1e10345, pin: t.sh, confidence: 99%}
"""
SERVED = "    placement: {a: pserver}\n  pserver: {command: x"
ROLE = "roles:\n  trainer:\n    command: train\n"


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "src").mkdir()

    def read(text, *overrides):
        (tmp_path / "job.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
        return load("job.yaml", overrides)

    return read


@pytest.fixture
def refusal(read):
    def refusal(text, *overrides):
        with pytest.raises(InputError) as caught:
            read(text, *overrides)
        return str(caught.value)

    return refusal


def test_every_key(read, tmp_path):
    assert read(WHOLE) == JobSpec(
        name="点击率",
        framework="torch",
        workdir=str(tmp_path / "src"),
        setup=Setup(
            "make", {"V": "2.6.2"}, ("requirements.txt",), 3600, Resources(cpus=4), False, True
        ),
        env={"BATCH": "64", "NOTE": "rocket 🚀"},
        secrets=("HF_TOKEN",),
        timeout=7200,
        stall_timeout=600,
        stop_grace=0,
        max_restarts=2,
        roles={
            "pserver": Role(
                ("python", "ctr.py", "--rate", "0.10"),
                replicas=2,
                resources=Resources(cpus=0.5, memory=15 * 2**30),
                spread=True,
                service=True,
                ready_log="listening",
                ready_timeout=90,
            ),
            "trainer": Role(
                "cd data\npython ctr.py\n",
                depends_on=("pserver",),
                resources=Resources(gpus=2, gpu_type="A100"),
                placement={"embedding*": "cpu", "type:EmbeddingBag": "cpu", "tower_b": "gpu:1"},
            ),
        },
        metrics={"val/loss": r"loss: (\S+)"},
        expect={
            "val/loss": Expectation("<", 0.3),
            "duration": Expectation("<=", 600),
            "peak_memory": Expectation("<", 2**31),
            "logged_by_the_script": Expectation(">=", 0.001),
        },
        bisect=BisectDefaults(
            repo=str(tmp_path.parent / "Paddle"),
            good=("0123456",),
            bad="1e10345",
            pin=(str(tmp_path / "t.sh"),),
            confidence=0.99,
        ),
        file=str(tmp_path / "job.yaml"),
    )


def test_the_least_job(read, tmp_path):
    assert read(ROLE + "env:\ntimeout: ~\n") == JobSpec(
        "job", {"trainer": Role("train")}, str(tmp_path), file=str(tmp_path / "job.yaml")
    )


@pytest.mark.parametrize(
    "text", ["3.10", "no", "0123456", "1e3", "0x1F", "1_000", "12:30", "2026-01-02", "null", ""]
)
def test_values_stay_as_typed(read, text):
    assert read(f"{ROLE}env:\n  V: {text}\n").env == {"V": text}
    assert read(ROLE, f"env.V={text}").env == {"V": text}


@pytest.mark.parametrize("repo", ["https://example.org/a.git", "git@example.org:a/b.git"])
def test_a_url_is_not_a_path(read, repo):
    assert read(ROLE, f"bisect.repo={repo}").bisect.repo == repo


@pytest.mark.parametrize(
    "encoding",
    ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be"],
)
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_encodings_and_line_ends(read, encoding, newline):
    assert read(WHOLE.replace("\n", newline).encode(encoding)) == read(WHOLE)
    assert read(f"{WHOLE}\x1a".replace("\n", newline).encode(encoding)) == read(WHOLE)


@pytest.mark.parametrize(
    ("data", "name"),
    [
        (f"{ROLE}# Größe".encode("latin-1"), "UTF-8"),
        (ROLE.encode("utf-8-sig") + b"\xe9 ", "UTF-8"),
        (f"{ROLE}\ud800 ".encode("utf-16", "surrogatepass"), "UTF-16"),
        (f"{ROLE}#".encode("utf-16-be")[:-1], "UTF-16-BE"),
    ],
)
def test_bytes_that_are_not_text_are_refused_with_their_line(refusal, data, name):
    assert refusal(data).startswith(f"job.yaml:4: this line is not valid {name} text.")


@pytest.mark.parametrize(
    "style", [{}, {"indent": "\t"}, {"separators": (",", ":"), "ensure_ascii": False}]
)
def test_json(read, style):
    assert read(json.dumps(yaml.load(WHOLE, yaml.BaseLoader), **style)) == read(WHOLE)


def test_anchors_merges_and_extensions(read):
    job = read(
        """---
x-base: &base {command: train, replicas: 2, env: &env {A: 1}}
x-more: &more {replicas: 3, spread: true}
x-rules: &rules {"*": cpu}
roles:
  x-unused: {anything: 1}
  a: {<<: [*base, *more], x-note: mine}
  b:
    replicas: 4
    <<: *base
    env: {<<: *env, B: 2}
    placement: {<<: *rules, head: cpu}
---
""",
        "roles.a.env.A=9",
    )
    assert job.roles == {
        "a": Role("train", 2, {"A": "9"}, spread=True),
        "b": Role("train", 4, {"A": "1", "B": "2"}, placement={"head": "cpu", "*": "cpu"}),
    }
    assert list(job.roles["b"].placement) == ["head", "*"]


def test_an_alias_means_the_latest_anchor_of_its_name(read):
    assert read(f"{ROLE}env: {{A: &v 1, B: *v, C: &v 2, D: *v}}").env == dict(
        zip("ABCD", "1122", strict=True)
    )


def test_a_long_chain_of_aliases_is_not_followed_again(read):
    chain = "".join(f"x-{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(400))
    assert read(f"x-0: &a0 a\n{chain}{ROLE}") == read(ROLE)


@pytest.mark.parametrize(
    ("text", "line", "says"),
    [
        ("    replcas: 2", 4, 'roles.trainer: unknown key "replcas". Did you mean "replicas"?'),
        ("    command: again", 4, 'repeated key "command", first at job.yaml:3'),
        ("envs: {}", 4, 'Did you mean "env"?'),
        ("environment: {}", 4, 'Did you mean "env"?'),
        ("workingDir: .", 4, 'Did you mean "workdir"?'),
        ("max-restarts: 1", 4, 'Did you mean "max_restarts"?'),
        ("    run: x", 4, 'Did you mean "command"?'),
        ("    num_replicas: 2", 4, 'Did you mean "replicas"?'),
        ("    gpus: 2", 4, 'Did you mean "resources.gpus"?'),
        ("num_nodes: 2", 4, 'Did you mean "roles.NAME.replicas"?'),
        ("    timeout: 1h", 4, "write it at the top level"),
        ("    BATCH: 1", 4, "Check its indentation"),
        ("\treplicas: 2", 4, "has a tab"),
        ("    replicas:\t2", 4, "has a tab"),
        ("    replicas：2\nname: a", 4, "full-width colon"),
        ("    replicas： 2", 4, "full-width colon"),
        ("setup:\n  command：make", 5, "full-width colon"),
        ("env: {A：1}", 4, "full-width colon"),
        ("\xa0\xa0\xa0\xa0replicas: 2", 4, "non-breaking space"),
        ("    replicas:\xa02\nname: a", 4, "non-breaking space"),
        ("setup: make\xa0all", 4, "non-breaking space"),
        ("setup: |\n  cd a\n  make\xa0all", 6, "non-breaking space"),
        ("\u3000\u3000replicas: 2", 4, "full-width space"),
        ("env: {A: “1”}", 4, "curly quotes"),
        ("    replicas:2\nname: a", 4, "colon"),
        ("    resources: {gpus:2}", 4, "space after the colon"),
        ("    resources: {memory: 15}", 4, "ambiguous"),
        ("timeout: 1:30", 4, "ambiguous"),
        ("timeout: 0", 4, "longer than 0"),
        ("name: 'open\nenv: {}", 4, "Close the quote"),
        ('metrics: {a: "(\\S+)"}', 4, "single ones"),
        ('metrics: {a: "\\b(.+)"}', 4, "backspace"),
        ("expect:\n  a: > 0.3", 5, "single quotes"),
        ("expect:\n  a: != 0", 5, "single quotes"),
        ("expect:\n  a: 0.3", 5, "not a comparison"),
        ("setup: ! grep x y", 4, "as a tag"),
        ("setup: !!python/name:os.getcwd ''", 4, "as a tag"),
        ("    placement:\n      *emb: cpu", 5, "put it in quotes"),
        ("```", 4, "code fence"),
        ("// why\nname: a", 4, "Begin it with #"),
        ("name: {{ name }}", 4, "templates"),
        ("x-a: &k timeout\n*k : 0", 5, "longer than 0"),
        ("setup: {{ make }} all", 4, "templates"),
        ("env:\n  <<: [{A: 1}, b]", 5, '<< merges mappings, and this is the text "b"'),
        ("---\nname: other", 5, "second document"),
        ("name: a\x07", 4, "U+0007"),
        ('name: "\\UFFFFFFFF"', 4, "escape"),
        ('env: {A: "\\0"}', 4, "NUL"),
        ('env: {A: "\\ud800"}', 4, "Unicode"),
        ("env: [A=1]", 4, "Write it like {BATCH: 64}"),
        ("env: {A: [1]}", 4, "expected text, not a list"),
        ("env: {A B: 1}", 4, "cannot be a variable's name"),
        ("  ../up: {command: x}", 4, "cannot be a role's name"),
        ("  -rf: {command: x}", 4, "cannot be a role's name"),
        ("  Trainer: {command: x}", 4, "share BIREME_ENDPOINTS_TRAINER"),
        ("  other:", 4, '"command" is missing'),
        ("  other: {command: []}", 4, "command is empty"),
        ("name: ../x", 4, "cannot be a job's name"),
        ("bisect: {good: --output=x}", 4, "option"),
        ("bisect: {repo: --upload-pack=x}", 4, "option"),
        ("bisect: {good: a, fixed: b}", 4, "cannot go with good"),
        ("    replicas: 0", 4, "at least 1"),
        ("    replicas: 1.5", 4, "whole number"),
        ("    replicas: $N", 4, "--set"),
        ("    spread: maybe", 4, "true or false"),
        ("    ready: log", 4, "port or {log: REGEX}"),
        ("    ready: {log: (}", 4, "not a regular expression"),
        ("    service: true", 1, "every role is a service"),
        ("    depends_on: [trainr]", 4, 'Did you mean "trainer"?'),
        ("    depends_on: b\n  b: {command: x, depends_on: trainer}", 4, "trainer -> b -> trainer"),
        ("    resources: {gpus: 1.5}", 4, "Ask for 1 or 2"),
        ("    resources: {gpus: 'A100:4'}", 4, "gpus: 4 and gpu_type: A100"),
        ("    resources: {cpus: nan}", 4, "expected a number"),
        ("    resources: {gpu_type: A100}", 4, "asks for no GPU"),
        ("    resources: {gpus: 2}\n    placement:\n      a: 2", 6, "there is no gpu:2"),
        ("    placement: {a: gpu}", 4, "has no GPU"),
        ("    placement: {a: tpu}", 4, "not a device"),
        ("    placement: {a: pserver}\nframework: torch", 4, "no role named pserver"),
        ("    staleness: 1\nframework: torch", 4, "no role named pserver"),
        ("    staleness: 1001", 4, "1,000"),
        ("    placement: {a: PServer}\n  pserver: {command: x}", 4, "framework: torch"),
        (f"{SERVED}, service: false}}\nframework: torch", 4, "Remove `service: false`"),
        (f"{SERVED}, framework: none}}\nframework: torch", 4, "Remove `framework: none`"),
        ("  pserver: {command: x, placement: {a: pserver}}\nframework: torch", 4, "trainers' role"),
        ("metrics: {loss: 'loss \\S+'}", 4, "has no group"),
        ("metrics: {duration: (.)}", 4, "built in"),
        ("    env: {T: 1}\nsecrets: [T]", 4, "also under secrets"),
        ("workdir: nowhere", 4, "does not exist"),
        ("framework: pytorch", 4, 'Did you mean "torch"?'),
        ("framework: mindspore", 1, "needs a role named scheduler"),
        ("  wroker: {command: x}\nframework: tensorflow", 4, 'Did you mean "worker"?'),
        ("  chief: {command: x, replicas: 2}\nframework: tensorflow", 4, "only one chief"),
        ("  pservers: {command: x}\nframework: paddle", 4, "service: true"),
        ("    depends_on: ps\n  ps: {command: x}\nframework: paddle", 4, "wait for ever"),
        ("env: {PADDLE_PORTS_NUM: x}\nframework: paddle-v2", 4, "number of ports"),
    ],
)
def test_a_fault_is_named_with_its_line(refusal, text, line, says):
    message = refusal(f"{ROLE}{text}\n")
    assert message.startswith(f"job.yaml:{line}: ")
    assert says in message


def test_odd_characters_are_fine_where_they_are_meant(read):
    job = read(f"# 说明：\xa0\t\n{ROLE}setup: echo loss：1\nenv: {{A: 'a\xa0b\tc'}}\n")
    assert (job.setup.command, job.env) == ("echo loss：1", {"A": "a\xa0b\tc"})


@pytest.mark.parametrize("text", ["[TOKEN=hunter2]", "{TOKEN: hunter2}"])
def test_a_secret_written_by_mistake_is_not_repeated(refusal, text):
    assert "hunter2" not in refusal(f"{ROLE}secrets: {text}")
    assert "hunter2" not in refusal(ROLE, f"secrets={text}")


def test_files_that_are_not_jobs(refusal):
    assert "is empty" in refusal("# nothing\n")
    assert "expected a mapping, not a list" in refusal("- a\n")
    assert refusal(f"{ROLE}# 说明".encode("gbk")).startswith("job.yaml:4: this line is not valid")
    with pytest.raises(InputError, match="no such file"):
        load("absent.yaml")
    with pytest.raises(InputError, match=r"Did you mean \./job\.yaml"):
        load(".")


def test_a_piped_job_works_in_the_current_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    reader, writer = os.pipe()
    os.write(writer, ROLE.encode())
    os.close(writer)
    job = load(f"/dev/fd/{reader}")
    os.close(reader)
    assert (job.name, job.workdir, job.file) == ("job", str(tmp_path), None)


def test_limits(read, refusal):
    assert "at most 1 MiB" in refusal(ROLE + "#" * limits.MAX_FILE_BYTES)
    assert "levels deep" in refusal("x-a: " + "[" * 100_000)
    doubling = "".join(f"x-{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60))
    assert "aliases expanded" in refusal(f"x-0: &a0 a\n{doubling}{ROLE}")
    assert "aliases expanded" in refusal(f"x-0: &a {'a' * 10**5}\nx-1: [{'*a,' * 200}]\n{ROLE}")
    assert "no anchor" in refusal("x-a: &a [*a]\n")
    assert "128 KiB" in refusal(ROLE, "env.A=" + "a" * 2**17)
    most = f"roles.trainer.replicas={limits.MAX_REPLICAS}"
    assert read(ROLE, most).roles["trainer"].replicas == limits.MAX_REPLICAS
    assert "replicas in a job" in refusal(ROLE, most, "roles.b.command=x")


@pytest.mark.parametrize(
    ("override", "get", "value"),
    [
        ("env.A=[1, 2]=x # y", lambda j: j.env["A"], "[1, 2]=x # y"),
        ("env={B: 3.10}", lambda j: j.env, {"B": "3.10"}),
        ("setup.env.V=3", lambda j: j.setup, Setup("make", {"V": "3"})),
        ("setup=", lambda j: j.setup, None),
        ("setup=[make, a b]", lambda j: j.setup.command, ("make", "a b")),
        ("setup=[ -f a ] || make", lambda j: j.setup.command, "[ -f a ] || make"),
        ("setup={ a; b; } > c", lambda j: j.setup.command, "{ a; b; } > c"),
        ("setup.inputs=[a, '*.cc']", lambda j: j.setup.inputs, ("a", "*.cc")),
        ("secrets=A,B", lambda j: j.secrets, ("A", "B")),
        ("roles.trainer.placement.*=", lambda j: j.roles["trainer"].placement, {}),
        ("timeout=null", lambda j: j.timeout, None),
        ("expect.val.loss=<=0.5", lambda j: j.expect, {"val.loss": Expectation("<=", 0.5)}),
        ("roles.trainer.resources.gpus=0.5", lambda j: j.roles["trainer"].resources.gpus, 0.5),
        ("roles.trainer.ready.log=up", lambda j: j.roles["trainer"].ready_log, "up"),
        ("roles.ps.command=serve", lambda j: j.roles["ps"], Role("serve", service=True)),
        (
            "roles.trainer.placement.tables.a*=-1",
            lambda j: list(j.roles["trainer"].placement),
            ["tables.a*", "*"],
        ),
    ],
)
def test_set(read, override, get, value):
    text = ROLE + "    ready: port\n    placement: {'*': cpu}\nsetup: make\ntimeout: 1h\n"
    job = read(text, override)
    assert get(job) == value
    assert job.overrides == (override,)
    assert with_overrides(read(text), [override]) == job


@pytest.mark.parametrize(
    ("override", "says"),
    [
        ("timeout", "expected KEY=VALUE"),
        ("expect.duratin=", 'Did you mean "duration"?'),
        ("timout=1", 'Did you mean "timeout"?'),
        ("replicas=2", "roles.NAME.replicas"),
        ("roles.trainr.replicas=2", 'Did you mean "trainer"?'),
        ("roles.trainer.replicas=two", "expected a number"),
        ("roles.trainer.replicas.x=1", "no keys inside"),
        ("roles.trainer.resources.gpus=1", "there is no gpu:1"),
        ("roles.trainer.depends_on=[a", "not valid YAML"),
        ("env.A.B=1", "cannot be a variable's name"),
        ("env.HF_TOKEN=1", "also under secrets"),
        ("workdir=nowhere", "does not exist"),
    ],
)
def test_a_fault_in_set_names_the_set(read, refusal, override, says):
    message = refusal(WHOLE, override)
    assert message.startswith(f"--set {override}: ")
    assert says in message
    with pytest.raises(InputError) as caught:
        with_overrides(read(WHOLE), [override])
    assert str(caught.value) == message


def test_a_stored_job_takes_overrides_with_its_files_gone(read, tmp_path):
    job = read(WHOLE, "env.A=1")
    stored = json.dumps(to_plain(job))
    (tmp_path / "job.yaml").unlink()
    (tmp_path / "src").rmdir()
    assert with_overrides(from_plain(JobSpec, json.loads(stored)), ["max_restarts=7"]) == replace(
        job, max_restarts=7, overrides=("env.A=1", "max_restarts=7")
    )


def test_documents(read, tmp_path):
    job = read(WHOLE)
    assert from_document(to_document(job), tmp_path / "elsewhere") == replace(job, file=None)
    document = {"roles": {"a": {"command": ("x", 1), "spread": True}}, "workdir": tmp_path / "src"}
    assert from_document(document, tmp_path).roles == {"a": Role(("x", "1"), spread=True)}
    with pytest.raises(InputError, match=r"env\.A: a job cannot hold a set"):
        from_document(document | {"env": {"A": {1}}}, tmp_path)
    document["x-self"] = document
    with pytest.raises(InputError, match="levels deep"):
        from_document(document, tmp_path)


def test_what_runs_on_nodes_needs_only_the_standard_library():
    import bireme_jobs

    code = (
        "import pathlib; from bireme_jobs.jobfile import loader;"
        "from bireme_jobs.scheduling import packing, planning;"
        "job = loader.from_document({'roles': {'a': {'command': 'x'}}}, pathlib.Path());"
        "print(loader.with_overrides(job, ['roles.a.replicas=3']).roles['a'].replicas)"
    )
    env = {"PYTHONPATH": os.path.dirname(bireme_jobs.__path__[0])}
    assert subprocess.check_output([sys.executable, "-S", "-c", code], env=env) == b"3\n"
