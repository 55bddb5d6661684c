"""The stages of a run, in order."""

import tempfile
from pathlib import Path

from runner.config.settings import Until
from runner.pipeline import doubts, fetching, measuring, pictures, scoring, stages
from runner.pipeline.workshop import Workshop
from runner.quant.base import GraphQuant


def run_stages(shop: Workshop) -> tuple[str, str | None]:
    """Fills in the record, and returns the status with its reason. Raises RunError where the run cannot go on."""
    settings, quant = shop.settings, shop.settings.quant
    quantizes = isinstance(quant, GraphQuant) and not (settings.uses_backend and settings.backend.converts(quant.kind))
    if quantizes:
        quant.libraries()
    runtime = stages.probe(shop) if settings.uses_backend else None
    fetching.fetch(shop)
    listing = pictures.list_dataset(shop)

    model = stages.export(shop)
    if stages.fit_settings(shop, model.value) and runtime:
        runtime = stages.probe(shop)
    stop = f"Stopped at until={settings.until.name}." if settings.until else runtime.absent if runtime else None
    if settings.model.save_wts:
        stages.save_wts(shop, model)
    if settings.until is Until.export:
        return "built", stop
    task = scoring.task_for(shop, model.value, listing)
    data = pictures.prepare(shop, listing, model.value)
    reading = stages.reading_of(shop, model, task.head)
    scored, reference = data.scored, stages.reference(shop, reading, data.everything)
    doubts.check_reference(shop, model, task, data.everything, reference)
    reference = reference.only(data.positions)

    graph = stages.exported_graph(shop, model, runtime)
    if quantizes:
        graph = stages.quantize(shop, model, graph, data.calibration, runtime, task.float_tail)
    if runtime and settings.until is not Until.quantize:
        source = stages.source_for(shop, model, runtime)
        artifact = stages.compile_model(shop, model, graph, source)
    simulates = graph.quantized or (stop and quant.kind == "none")
    literal = stages.literal(shop, reading, graph, scored) if simulates else None
    if stop:
        scoring.score(shop, task, None, literal, reference, scored.samples)
        doubts.check_score(shop, model.value)
        return "built", stop

    with tempfile.TemporaryDirectory(dir=shop.folder) as scratch:
        execution, outputs = measuring.execute(shop, artifact, source, reading.subject, scored.inputs, Path(scratch))
        measuring.note_placement(shop, execution.placement, source.runtime)
        scoring.verify(shop, task, outputs, literal, reference, graph.tolerance, scored.samples)
        scoring.score(shop, task, outputs, literal, reference, scored.samples)
    doubts.check_score(shop, model.value)
    measuring.note_timings(shop, execution)
    return "ok", None
