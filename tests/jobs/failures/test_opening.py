import gzip
import io
import json
import os
import subprocess
import sys

import pytest

import bireme_jobs
from bireme_jobs.errors import InputError
from bireme_jobs.failures.diagnose import diagnose
from bireme_jobs.failures.excerpt import BLOCK
from support.logs import read_log

STEPS = "step 100 loss 0.25\n" * BLOCK
CHINESE = ["数据为空", "错误", "找不到文件 train.txt", "形状不匹配: 期望 3, 得到 4"]
LATIN = [
    "Bildgröße 0x224 ist nicht erlaubt",
    "Größe",
    "uma ação pede 8 partições",
    "fichier non trouvé",
    "répertoire déjà créé à côté",
    "20 µs",
]


def crash(message):
    return (
        "Traceback (most recent call last):\n"
        f'  File "train.py", line 3, in <module>\nValueError: {message}\n'
    )


def message_in(log):
    return read_log(io.BytesIO(log)).message.removeprefix("ValueError: ")


SURROUNDINGS = {
    "alone": lambda log: log,
    "a megabyte in": lambda log: STEPS.encode() + log,
    "in colour": lambda log: log.replace(b"ValueError", b"\x1b[31mValueError\x1b[0m"),
    "after a bar in utf-8": lambda log: " 12%|██▏  | 60/500\r".encode() * 20 + log,
    "between cut characters": lambda log: b"\xb8\xad\n" + log + b"\xe4\xb8",
    "after NULs": lambda log: bytes(4097) + log,
}


@pytest.mark.parametrize("surroundings", SURROUNDINGS)
@pytest.mark.parametrize(
    ("encoding", "messages"),
    [
        ("gbk", CHINESE),
        ("gb18030", ["无法识别𠮷字"]),
        ("latin-1", LATIN),
        ("utf-8", CHINESE + LATIN),
    ],
    ids=["gbk", "gb18030", "latin-1", "utf-8"],
)
def test_a_message_is_read_as_it_was_written(encoding, messages, surroundings):
    for message in messages:
        assert message_in(SURROUNDINGS[surroundings](crash(message).encode(encoding))) == message


@pytest.mark.parametrize(
    "damage",
    [b"caf\xe9 noir\n", "正在训练模型\n".encode("gbk") * 50 + b"\xd5 \n"],
    ids=["stray", "cut"],
)
def test_a_damaged_line_spoils_no_other_but_in_gbk_which_must_then_be_named(tmp_path, damage):
    for encoding, messages in (("utf-8", CHINESE + LATIN), ("latin-1", LATIN)):
        assert [message_in(damage + crash(m).encode(encoding)) for m in messages] == messages
    (tmp_path / "a.log").write_bytes(damage + crash("数据为空").encode("gbk"))
    assert diagnose([tmp_path]).failure.location == "train.py:3"
    assert diagnose([tmp_path], encoding="gbk").failure.message == "ValueError: 数据为空"


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-be"])
def test_a_wide_log_is_searched_far_from_its_end(encoding):
    log = f"{STEPS}F0101 00:00:00.000001 1 a.cc:7] Check failed: 数据为空\n" + "idle\n" * 2 * BLOCK
    failure = read_log(io.BytesIO(log.replace("\n", "\r\n").encode(encoding)), signal="SIGABRT")
    assert (failure.location, failure.message) == ("a.cc:7", "Check failed: 数据为空")


class Trickle(io.RawIOBase):
    """A pipe whose writer sends one byte at a time."""

    def __init__(self, data):
        self.data = io.BytesIO(data)

    def readable(self):
        return True

    def readinto(self, buffer):
        return self.data.readinto(memoryview(buffer)[:1])


def test_a_long_archive_is_read_from_a_slow_pipe_up_to_where_it_is_cut():
    data = gzip.compress((STEPS + crash("数据为空")).encode("utf-16"))[:-8]
    assert read_log(io.BufferedReader(Trickle(data))).message == "ValueError: 数据为空"


def test_a_stray_byte_spoils_no_utf_8_on_its_line():
    for message in CHINESE + LATIN:
        log = crash(f"{message} in the folder caf@").encode().replace(b"@", b"\xe9")
        assert message_in(log).startswith(message)


def test_a_stray_latin_1_byte_is_never_chinese():
    for byte in range(0xA1, 0x100):
        for message in (f"no file a{chr(byte)}b.txt", f"{chr(byte)}tat", f"bad name {chr(byte)}"):
            assert max(message_in(crash(message).encode("latin-1")).replace("\ufffd", "")) < "Ā"


@pytest.mark.parametrize(
    ("words", "signal"),
    [
        ("段错误               (核心已转储) python train.py", "SIGSEGV"),
        ("已杀死               python train.py", "SIGKILL"),
        ("已放弃               (吐核)python train.py", "SIGABRT"),
    ],
)
def test_a_shell_names_the_signal_in_gbk(words, signal):
    log = f"run.sh: line 3:  4410 {words}\n"
    assert read_log(io.BytesIO(log.encode("gbk"))).signal == signal


@pytest.mark.parametrize(
    ("encoding", "message"), [("big5", "參數錯誤"), ("cp1251", "Ошибка"), ("GBK", "目录")]
)
def test_a_named_encoding_is_believed(tmp_path, encoding, message):
    (tmp_path / "a.log").write_text(crash(message), encoding)
    assert diagnose([tmp_path], encoding=encoding).failure.message == f"ValueError: {message}"
    command = ["diagnose", "-", "--json", "--encoding", encoding]
    printed = subprocess.check_output(
        [sys.executable, "-c", "import bireme.main; bireme.main.main()", *command],
        input=crash(message).encode(encoding),
    )
    assert json.loads(printed)["failure"]["message"] == f"ValueError: {message}"


@pytest.mark.parametrize(
    ("encoding", "says"),
    [
        ("klingon", 'Unknown encoding "klingon"'),
        ("base64", 'Unknown encoding "base64"'),
        ("utf-16", "a.log: cannot be read as utf-16"),
    ],
)
def test_an_encoding_that_cannot_serve_is_refused(tmp_path, encoding, says):
    (tmp_path / "a.log").write_text(crash("x"))
    with pytest.raises(InputError, match=says):
        diagnose([tmp_path], encoding=encoding)


def test_a_node_reads_utf_8_with_the_standard_library_alone(tmp_path):
    (tmp_path / "log").write_bytes(crash("数据 caf@").encode().replace(b"@", b"\xe9"))
    code = (
        "from bireme_jobs.failures.blame import Ending, blame;"
        "print(ascii(blame([Ending('trainer', 0, 'log', 1)]).failure.message))"
    )
    env = {"PYTHONPATH": os.path.dirname(bireme_jobs.__path__[0])}
    printed = subprocess.check_output([sys.executable, "-S", "-c", code], env=env, cwd=tmp_path)
    assert printed.decode().strip() == ascii("ValueError: 数据 caf\ufffd")
