"""A model and its pictures, ready to be quantized, compiled and run: once by a run, and often by a search."""

import tempfile
from dataclasses import dataclass
from pathlib import Path

from runner.backends.base import Runtime
from runner.cache.store import Entry
from runner.errors import Departure
from runner.models.base import ModelInfo
from runner.pipeline import departure, diagnosis, measuring, scoring, stages
from runner.pipeline.deployment import Deployment
from runner.pipeline.pictures import Decoded, Pictures
from runner.pipeline.workshop import Workshop
from runner.records.record import DEPLOYMENT
from runner.tasks.base import Task
from runner.tasks.classification import Classification
from runner.tasks.outputs import Outputs


@dataclass
class Bench:
    model: Entry[ModelInfo]
    reading: stages.Reading
    task: Task
    data: Pictures
    runtime: Runtime | None
    runs: bool  # whether the backend is to run, and can

    def quantize(self, shop: Workshop) -> stages.Graph:
        exported = stages.exported_graph(shop, self.model, self.runtime)
        return stages.quantize(shop, self.model, exported, self.data.calibration, self.runtime, self.task.float_tail)

    def compile(self, shop: Workshop, graph: stages.Graph, pictures: Decoded) -> Deployment:
        assert self.runtime is not None
        settings, source = shop.settings, stages.source_for(shop, self.model, self.runtime)
        return Deployment(
            settings.backend,
            settings.backend_python,
            stages.compile_model(shop, self.model, graph, source),
            source,
            self.reading.subject,
            pictures.inputs,
            shop.threads,
            self.task.class_names(),
            self.task.output if isinstance(self.task, Classification) else None,
        )

    def execute(
        self, shop: Workshop, own: Deployment, graph: stages.Graph, literal: Outputs | None, reference: Outputs
    ) -> None:
        """Verifies, scores and times."""
        samples = self.data.scored.samples
        with tempfile.TemporaryDirectory(dir=shop.folder) as scratch:
            try:
                execution, outputs = measuring.execute(shop, own, Path(scratch))
                measuring.note_placement(shop, execution.placement, own.source.runtime)
                scoring.verify(shop, self.task, outputs, literal, reference, graph.tolerance, samples)
            except Departure as error:
                if not shop.settings.diagnose:
                    raise Departure(f"{error} diagnose=true looks for the operator.") from error
                worst = shop.record.parity.get("worst_picture", samples[0].id)
                row = own.inputs.rows[[sample.id for sample in samples].index(worst)]
                raise Departure(f"{error} {departure.locate(shop, own, graph, row)}") from error
            scoring.score(shop, self.task, outputs, literal, reference, samples)
        measuring.note_timings(shop, execution)
        if shop.settings.diagnose:
            diagnosis.note_times(shop, execution.layer_times)
        own.save(shop.folder / DEPLOYMENT)
