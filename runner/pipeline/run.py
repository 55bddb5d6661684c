"""The stages of a run, in order."""

import tempfile
from pathlib import Path

from runner.config.settings import Until
from runner.datasets.base import Sample
from runner.datasets.split import Split, draw, split
from runner.hashing import hash_value
from runner.pipeline import measuring, scoring, stages
from runner.pipeline.workshop import Workshop
from runner.quant.base import GraphQuant


def run_stages(shop: Workshop) -> tuple[str, str | None]:
    """Fills in the record, and returns the status with its reason. Raises RunError where the run cannot go on."""
    settings, quant = shop.settings, shop.settings.quant
    quantizes = isinstance(quant, GraphQuant) and not (settings.uses_backend and settings.backend.converts(quant.kind))
    samples, parts = _choose_pictures(shop, calibrates=quant.calibrates)
    if quantizes:
        quant.libraries()
    runtime = stages.probe(shop) if settings.uses_backend else None
    stop = f"Stopped at until={settings.until.name}." if settings.until else runtime.absent if runtime else None

    model = stages.export(shop)
    if settings.model.save_wts:
        stages.save_wts(shop, model)
    if settings.until is Until.export:
        return "built", stop
    scored = scoring.Scored.of(samples, parts.scored, model.value.classes)
    everything = stages.preprocess(shop, "preprocess", samples, model.value)
    pictures = everything.only(parts.scored)

    graph = stages.exported_graph(shop, model, runtime)
    if quantizes:
        graph = stages.quantize(shop, graph, stages.calibration(shop, parts, everything, model.value), runtime)
    if runtime and settings.until is not Until.quantize:
        source = stages.source_for(shop, model, runtime)
        artifact = stages.compile_model(shop, model, graph, source)

    reference = stages.reference(shop, model, everything, parts.scored)
    if stop:
        has_graph = graph.quantized or quant.kind == "none"
        scoring.score(
            shop, None, stages.literal(shop, model.value, graph, pictures) if has_graph else None, reference, scored
        )
        return "built", stop

    literal = stages.literal(shop, model.value, graph, pictures) if graph.quantized else None
    with tempfile.TemporaryDirectory(dir=shop.folder) as scratch:
        execution, outputs = measuring.execute(shop, artifact, source, pictures.inputs, Path(scratch))
        measuring.note_placement(shop, execution.placement, source.runtime)
        scoring.verify(shop, outputs, literal, reference, graph.tolerance, scored)
        scoring.score(shop, outputs, literal, reference, scored)
    measuring.note_timings(shop, execution)
    return "ok", None


def _choose_pictures(shop: Workshop, calibrates: bool) -> tuple[list[Sample], Split]:
    settings, record = shop.settings, shop.record
    with shop.live.stage("reading the dataset"):
        listing = settings.dataset.list_samples(settings.seed)
        samples = draw(listing.samples, settings.dataset.limit, f"limit {settings.seed}")
        parts = split(samples, settings.calibration if calibrates else None, settings.seed)
        identities = [[sample.id, sample.picture.content_hash(), sample.label] for sample in samples]
    record.warnings += listing.warnings + parts.warnings
    record.hashes |= {
        "dataset": hash_value(identities),
        "scored": hash_value([identities[row] for row in parts.scored]),
    }
    if calibrates:
        record.hashes["calibration"] = hash_value([sample.picture.content_hash() for sample in parts.calibration])
        record.quantization["calibration_images"] = len(parts.calibration)
    return samples, parts
