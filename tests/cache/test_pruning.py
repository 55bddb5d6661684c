import json
import os
from pathlib import Path

from runner.cache.leases import Lease
from runner.cache.pruning import entries, prune
from runner.cache.store import Cache


def fill(cache, key):
    return cache.get("stage", key, lambda folder: (folder / "file").write_bytes(bytes(1_000_000))).folder


def test_the_entries_used_longest_ago_go_first(tmp_path):
    folders = [fill(Cache(tmp_path), key) for key in "abc"]
    for age, folder in enumerate(folders):
        os.utime(folder, (age, age))
    fill(Cache(tmp_path), "a")
    assert [entry.folder for entry in prune(tmp_path, 0.0021)] == [folders[1]]


def test_what_a_running_job_uses_or_is_building_stays(tmp_path):
    lease = Lease(tmp_path, "run", tmp_path / "run")
    with lease.held():
        kept, cache = fill(Cache(tmp_path, lease.claim), "used"), Cache(tmp_path)
        fill(cache, "idle")
        built = cache.get("stage", "building", lambda folder: [(folder / "half").touch(), len(prune(tmp_path, 0))])
        assert (built.value[1], {entry.folder for entry in entries(tmp_path)}) == (1, {kept, built.folder})
    assert len(prune(tmp_path, 0)) == 2


def test_what_a_killed_run_left_is_never_used_and_goes_within_the_limit(tmp_path):
    left = fill(Cache(tmp_path), "a")
    left = left.rename(left.with_suffix(".partial"))
    (own := tmp_path / "photos" / "holiday").mkdir(parents=True)
    assert ([entry.folder for entry in prune(tmp_path, 100)], prune(tmp_path, 0), own.exists()) == ([left], [], True)


def test_a_run_keeps_the_cache_to_its_limit_but_spares_what_it_used(cli, digits, tmp_path):
    first, second = (cli(*digits, f"output_dir={tmp_path}", f"batch_size={n}", "cache.limit_gb=0") for n in (1, 2))
    assert [Path(run.record["artifacts"]["compiled"]).exists() for run in (first, second)] == [False, True]
    listed = json.loads(cli("cache", "list", "--json", "--output-dir", tmp_path).text)
    assert {(entry["stage"], entry["in_use"]) for entry in listed} >= {("export", False), ("compile", False)}
    assert "0 MB in" in cli("cache", "prune", "--output-dir", tmp_path).text


def test_another_library_version_is_another_entry(cli, digits, monkeypatch):
    from importlib import metadata

    assert cli(*digits).code == 0
    version = metadata.version
    monkeypatch.setattr(metadata, "version", lambda name: version(name) + "+other" * (name == "onnx-ir"))
    stages = cli(*digits).record["stages"]
    assert (stages["export"]["cached"], stages["compile"]["cached"], stages["preprocess"]["cached"]) == (
        False,
        False,
        True,
    )
