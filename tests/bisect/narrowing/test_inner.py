"""`--narrow` into submodules and pinned repositories, through the command."""

import shutil

SURE = ("--good", "old", "--bad", "new", "--deterministic", "--narrow")
BOOM = "{ echo 'ValueError: boom' >&2; exit 1; }"


def library(repo, count=6, bug=3, until=99):
    """The commit that brings the bug changes three files."""
    return repo.line(
        count, lambda c: {"a": f"{c}\n", "core": "bug\n" * (bug <= c < until) + "end\n"}
    )


def point(repo, name, path, inner, revision, files=None):
    if not (repo.path / path).exists():
        repo.git("submodule", "add", "-q", str(inner.path), path)
    repo.git("-C", path, "fetch", "-q", "--tags")
    repo.git("-C", path, "checkout", "-q", inner[revision])
    repo.commit(name, {"note": name, **(files or {})})


def paths(culprit):
    return [hunk["path"] for hunk in culprit["hunks"]]


def test_a_culprit_two_submodules_deep_is_found_with_one_command(repo, new_repo, bisect, bireme):
    kernels, engine = library(new_repo("kernels")), new_repo("engine")
    for name, revision in (("e0", "c0"), ("e1", "c1"), ("e2", "c5"), ("e3", "c5")):
        point(engine, name, "kernels", kernels, revision)
    point(repo, "old", "engine", engine, "e0")
    point(repo, "new", "engine", engine, "e3")
    repo.git("submodule", "update", "-q", "--init", "--recursive")
    before = repo.snapshot(), kernels.snapshot()

    result = bisect(*SURE, "--", f"if grep -q bug engine/kernels/core; then {BOOM}; fi")
    (top,) = result["culprits"]
    middle, last = top["inner"], top["inner"]["inner"]
    assert [c["commit"] for c in (top, middle, last)] == [repo["new"], engine["e2"], kernels["c3"]]
    assert [paths(c) for c in (top, middle, last)] == [["engine"], ["kernels"], ["core"]]
    assert last["repo"] == str(repo.path / "engine/kernels") and last.keys() == top.keys()
    assert last["inner"] is None and "+bug" in last["hunks"][0]["patch"]
    assert (repo.snapshot(), kernels.snapshot()) == before
    for shown in (bireme("status", result["id"]), bireme("report", result["id"])):
        assert kernels["c3"][:12] in shown.stdout and "+bug" in shown.stdout


def test_a_submodule_that_went_back_lost_a_fix(repo, new_repo, bisect):
    lib = library(new_repo("lib"), bug=0, until=4)
    point(repo, "old", "lib", lib, "c5")
    point(repo, "new", "lib", lib, "c1")
    inner = bisect(*SURE, "--", f"if grep -q bug lib/core; then {BOOM}; fi")["culprits"][0]["inner"]
    assert inner["commit"] == lib["c4"] and "-bug" in inner["hunks"][0]["patch"]
    assert inner["before"] and inner["after"] is None


def test_a_budget_spent_within_gives_the_commits_that_are_left(repo, new_repo, bisect):
    lib = library(new_repo("lib"), 17, bug=11)
    point(repo, "old", "lib", lib, "c0")
    point(repo, "new", "lib", lib, "c16")
    result = bisect(*SURE, "--max-runs", 6, "--", f"if grep -q bug lib/core; then {BOOM}; fi")
    inner = result["culprits"][0]["inner"]
    assert inner["commit"] is None and inner["narrowing"]["reason"] == "max_runs"
    assert lib["c11"] in inner["candidates"] and len(inner["candidates"]) <= 4


def pinning(repo, lib):
    for name, revision in (("old", "c0"), ("new", lib["c5"])):
        lines = f"a=={name}\nlib @ git+{lib.path.as_uri()}@{revision}\nz=={name}\n"
        repo.commit(name, {"requirements.txt": lines})


