"""Our stand-ins, against the real things."""

import glob
import os
import sys

import pytest

from bireme_jobs.backports import glob_with_hidden

PATTERNS = "** **/*.xml *.xml a/**/?.xml */[bc].xml a//b.xml link/../x.xml no/** x.xml/* {}/a/*"


@pytest.mark.skipif(sys.version_info < (3, 11), reason="glob has no include_hidden")
@pytest.mark.parametrize("pattern", PATTERNS.split())
def test_glob_finds_the_files_that_pythons_does(tmp_path, pattern):
    for name in ("x.xml", ".y.xml", "a/b.xml", "a/.hidden/c.xml", "a/[d]/e.xml"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "link").symlink_to("a")
    pattern = pattern.format(tmp_path)

    def files(paths):
        return {os.path.normpath(tmp_path / p) for p in paths if (tmp_path / p).is_file()}

    theirs = glob.glob(pattern, root_dir=tmp_path, recursive=True, include_hidden=True)
    assert files(glob_with_hidden(str(tmp_path), pattern)) == files(theirs)
