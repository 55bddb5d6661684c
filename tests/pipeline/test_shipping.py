import shutil
import sys
from unittest import mock

import numpy as np
import pytest
from PIL import Image

from runner.records.record import Record
from runner.records.spreadsheet import read_csv
from tests.conftest import TINY
from tests.pipeline.test_run import folder


@pytest.fixture
def shipped(cli, tmp_path, monkeypatch):
    def ship(*settings):
        import mlflow

        uri = f"sqlite:///{tmp_path / 'mlflow.db'}"
        run = cli(*settings, f"output_dir={tmp_path}", "tracking.uri=null", "register=mine")
        assert run.code == 0, run.text
        shutil.rmtree(tmp_path / "cache")
        monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
        monkeypatch.setattr("sys.path", sys.path[:])  # MLflow adds the model's code to it
        return run, mlflow.pyfunc.load_model(run.record["shipped"]["registered"])

    return ship


def test_the_model_gives_the_runs_predictions_from_pictures_in_any_form(shipped, digits, project):
    import pandas

    run, model = shipped(*digits, "quant=int8", "batch_size=7")
    rows = list(read_csv(run.folder / "predictions.csv"))
    paths = [project.root / "val" / row["id"] for row in rows]
    forms = (
        list(map(str, paths)),
        pandas.DataFrame({"image": [path.read_bytes() for path in paths]}),
        np.stack([np.asarray(Image.open(path)) for path in paths]),
    )
    for answers in map(model.predict, forms):
        assert answers["name"].tolist() == [row["backend_name"] for row in rows]
        assert answers["probability"].round(5).tolist() == pytest.approx(
            [float(r["backend_probability"]) for r in rows], abs=1e-5
        )
    assert model.predict(np.zeros((9, 3, 16, 16), np.float32)).shape == (9, 6)


def test_so_does_one_that_runs_in_pytorch(shipped, pictures):
    run, model = shipped(*TINY, *folder(pictures), "backend=torch")
    answers = model.predict([pictures / name for name in run.answers])
    assert list(map(str, answers["class"])) == list(run.answers.values())


def test_resuming_ships_the_winner_and_forgets_that_an_earlier_one_was_not_shipped(cli, digits, tmp_path):
    with mock.patch("runner.launch.closing.ship", shutil.copyfile):  # any function that fails in the worker
        first = cli("--multirun", *digits, "top_k=1,2", f"output_dir={tmp_path}", "tracking.uri=null", "ship=true")
    assert (first.code, "was not shipped" in first.text, f"resume={first.folder}" in first.text) == (1, True, True)
    for run in map(Record.load, first.folder.glob("*/result.json")):  # either may have been the earlier winner
        run.shipped = first.summary["verdict"][0]["shipped"]
        run.save()

    done = cli(f"resume={first.folder}")
    assert done.code == 0, done.text
    assert sorted(list(run["shipped"]) for run in done.summary["runs"]) == [[], ["uri"]]
    assert not any("failure" in Record.load(path).shipped for path in first.folder.glob("*/result.json"))
