import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from runner.cache.store import MANIFEST, Cache


@pytest.fixture
def builds():
    return []


@pytest.fixture
def get(tmp_path, builds):
    def build(folder):
        builds.append(folder)
        time.sleep(0.05)
        (folder / "file").write_text("content")
        return {"answer": (4, 2)}

    return lambda key: Cache(tmp_path).get("stage", key, build)


def test_an_entry_is_built_once_per_key(get, builds):
    first, second, other = get(["a"]), get(["a"]), get(["b"])
    assert (first.cached, second.cached, other.cached, len(builds)) == (False, True, False, 2)
    assert (second.value, second.hashes) == (first.value, first.hashes)


def test_runs_that_start_together_build_once(get, builds):
    with ThreadPoolExecutor(4) as pool:
        entries = list(pool.map(get, [["a"]] * 4))
    assert (len(builds), sum(entry.cached for entry in entries)) == (1, 3)


def test_a_failure_leaves_nothing(get, tmp_path):
    def fail(folder):
        (folder / "half").write_text("")
        raise ValueError

    with pytest.raises(ValueError):
        Cache(tmp_path).get("stage", ["a"], fail)
    assert not list(tmp_path.rglob("half"))
    assert not get(["a"]).cached


@pytest.mark.parametrize(
    "damage",
    [
        lambda folder: (folder / "file").write_text("CONTENT!"),
        lambda folder: (folder / "file").unlink(),
        lambda folder: (folder / MANIFEST).write_text("{"),
        lambda folder: (folder / MANIFEST).write_text((folder / MANIFEST).read_text().replace("[4, 2]", "[4, 3]")),
    ],
)
def test_a_damaged_entry_is_built_again(get, damage):
    damage(get(["a"]).folder)
    entry = get(["a"])
    assert (entry.repaired, entry.value, (entry.folder / "file").read_text()) == (True, {"answer": (4, 2)}, "content")
