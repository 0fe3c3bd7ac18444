"""Freeze files, as tools write them and people edit them."""

import pytest

from bireme_bisect.packages.comparing import markers
from bireme_bisect.packages.freeze import read_freeze
from bireme_jobs.errors import InputError


@pytest.fixture
def read(tmp_path):
    def read(text, encoding="utf-8"):
        (tmp_path / "f").write_bytes(text.encode(encoding))
        return read_freeze(str(tmp_path / "f"), "--good-env", markers("3.11.2"))

    return read


@pytest.mark.parametrize(
    ("text", "line"),
    [
        ("Typing_Extensions == 4.9.0  # via x", "typing-extensions==4.9.0"),
        ("torch[opt]===2.1.0+cpu", "torch==2.1.0+cpu"),
        ("a==1 \\\n    --hash=sha256:12 \\\n    --hash=sha256:34\n    # via b", "a==1"),
        ("a==1 ; python_version < '3.11'\na==2 ; python_version >= '3.11'", "a==2"),
        ("a==1.0\nA==1.0.0\npkg_resources==0.0.0", "a==1.0"),
        ("a @ git+https://me:pw@example.com/a@1b", "a @ git+https://example.com/a@1b"),
        (
            "-e git+ssh://git@example.com/a@1b#egg=my_a&subdirectory=s",
            "my-a @ git+ssh://git@example.com/a@1b#subdirectory=s",
        ),
        ("https://example.com/a_b-1-py3.whl", "a-b @ https://example.com/a_b-1-py3.whl"),
    ],
)
def test_a_line_gives_its_pin(read, text, line):
    assert [pin.line for pin in read(text).pins.values()] == [line]


def test_what_powershell_saves_is_read(read):
    assert read("a==1\r\nb==2\r\n", "utf-16").pins == read("a==1\nb==2").pins


def test_folders_and_indexes_are_relative_to_the_file(read, tmp_path):
    (tmp_path / "wheels").mkdir()
    freeze = read("-f wheels\n--index-url=https://me:pw@example.com/s\n-e .[dev]\nx @ file:///gone")
    assert freeze.index == [f"--find-links={tmp_path}/wheels", "--index-url=https://example.com/s"]
    assert list(freeze.folders.values()) == [str(tmp_path), "/gone"]


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("a==1\nnumpy>=1.2", 'f:2: "numpy>=1.2" does not say which version'),
        ("Package    Version", "is not of the form NAME==VERSION"),
        ("numpy=1.26.4=py311_0", "is not of the form NAME==VERSION"),
        ("-r other.txt", "is no package"),
        ("a==1\na==2", "contradicts an earlier line, a==1"),
        ("git+https://example.com/a@1b", "does not say which package"),
        ("# nothing", "lists no package"),
        pytest.param("".join(f"p{n}==1\n" for n in range(5001)), "more than 5,000", id="many"),
    ],
)
def test_what_is_no_freeze_is_refused_with_its_line(read, text, said):
    with pytest.raises(InputError) as refusal:
        read(text)
    assert said in refusal.value.message
