"""From the names in the rows to commits, in one call of git."""

import re
from collections.abc import Iterable

from bireme_bisect.bisection.known.rows import Row
from bireme_bisect.git.repository import Repository
from bireme_jobs.errors import InputError
from bireme_jobs.wording import quote

_HASH = re.compile(r"[0-9a-fA-F]{4,64}")
# A ref's name. With none of git's operators in it, it cannot start a search or a walk.
_NAME = re.compile(r"(?![-./])(?!.*(\.\.|@\{))[^\s\x00-\x1f\x7f\ud800-\udfff~^:?*\[\\]{1,250}")
_SCIENTIFIC = re.compile(r"\d([.,]\d+)?[eE][+-]\d+")
# The ways to make a spreadsheet keep a cell as text, and Markdown's code.
_WRAPPED = re.compile(r"""="(\w+)"|'(\w+)'?|`(\S+)`""")


def is_hash(text: str) -> bool:
    return bool(_HASH.fullmatch(text))


def is_name(text: str) -> bool:
    return bool(_NAME.fullmatch(text))


def resolve(rows: Iterable[Row], repository: Repository) -> dict[str, str | None]:
    """The full hash for each row's revision; None where the repository has no such commit."""
    first: dict[str, Row] = {}
    for row in rows:
        first.setdefault(row.revision, row)
    names = [_checked(row) for row in first.values()]
    length = 64 if repository.config.object_format == "sha256" else 40
    whole = [len(name) == length and is_hash(name) for name in names]
    questions = []
    for name, is_whole in zip(names, whole, strict=True):
        if not is_whole:
            # Only the plain name is ever called ambiguous.
            questions += [name, f"{name}^{{commit}}"]
        else:
            # A partial clone fetches a whole hash that it lacks, but never an abbreviated one.
            questions.append(f"{name[:-1] if repository.config.promisors else name}^{{commit}}")
    git = repository.git.with_settings({"core.disambiguate": "committish"})
    asked = "".join(f"{question}\n" for question in questions).encode()
    printed = git.run("cat-file", "--batch-check=%(objectname)", "--buffer", stdin=asked)
    answers = iter(printed.split("\n"))
    commits: dict[str, str | None] = {}
    for row, name, is_whole in zip(first.values(), names, whole, strict=True):
        if not is_whole and next(answers).endswith(" ambiguous"):
            raise InputError(
                f"{row.where}: {quote(name)} begins the hashes of several objects.",
                "Give more of the hash.",
            )
        answer = next(answers)
        near_miss = is_whole and answer[:-1] == name[:-1].lower() and answer != name.lower()
        commits[row.revision] = answer if is_hash(answer) and not near_miss else None
    return commits


def _checked(row: Row) -> str:
    name = row.revision.strip("\ufeff\u200b")
    if wrapped := _WRAPPED.fullmatch(name):
        name = next(filter(None, wrapped.groups()))
    if _SCIENTIFIC.fullmatch(name):
        raise InputError(
            f"{row.where}: {quote(name)} is a hash that a spreadsheet has turned into a number.",
            "Export the results again, and import their commits as text.",
        )
    if not is_name(name):
        raise InputError(
            f"{row.where}: {quote(name)} is not a hash, a tag or a branch.",
            "Give each commit by its hash, as `git rev-parse` or `git rev-list` prints it.",
        )
    return name
