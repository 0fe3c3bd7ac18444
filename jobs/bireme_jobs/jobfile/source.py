"""A job file's bytes as text, and the characters in it that only look right."""

import json
import os
import re
import unicodedata

from bireme_jobs.errors import InputError
from bireme_jobs.limits import MAX_FILE_BYTES
from bireme_jobs.wording import shorten

ODD_SPACE = re.compile("[\u00a0\u2000-\u200b\u202f\u205f\u2060\u3000\ufeff]")
WIDE_COLON_KEY = re.compile(r"""\s*(?:"[^"\n]*"|'[^'\n]*'|[A-Za-z_][A-Za-z0-9_.*-]*)\s*：""")


def read_text(path: str) -> str:
    name = shorten(path, 300)
    try:
        with open(path, "rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
    except FileNotFoundError:
        raise InputError(f"{name}: no such file.", "`bireme init` writes a first job.") from None
    except IsADirectoryError:
        inside = os.path.join(path, "job.yaml")
        hint = f"Did you mean {inside}?" if os.path.isfile(inside) else "Name the job file in it."
        raise InputError(f"{name}: this is a folder.", hint) from None
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", None) or error
        raise InputError(f"{name}: cannot read it: {reason}.") from None
    if len(data) > MAX_FILE_BYTES:
        raise InputError(
            f"{name}: a job file may hold at most {MAX_FILE_BYTES // 2**20} MiB.",
            "Move long scripts and data into files of their own.",
        )
    return decode(data, name)


def decode(data: bytes, name: str) -> str:
    # JSON tells UTF-8, UTF-16 and UTF-32 apart as YAML does: by the mark, or else by the zeros.
    encoding = json.detect_encoding(data)
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        line = error.object[: error.start].decode(encoding, "replace").count("\n") + 1
        raise InputError(
            f"{name}:{line}: this line is not valid {encoding.upper().removesuffix('-SIG')} text.",
            "Save the file with the UTF-8 encoding.",
        ) from None
    # DOS tools end a file with Ctrl-Z.
    return re.sub("\r+\n|\r", "\n", text.lstrip("\ufeff").removesuffix("\x1a"))


def odd_space(where: str, character: str) -> InputError:
    names = {"\u00a0": "non-breaking space", "\u3000": "full-width space"}
    name = names.get(character) or unicodedata.name(character).lower()
    return InputError(
        f"{where}: this line has a {name} (U+{ord(character):04X}).",
        "Type a plain space in its place, or put the value in quotes if it is meant.",
    )


def wide_colon(where: str) -> InputError:
    return InputError(
        f"{where}: this line has a full-width colon (：).", 'Type ":" and a space in its place.'
    )
