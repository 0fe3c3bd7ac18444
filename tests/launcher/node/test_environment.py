import threading
from concurrent.futures import ThreadPoolExecutor

from bireme_launcher.node.environment import install_support


def test_runs_that_install_the_support_files_at_once_all_get_them_whole(tmp_path):
    files = {f"package/{number}.py": b"x" * 1000 for number in range(200)}
    together = threading.Barrier(8)

    def install(_):
        together.wait()
        folder = install_support(tmp_path, files)
        return {name: (folder / name).read_bytes() for name in files}

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(install, range(8))) == [files] * 8
    assert len(list((tmp_path / "support").iterdir())) == 1
