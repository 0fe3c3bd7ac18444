import re
import shlex

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from bireme.reporting import report
from bireme.views.reports import document as d
from bireme.views.reports.markdown import to_markdown
from bireme.views.reports.of_bisect import named_files
from bireme.views.reports.secrets import Masker
from bireme_jobs.failures.signature import make_failure
from support import made_up
from support.cli import write_job

KINDS = ["run", "bisect", "sweep"]
PARSER = MarkdownIt("commonmark").enable(["table", "strikethrough"])
# What a forge would turn into a notification or a link, wherever it stands outside code.
LIVE = re.compile(r"@\w|://|www\.|#\d")


def inline(markdown):
    return [child for token in PARSER.parse(markdown) for child in token.children or ()]


def test_a_bisect_names_the_culprit_with_all_that_a_bug_report_needs(real):
    text = real.markdown["bisect"]
    site = "https://github.com/example/project"
    assert f"[{real.culprit}]({site}/commit/{real.culprit})" in text
    assert f"({site}/pull/12)" in text
    assert "- `zoo.py` **in the stack**\n- `aardvark.py`\n" in text
    assert re.search(r"Hardware:\*\* 1 node with \d+ CPU", text)
    assert re.search(r"Bireme \d\S+, Ray \d", text)
    assert "It needs `HUB` in the environment" in text


@pytest.mark.parametrize("kind", KINDS)
def test_foreign_text_stays_text(real, kind):
    text = real.markdown[kind]
    tokens, spans = PARSER.parse(text), inline(text)
    raw = {token.content.strip() for token in tokens if token.type == "html_block"}
    assert all(re.fullmatch(r"<details><summary>[\w ,-]+</summary>|</details>", r) for r in raw)
    assert not {span.type for span in spans} & {"html_inline", "image", "em_open"}
    links = [span.attrs["href"] for span in spans if span.type == "link_open"]
    assert all(link.startswith("https://github.com/example/project/") for link in links)
    words = [span.content for span in spans if span.type == "text"]
    assert [word for word in words if LIVE.search(word)] == ["#12"] * (kind == "bisect")
    assert any(f"````\n{real.markup}\n" in t.content for t in tokens if t.type == "fence")
    assert "\x1b" not in text


@pytest.mark.parametrize("kind", KINDS)
def test_no_secret_appears(real, kind):
    for text in (real.markdown[kind], real.pages[kind].read_text()):
        assert "loss nan *** *** ***" in text
        assert not [secret for secret in real.secrets if secret in text]


def test_the_command_of_one_run_of_a_bisect_reproduces_it(real):
    history = real.bireme("status", real.ids["bisect"], "--json").json["history"]
    run = next(run for run in history if run["at"] == real.culprit)
    tokens = PARSER.parse(real.bireme("report", run["id"], "--markdown").stdout)
    (command,) = (token.content for token in tokens if token.info == "sh")
    again = real.bireme(*shlex.split(command)[1:], "--json", code=1).json
    assert again["commit"] == real.culprit
    assert again["failure"]["message"].startswith("ValueError")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--html", "a.html", "--markdown"], "do not go together"),
        (["--html", "nowhere/a.html"], "No such file or directory"),
        (["--html", "."], "Is a directory"),
        (["--html", "job.yaml"], "is no HTML page"),
    ],
)
def test_a_bad_destination_is_refused(real, words, message):
    assert message in real.bireme("report", real.ids["run"], *words, code=2).stderr


pieces = st.sampled_from([*"`\\|*_~[]()<>!&#-+=:/.1a @$\n\t", "```", "www.", "://", "&amp;", "<b>"])


@settings(max_examples=400, deadline=None, derandomize=True)
@example("_www.")
@given(st.lists(pieces, min_size=1, max_size=12).map("".join).filter(str.strip))
def test_any_text_reads_back_as_it_was_in_every_place(text):
    blocks = [
        d.Paragraph(text),
        d.Items([text, d.Code(text)]),
        d.Table(["head", "next"], [d.Row([text, d.Code(text)])]),
        d.Listing(text),
    ]
    document = d.Document("s", d.Badge("b"), text, "", [], [d.Section("t", blocks)], "end")
    tokens = PARSER.parse(to_markdown(document))
    lines = [token.children for token in tokens if token.type == "inline"]
    assert {span.type for line in lines for span in line} <= {"text", "code_inline"}
    assert not any(LIVE.search(s.content) for line in lines for s in line if s.type == "text")
    read = [" ".join("".join(span.content for span in line).split()) for line in lines]
    flat = " ".join(text.split())
    assert read == [flat, "s · b", "t", flat, flat, flat, "head", "next", flat, flat, "end"]
    assert [token.content for token in tokens if token.type == "fence"] == [text + "\n"]


