import os
import shutil

from tests.conftest import Outcome


def ids(outcome):
    assert outcome.code == 0, outcome.text
    return [run["id"] for run in outcome.summary["runs"]]


def change_unseen(path, content):
    """Under the same name, size and date."""
    before = path.stat()
    path.write_bytes(content)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert path.stat().st_size == before.st_size


def test_only_what_is_missing_or_changed_runs_again(cli, digits, project, tmp_path):
    for name in ("a", "b"):
        shutil.copy(project.root / "net.onnx", tmp_path / f"{name}.onnx")
    shutil.copytree(project.root / "val", tmp_path / "val")
    models = f"model.path={tmp_path / 'a.onnx'},{tmp_path / 'b.onnx'}"
    first = cli("--multirun", *digits, models, f"dataset.path={tmp_path / 'val'}", "dataset.limit=24")
    before, resume = ids(first), f"resume={first.folder}"

    again = cli(resume, "budget.top1_drop=0.05")
    assert (ids(again), again.summary["verdict"][0]["budget"]["drop"]) == (before, 0.05)

    weights = (tmp_path / "b.onnx").read_bytes()
    at = weights.index(project.module[-1].bias.detach().numpy().tobytes())
    change_unseen(tmp_path / "b.onnx", weights[:at] + bytes(4) + weights[at + 4 :])
    after = ids(cli(resume))
    assert (after[0] == before[0], after[1] == before[1]) == (True, False)
    assert (first.folder / "1" / "earlier" / before[1] / "predictions.csv").exists()

    wider = ids(cli(resume, f"model.path={tmp_path / 'b.onnx'}", "batch_size=2,1"))
    assert (wider[1], wider[0] in after) == (after[1], False)

    picture = tmp_path / "val" / next(iter(Outcome(0, "", first.folder / "1").answers))
    change_unseen(picture, picture.read_bytes()[:-1] + b"\0")
    other = cli(resume, "batch_size=1")
    assert ids(other) != wider[1:]
    assert not other.summary["runs"][0]["stages"]["preprocess"]["cached"]
    assert ids(other) != ids(cli(resume, "top_k=2"))


def test_a_secret_that_was_not_stored_is_asked_for(cli):
    first = cli(
        "--multirun",
        "backend=torch",
        "quant=int8,xint8",
        "dataset=folder",
        "dataset.path=http://me:s3cret@127.0.0.1/a.zip",
    )
    assert not any(b"s3cret" in path.read_bytes() for path in first.folder.rglob("*") if path.is_file())
    assert cli(f"resume={first.folder}").refused("dataset.path", "again")
