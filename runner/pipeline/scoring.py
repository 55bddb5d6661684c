"""Puts the verdict on parity, the accuracy and each picture's answer into the record."""

from dataclasses import asdict, dataclass

from runner.datasets.base import Sample
from runner.datasets.classes import Classes
from runner.errors import RunError
from runner.pipeline.record import PREDICTIONS
from runner.pipeline.workshop import Workshop
from runner.report.spreadsheet import write_csv
from runner.tasks import classification, parity
from runner.tasks.classification import Answers
from runner.tasks.outputs import Outputs


@dataclass
class Scored:
    """The pictures that a run scores."""

    ids: list[str]
    labels: list[int] | None
    classes: Classes

    @classmethod
    def of(cls, samples: list[Sample], rows: list[int], classes: Classes) -> "Scored":
        indices = classes.indices(sample.label for sample in samples if sample.label is not None)
        labels = [indices[str(samples[row].label)] for row in rows] if indices else None
        return cls([samples[row].id for row in rows], labels, classes)


def verify(
    shop: Workshop,
    backend: Outputs,
    literal: Outputs | None,
    reference: Outputs,
    tolerance: parity.Tolerance,
    scored: Scored,
) -> None:
    result = parity.verify(backend, literal, reference, tolerance, scored.ids)
    shop.record.metrics |= result.metrics
    shop.record.parity = {"passed": result.passed} | {k: v for k, v in asdict(result).items() if k != "metrics"}
    if not result.passed:
        raise RunError(
            f"Parity failed: the backend differs from the {result.against} by {result.used:.3g} times the tolerance "
            f"({result.tolerance}), most on '{result.worst_picture}'."
        )
    if not result.conclusive:
        shop.record.warnings.append(
            "Parity proves nothing here: the expected outputs change less from picture to picture than the tolerance."
        )


def score(shop: Workshop, backend: Outputs | None, literal: Outputs | None, reference: Outputs, scored: Scored) -> None:
    """The literal graph's figures carry the prefix `simulated_`, so that none passes for a backend's."""
    record = shop.record
    answers = {"reference": Answers.of(reference, scored.labels)}
    record.metrics |= {"images": len(scored.ids)} | classification.accuracy(answers["reference"], "reference_")
    for name, prefix, outputs in (("literal", "simulated_", literal), ("backend", "", backend)):
        if outputs is not None:
            answers[name] = Answers.of(outputs, scored.labels)
            record.metrics |= classification.against_reference(answers[name], answers["reference"], prefix)
    if shown := backend or literal:
        examples = classification.examples(shown, reference, scored.ids, scored.labels, scored.classes)
        record.examples = [asdict(example) for example in examples]

    def row(index: int) -> dict[str, object]:
        cells: dict[str, object] = {"id": scored.ids[index]}
        if scored.labels is not None:
            cells |= {"label": scored.labels[index], "label_name": scored.classes.name(scored.labels[index])}
        for name, given in answers.items():
            top = int(given.top[index])
            cells |= {name: top, f"{name}_name": scored.classes.name(top)}
            cells[f"{name}_probability"] = round(float(given.probability[index]), 6)
        return cells

    write_csv(shop.folder / PREDICTIONS, list(row(0)), map(row, range(len(scored.ids))))
    record.artifacts["predictions"] = str(shop.folder / PREDICTIONS)