def test_a_report_fits_in_a_comment_and_keeps_its_command(home):
    over = {f"env.K{key}": tuple(f"{n}" + "&" * 59 for n in range(6)) for key in range(3)}
    text = report(made_up.sweep(over, lambda cell: cell < 36)).markdown
    assert len(text) < 65_536
    assert "too long for a comment" in text
    assert "```sh\nbireme sweep\n```" in text


def test_files_are_matched_to_the_stack_by_name_and_folder():
    failure = make_failure(
        "exception", "E", location="ops.py:3", stack=["f (ops.py:3)", "<module> (__init__.py:1)"]
    )
    paths = ["a/__init__.py", "b/__init__.py", "cops.py", "lib/ops.py", "k/concat.cu"]
    log = 'File "/src/b/__init__.py", line 1\nFile "/src/lib/ops.py", line 3\nat /x/k/concat.cu:9'
    assert named_files(paths, failure, log) == ["lib/ops.py", "b/__init__.py", "k/concat.cu"]
    assert named_files(paths, failure, "") == ["lib/ops.py", "a/__init__.py", "b/__init__.py"]


@pytest.mark.parametrize(
    ("text", "masked"),
    [
        ("pip install -i https://me:pw@host/simple", "pip install -i https://***@host/simple"),
        ("--set env.DB_PASSWORD=abcd --api-key wxyz", "--set env.DB_PASSWORD=*** --api-key ***"),
        ("{'hub_token': 'abcdef'}", "{'hub_token': '***'}"),
        ("Authorization: Bearer " + "a1" * 10, "Authorization: Bearer ***"),
        ("using ghp_" + "a1" * 18, "using ***"),
        ("TOKEN=$TOKEN eos_token=50256 max_tokens=512 ssh://git@host/x hf_hub_download", None),
        ("SyntaxError: unexpected token: 'else'", None),
    ],
)
def test_what_looks_like_a_secret_is_masked(text, masked):
    assert Masker(None).text(text) == (masked or text)


@pytest.mark.parametrize(
    ("command", "words", "title", "told"),
    [
        ("true", ["--deterministic"], "could not be reproduced", "1 passed"),
        (
            "[ $N != 5 ] || exit 125; [ $N -lt 5 ]",
            ["--deterministic"],
            "cannot be tested",
            "| `5` | 1 untestable | 50% |",
        ),
        ("[ $N -lt 5 ]", ["--max-runs", 3], "No single answer yet", "`bireme resume "),
    ],
)
def test_a_bisect_without_an_answer_claims_none(bireme, tmp_path, command, words, title, told):
    found = bireme(
        "bisect", "--over", "env.N=1..9", *words, "--json", "--", command, code=1, cwd=tmp_path
    )
    written = bireme("report", found.json["id"], "--html", tmp_path / "a.html", "--json", code=0)
    assert title in written.json["title"]
    assert told in written.json["markdown"]
    assert "## First" not in written.json["markdown"]


def test_a_failed_setup_shows_its_log_and_no_figures_of_replicas(bireme, tmp_path):
    job = {"setup": "echo compiling; exit 2", "roles": {"trainer": {"command": "true"}}}
    identity = bireme.run(write_job(tmp_path, job), code=1)["id"]
    text = bireme("report", identity, code=0).stdout
    assert text.startswith("# job failed in its setup")
    assert "```text\ncompiling\n```" in text
    assert "| trainer.0 | never started |" in text
    assert "peak memory" not in text


def test_an_earlier_page_is_replaced_whatever_its_name(home, tmp_path):
    report(made_up.run(1), html=tmp_path / "page")
    report(made_up.bisect(9, 3), html=tmp_path / "page")
    assert "Culprit" in (tmp_path / "page").read_text()
