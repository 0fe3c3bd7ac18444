import contextlib
import os

from bireme_launcher.cluster.ssh.fleet import Fleet


def test_fewer_than_ten_logins_are_under_way_at_once(tmp_path, monkeypatch):
    (tmp_path / "logins").mkdir()
    (tmp_path / "ssh").write_text(
        f"#!/bin/sh\ncd {tmp_path}; touch logins/$$; sleep 0.2; ls logins | wc -l >>counts\n"
        "rm logins/$$; echo refused >&2; exit 255\n"
    )
    (tmp_path / "ssh").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    hosts = [f"h{number}" for number in range(20)]
    with contextlib.closing(Fleet()) as fleet:
        errors = fleet.open(dict.fromkeys(hosts), or_any=False)
    assert [e.message for e in errors.values()] == [f"cannot reach {h}: refused." for h in hosts]
    assert max(map(int, (tmp_path / "counts").read_text().split())) < 10
