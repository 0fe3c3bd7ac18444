import pytest

from bireme.views.reports.secrets import Masker
from bireme_jobs.errors import InputError
from bireme_jobs.jobfile.env_file import file_variables
from bireme_jobs.jobfile.loader import from_document, with_overrides
from bireme_jobs.plain import to_plain
from bireme_launcher.client.secrets import read_secrets

AS_TYPED = """\
# a comment

export PLAIN=a b   # and another
SPACED = 3.10
EMPTY=
BLANK=   # fill in
SHARE='\\\\host\\dir'
HASH=a#b
SINGLE='pa$word ${PLAIN} #1'
DOUBLE="say \\"${PLAIN}\\"\\n\\$5"
KEY="-----BEGIN
é-----"
DIR=$OUTER/data
MORE=lib:$MORE
FALLBACK=${UNSET:-7}${UNSET}
OUTER
"""


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.setenv("OUTER", "/out")

    def load(content, role={}, **keys):  # noqa: B006
        (tmp_path / ".env").write_bytes(content.encode() if isinstance(content, str) else content)
        roles = {"a": {"command": "x", **role}, "b": {"command": "x"}}
        return from_document({"env_file": ".env", "roles": roles, **keys}, tmp_path)

    return load


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_file_is_read_as_people_write_and_save_it(load, encoding, newline):
    assert file_variables(load(AS_TYPED.replace("\n", newline).encode(encoding)), "a") == {
        "PLAIN": "a b",
        "SPACED": "3.10",
        "EMPTY": "",
        "BLANK": "",
        "SHARE": r"\\host\dir",
        "HASH": "a#b",
        "SINGLE": "pa$word ${PLAIN} #1",
        "DOUBLE": 'say "a b"\n$5',
        "KEY": "-----BEGIN\né-----",
        "DIR": "/out/data",
        "MORE": "lib:",
        "FALLBACK": "7",
        "OUTER": "/out",
    }


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("TOKEN: hunter2", "expected NAME=VALUE"),
        ('TOKEN="hunter2', "expected NAME=VALUE"),
        ("hunter2", "or the name of a variable that is set"),
        ("TOKEN=a$hunter2", "not set"),
        ("TOKEN=$(cat hunter2)", "needs a shell"),
        ("TOKEN=\u201chunter2\u201d", "curly quotes"),
        ("TOKEN=hunter2\0", "NUL"),
        pytest.param("TOKEN=" + "hunter2" * 20_000, "128 KiB", id="long"),
    ],
)
def test_a_bad_line_is_named_and_not_repeated(load, line, said):
    with pytest.raises(InputError, match=rf"/\.env:4: .*{said}") as caught:
        load(f"A=1\n\n\n{line}\n")
    assert "hunter2" not in f"{caught.value.message} {caught.value.hint}"


def test_a_missing_or_endless_file_is_named(load):
    with pytest.raises(InputError, match=r"cannot read .*/gone\.env: No such file"):
        load("", {"env_file": "gone.env"})
    with pytest.raises(InputError, match="at most 1 MiB"):
        load("#" * 2**21)


def test_values_are_read_once_and_are_no_part_of_the_stored_job(load, tmp_path):
    job = load("HF_TOKEN=undeclared-1")
    (tmp_path / ".env").unlink()
    job = with_overrides(job, ["env.B=2"])
    assert file_variables(job, "b") == {"HF_TOKEN": "undeclared-1"}
    assert "undeclared" not in f"{to_plain(job)} {job}"
    assert Masker(job).text("got undeclared-1") == "got ***"


def test_a_secret_comes_from_the_last_file_that_fills_it_in(load, tmp_path):
    (tmp_path / "a.env").write_text("T=$T-own\nONLY=mine")
    job = load("T=shared\nBLANK=", {"env_file": "a.env"}, secrets=["T", "ONLY", "BLANK"])
    found = read_secrets(job, {"T": "shell", "BLANK": "shell"})
    assert found["a"] == {"T": "shared-own", "ONLY": "mine", "BLANK": "shell"}
    assert found["b"] == {"T": "shared", "BLANK": "shell"}
    with pytest.raises(InputError, match="NONE, which your environment and env_file lack"):
        read_secrets(load("NONE=", secrets=["NONE"]), {})
