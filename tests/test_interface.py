"""`runner.run` and `runner.sweep`."""

import logging
import tempfile

import pytest
from hydra import compose, initialize_config_dir

import runner
from runner.errors import UsageError
from runner.records.record import Record
from runner.records.summary import Summary


@pytest.fixture
def settings(digits, output_dir, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))  # holds the machine's lock
    return [*digits, f"output_dir={output_dir}", "tracking.uri=none", "measure.duration=0.05", "threads=1"]


def test_both_can_be_called_again_and_again_beside_the_callers_own_hydra(settings, project, tmp_path):
    (tmp_path / "mine.yaml").write_text("answer: 42")
    handlers = logging.getLogger().handlers[:]
    with initialize_config_dir(str(tmp_path), version_base="1.3"):
        first, summary = runner.run(settings), runner.sweep([*settings, "quant=none,int8"])
        failed, second = runner.run([*settings, "batch_size=0"]), runner.run([*settings, "quant=int8"])
        assert compose("mine").answer == 42
    assert (type(first), type(summary), logging.getLogger().handlers) == (Record, Summary, handlers)
    assert (first.metrics["top1"], failed.status) == (pytest.approx(project.top1), "failed")
    assert [run.metrics["top1"] for run in summary.runs] == [first.metrics["top1"], second.metrics["top1"]]
    assert summary.verdict[0].choices["backend"] == "ort"
    assert len({first.folder, failed.folder, second.folder}) == 3


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["bakend=ort"], "Did you mean 'backend'"),
        ("backend=ort", "as a list"),
        (["experiment=tvm_zoo"], "runner.sweep"),
    ],
)
def test_words_that_cannot_be_understood_raise(words, message):
    with pytest.raises(UsageError, match=message):
        runner.run(words)