def test_a_git_pin_is_followed_to_a_hunk_of_the_pinned_project(repo, new_repo, bisect):
    lib = library(new_repo("lib"))
    pinning(repo, lib)
    install = (
        "pin=$(sed -n 's/^lib @ git+//p' requirements.txt); "
        "git clone -q ${pin%@*} $BIREME_PREFIX/lib"
        " && git -C $BIREME_PREFIX/lib checkout -q ${pin##*@}"
    )
    command = f"if grep -q bug $BIREME_PREFIX/lib/core; then {BOOM}; fi"
    (top,) = bisect(*SURE, "--setup", install, "--", command)["culprits"]
    assert "+lib @" in top["hunks"][0]["patch"] and "+a==" not in top["hunks"][0]["patch"]
    inner = top["inner"]
    assert (inner["repo"], inner["commit"], paths(inner)) == (
        lib.path.as_uri(),
        lib["c3"],
        ["core"],
    )


def test_an_unreachable_pin_leaves_the_hunk_and_the_reason(repo, new_repo, bireme):
    lib = library(new_repo("lib"))
    pinning(repo, lib)
    command = f"if grep -q {lib['c5']} requirements.txt; then {BOOM}; fi"
    shutil.rmtree(lib.path)
    done = bireme("bisect", *SURE, "--json", "--", command, cwd=repo.path, code=0)
    (top,) = done.json["culprits"]
    assert paths(top) == ["requirements.txt"] and top["inner"] is None
    assert top["narrowing"]["reason"] == "unreachable"
    assert f"Cannot fetch {lib.path.as_uri()}" in top["narrowing"]["message"] in done.stderr


def test_a_shallow_submodule_is_searched_once_its_origin_is_back(repo, new_repo, bisect, answer):
    lib = library(new_repo("lib"))
    point(repo, "old", "lib", lib, "c0")
    point(repo, "new", "lib", lib, "c5")
    (repo.path / ".git/modules/lib/shallow").write_text(f"{lib['c5']}\n")
    away = lib.path.rename(lib.path.with_name("away"))
    result = bisect(*SURE, "--", f"if grep -q bug lib/core; then {BOOM}; fi")
    (top,) = result["culprits"]
    assert (paths(top), top["narrowing"]["reason"]) == (["lib"], "unreachable")
    assert "shallow" in top["narrowing"]["message"]
    away.rename(lib.path)
    again = answer("resume", result["id"], "--narrow")
    assert again["culprits"][0]["inner"]["commit"] == lib["c3"]


def test_a_pin_that_only_shares_its_hunk_with_the_cause_gets_no_culprit(repo, new_repo, bisect):
    lib = library(new_repo("lib"))
    for name, revision in (("old", "c0"), ("new", "c5")):
        repo.commit(
            name, {"setup.cfg": f"mode = {name}\nlib @ git+{lib.path.as_uri()}@{revision}\n"}
        )
    result = bisect(*SURE, "--", f"if grep -q 'mode = new' setup.cfg; then {BOOM}; fi")
    inner = result["culprits"][0]["inner"]
    assert (inner["commit"], inner["narrowing"]["reason"]) == (None, "not_reproduced")


def test_a_submodule_moved_to_a_branch_without_a_fix_blames_no_commit_there(repo, new_repo, bisect):
    parents = {"base": [], "fix": ["base"], "side": ["base"], "tip": ["side"]}
    lib = new_repo("lib").graph(parents, lambda name: {"core": "ok" if name == "fix" else "bug"})
    point(repo, "old", "lib", lib, "fix")
    point(repo, "new", "lib", lib, "tip")
    inner = bisect(*SURE, "--", f"if grep -q bug lib/core; then {BOOM}; fi")["culprits"][0]["inner"]
    assert inner["commit"] is None
    assert f"between {lib['base'][:7]} and {lib['fix'][:7]}" in inner["narrowing"]["message"]
