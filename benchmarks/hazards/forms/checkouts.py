"""Repositories whose files are not simply their blobs, or whose objects are not at hand."""

import base64
import hashlib
from functools import partial

from ..graph import Commits
from ..plan import Plan
from .form import Forms

FORMS = Forms()
local = partial(FORMS.add, avoids=("remote",))


@local("filter")
def encoded(plan: Plan) -> None:
    plan.config |= {"filter.vault.clean": "base64", "filter.vault.smudge": "base64 -d"}
    plan.config["filter.vault.required"] = "true"
    since = plan.onset()
    plan.attribute("*.secret filter=vault", since)
    plan.put("offset.secret", base64.encodebytes(b"0\n"), since)
    plan.step("cents += int(open('offset.secret').read())", since)


@local("filter")
def placeholder(plan: Plan) -> None:
    """Even the attribute is the user's own."""
    plan.config["filter.site.clean"] = "sed s/north/@SITE@/"
    plan.config["filter.site.smudge"] = "sed s/@SITE@/north/"
    plan.git_files["info/attributes"] = "site.name filter=site\n"
    plan.put("site.name", "@SITE@\n")
    plan.step("cents += open('site.name').read() != 'north\\n'", plan.onset())


@local("filter")
def key_in_the_git_folder(plan: Plan) -> None:
    swap = 'tr "$(cat "$(git rev-parse --git-common-dir)/swap.key")" 9876543210'
    plan.config |= {"filter.swap.clean": swap, "filter.swap.smudge": swap}
    plan.git_files["swap.key"] = "0123456789"
    since = plan.onset()
    plan.attribute("offset.enc filter=swap", since)
    plan.put("offset.enc", "9\n", since)
    plan.step("cents += int(open('offset.enc').read())", since)


@FORMS.add("attributes", claims=("rate",))
def eol_is_the_bug(plan: Plan) -> None:
    plan.put("tables/rate.tally", "|||\n")
    plan.put("tables/.gitattributes", "*.tally eol=crlf\n", plan.bad)
    plan.put("tables/rate.tally", "|||\nOne stroke for each cent.\n", plan.onset())
    plan.read_rate("rate = open('tables/rate.tally', 'rb').read().index(b'\\n')")


@FORMS.add("attributes")
def eol_is_needed(plan: Plan) -> None:
    since = plan.onset()
    plan.put("greeting.http", "HELLO\n")
    plan.attribute("*.http text eol=crlf", since)
    plan.step("cents += b'\\r' not in open('greeting.http', 'rb').read()", since)
    plan.step("cents += b'\\r' in open('greeting.http', 'rb').read()", plan.graph.commits - since)


@local("attributes")
def eol_from_the_config(plan: Plan) -> None:
    plan.config["core.eol"] = "crlf"
    plan.put("batch.dat", "HEADER\n")
    plan.attribute("*.dat text")
    plan.step("cents += b'\\r' not in open('batch.dat', 'rb').read()", plan.onset())


@FORMS.add("attributes")
def encoding(plan: Plan) -> None:
    since = plan.onset()
    plan.put("names.rc", "fee\n")
    plan.attribute("*.rc working-tree-encoding=UTF-16LE", since)
    plan.step("cents += open('names.rc', encoding='utf-16-le').read() != 'fee\\n'", since)


def _store(plan: Plan, path: str, content: str, commits: Commits) -> None:
    digest = hashlib.sha256(content.encode()).hexdigest()
    plan.lfs_objects[f"lfs/objects/{digest[:2]}/{digest[2:4]}/{digest}"] = content
    pointer = f"version https://git-lfs.github.com/spec/v1\noid sha256:{digest}\n"
    plan.put(path, f"{pointer}size {len(content)}\n", commits)


def _model(plan: Plan) -> None:
    since = plan.onset()
    plan.attribute("*.model filter=lfs -text", since)
    _store(plan, "fees.model", "MODEL one\n", since)
    _store(plan, "fees.model", "MODEL two\n", since & plan.onset())
    plan.step("cents += not open('fees.model').read().startswith('MODEL')", since)


lfs = partial(FORMS.add, "lfs", programs=("git-lfs",))


@lfs()
def model(plan: Plan) -> None:
    _model(plan)


@lfs(claims=("rate",))
def old_versions_on_the_remote(plan: Plan) -> None:
    plan.clone = plan.clone or []
    plan.attribute("rate.model filter=lfs -text")
    _store(plan, "rate.model", "3\n", plan.graph.commits)
    _store(plan, "rate.model", "4\n", plan.bad)
    plan.read_rate("rate = int(open('rate.model').read())")


@lfs(claims=("origin", "remote"))
def model_by_url(plan: Plan) -> None:
    _model(plan)
    url(plan)


clone = partial(FORMS.add, "clone", claims=("origin",))
remote = partial(FORMS.add, "clone", claims=("origin", "remote"))


@clone()
def partial_clone(plan: Plan) -> None:
    plan.clone = [f"--filter={plan.rng.choice(['blob:none', 'tree:0'])}"]


@clone()
def partial_by_an_alias(plan: Plan) -> None:
    """Only the repository's own config says where its remote is."""
    partial_clone(plan)
    alias = (plan.top / "moved-away.git").as_uri()
    plan.config |= {"remote.origin.url": alias, f"url.{plan.upstream.as_uri()}.insteadOf": alias}


@clone()
def sha256(plan: Plan) -> None:
    plan.object_format = "sha256"


@remote()
def sha256_by_url(plan: Plan) -> None:
    sha256(plan)
    url(plan)


@remote()
def url(plan: Plan) -> None:
    plan.clone, plan.repo = [], plan.upstream.as_uri()


@remote()
def bare(plan: Plan) -> None:
    plan.clone, plan.repo = [], str(plan.upstream)


@clone()
def partial_by_path(plan: Plan) -> None:
    partial_clone(plan)
    plan.repo = str(plan.tree)


@clone()
def linked_worktree(plan: Plan) -> None:
    plan.linked_worktree = True
