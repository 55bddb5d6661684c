import csv

import pytest

from runner.records.record import Record
from runner.records.redaction import redact
from runner.records.spreadsheet import read_csv, write_csv
from runner.report.terminal import show_run


def test_users_text_stays_text_in_a_spreadsheet(tmp_path):
    names = ["=1+1", "-2.png", "@x", "'quoted", 'é, "b"\nc']
    write_csv(tmp_path / "a.csv", ["name", "drop"], [{"name": name, "drop": -0.5} for name in names])
    with (tmp_path / "a.csv").open(encoding="utf-8-sig", newline="") as file:
        assert list(csv.reader(file))[:2] == [["name", "drop"], ["'=1+1", "-0.5"]]
    assert [row["name"] for row in read_csv(tmp_path / "a.csv")] == names


def test_users_text_stays_text_in_the_terminal(capsys):
    show_run(Record(name="[red]a", choices={}, folder="[/b]", reason="[bold]c :smile:"))
    printed = capsys.readouterr().out
    assert all(text in printed for text in ("[red]a", "[/b]", "[bold]c :smile:"))


@pytest.mark.parametrize(
    "uri",
    [
        "postgresql://me:s3cret@db/x",
        "postgresql://me:a/s3cret@db/x",
        "https://s3cret@host/",
        "https://host/?a=1&token=s3cret",
    ],
)
def test_secrets_are_kept_out_of_uris(uri):
    assert "s3cret" not in redact(f"tracking.uri={uri}")


@pytest.mark.parametrize("uri", ["http://host:5000/net@2.onnx", "sqlite:///C:/me@work/mlflow.db"])
def test_a_uri_without_secrets_is_left_whole(uri):
    assert redact(uri) == uri
