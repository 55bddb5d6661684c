"""The cached stages. Each names what its result depends on, has a worker make it, and notes it in the record."""

import tempfile
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from runner.backends.base import Runtime, Source
from runner.datasets.base import Sample
from runner.datasets.inputs import Inputs, decode
from runner.datasets.split import Split
from runner.graph import prepare_file
from runner.hashing import hash_value
from runner.libraries import installed
from runner.models import wts_file
from runner.models.base import GRAPH, ModelInfo
from runner.models.pytorch import WEIGHTS
from runner.pipeline import execute
from runner.pipeline.cache import Entry, code_beside, code_version
from runner.pipeline.workshop import Workshop
from runner.quant.base import GraphQuant, Job, Quantized
from runner.tasks.outputs import Outputs
from runner.tasks.parity import FP16, FP32, Rule, Tolerance

PIXELS = "pixels.npy"
WTS = "model.wts"
QUANTIZED = "quantized.onnx"
GRAPH_LIBRARIES = ("onnx", "onnx-ir", "onnxruntime", "numpy")


@dataclass
class Graph:
    path: Path
    content: str  # a hash of it and of any weights beside it
    tolerance: Tolerance
    quantized: bool = False


@dataclass
class Decoded:
    inputs: Inputs
    content: str  # a hash of all that decides the model's inputs

    def only(self, rows: list[int]) -> "Decoded":
        return Decoded(replace(self.inputs, rows=rows), hash_value([self.content, rows]))


def probe(shop: Workshop) -> Runtime:
    backend = shop.settings.backend
    runtime = shop.worker("probe", backend.python).call(backend.probe, shop.settings.quant.kind)
    shop.record.versions |= runtime.versions
    shop.record.execution = {
        "threads": shop.threads,
        "target": runtime.device,
        "tf32": runtime.tf32,
        "traits": runtime.traits,
    }
    return runtime


def export(shop: Workshop) -> Entry[ModelInfo]:
    model, seed = shop.settings.model, shop.settings.seed
    versions = installed(*model.libraries)
    key = [
        replace(model, save_wts=False),
        model.depends_on(seed),
        versions,
        code_version("models", "datasets", "graph/edit.py"),
    ]
    entry = shop.cached("export", key, lambda folder: shop.worker("export").call(model.export, folder, seed))
    info, record = entry.value, shop.record
    record.versions = versions | record.versions
    record.artifacts["onnx"] = str(entry.folder / GRAPH)
    record.warnings += info.warnings
    record.hashes |= {"weights": info.weights_hash, "preprocess": hash_value(info.preprocess)}
    record.model = {
        "description": info.description,
        "input_shape": info.signature.input.shape,
        "classes": info.classes.count,
        "preprocess": asdict(info.preprocess),
        "assumed": info.assumed,
    }
    return entry


def save_wts(shop: Workshop, model: Entry[ModelInfo]) -> None:
    def build(folder: Path) -> None:
        shop.worker("wts").call(wts_file.convert, model.folder / WEIGHTS, folder / WTS)

    key = [model.hashes[WEIGHTS], code_version("models/wts_file.py")]
    shop.record.artifacts["wts"] = str(shop.cached("wts", key, build).folder / WTS)


def preprocess(shop: Workshop, stage: str, samples: list[Sample], info: ModelInfo) -> Decoded:
    """Keyed by geometry alone, so that models which normalize differently share their pictures."""
    pictures, geometry = [sample.picture for sample in samples], info.preprocess.geometry
    key = [[picture.content_hash() for picture in pictures], geometry, installed("pillow"), code_version("datasets")]
    entry = shop.cached(
        stage, key, lambda folder: shop.worker(stage).call(decode, pictures, geometry, shop.threads, folder / PIXELS)
    )
    inputs = Inputs(entry.folder / PIXELS, list(range(len(samples))), info.preprocess)
    return Decoded(inputs, hash_value([entry.hashes, info.preprocess, code_version("datasets")]))


def calibration(shop: Workshop, parts: Split, dataset: Decoded, info: ModelInfo) -> Decoded | None:
    if parts.drawn:
        return dataset.only(parts.drawn)
    return preprocess(shop, "preprocess_calibration", parts.calibration, info) if parts.calibration else None


def exported_graph(shop: Workshop, model: Entry[ModelInfo], runtime: Runtime | None) -> Graph:
    tolerance = shop.settings.quant.tolerance
    loosened = runtime is not None and runtime.tf32 and tolerance == FP32
    return Graph(model.folder / GRAPH, _graph_hash(model, GRAPH), FP16 if loosened else tolerance)


def quantize(shop: Workshop, graph: Graph, calibration: Decoded | None, runtime: Runtime | None) -> Graph:
    quant = shop.settings.quant
    assert isinstance(quant, GraphQuant)
    profile = runtime.profile if runtime and quant.follows_profile else None
    versions = quant.libraries()
    key = [graph.content, quant, quant.depends_on(), profile, calibration and calibration.content, versions]

    def build(folder: Path) -> Quantized:
        job = Job(graph.path, folder / QUANTIZED, calibration.inputs if calibration else None, profile, shop.threads)
        return shop.worker("quantize").call(quant.quantize, job)

    entry = shop.cached("quantize", [*key, code_version("quant", "graph", "tasks/parity.py")], build)
    shop.record.versions = versions | shop.record.versions
    shop.record.artifacts["quantized"] = str(entry.folder / QUANTIZED)
    shop.record.warnings += entry.value.warnings
    if profile:
        shop.record.quantization["profile"] = asdict(profile)
    return Graph(entry.folder / QUANTIZED, _graph_hash(entry, QUANTIZED), entry.value.tolerance, quantized=True)


def source_for(shop: Workshop, model: Entry[ModelInfo], runtime: Runtime) -> Source:
    settings = shop.settings
    store = shop.cache.root / "runtimes" / hash_value([runtime.versions, runtime.device])[:32]
    store.mkdir(parents=True, exist_ok=True)
    info = model.value
    return Source(info.signature, settings.batch_size, settings.quant.kind, runtime, info.source, model.folder, store)


def compile_model(shop: Workshop, model: Entry[ModelInfo], graph: Graph, source: Source) -> Path:
    backend = shop.settings.backend
    takes_onnx = backend.accepts == "onnx"
    rewrites = backend.rewrites(source.kind, source.runtime)
    key = [
        graph.content if takes_onnx else model.hashes,
        [replace(backend, python=None), backend.depends_on()],
        [source.batch_size, source.kind, source.runtime, rewrites],
        [installed(*GRAPH_LIBRARIES), code_version("graph", "models"), code_beside(backend)],
    ]

    def build(folder: Path) -> str:
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            prepared = None
            if takes_onnx:
                prepared = Path(scratch) / GRAPH
                shop.worker("compile").call(prepare_file, graph.path, prepared, source.batch_size, rewrites)
            elif backend.accepts == "layers":
                prepared = Path(scratch) / "layers.npz"
                shop.worker("compile").call(source.model.write_layers, model.folder, model.value, prepared)
            return shop.worker("compile", backend.python).call(backend.compile, prepared, source, folder, shop.threads)

    entry = shop.cached("compile", key, build)
    shop.record.artifacts["compiled"] = str(entry.folder / entry.value)
    shop.record.execution["rewrites"] = rewrites
    shop.record.metrics["artifact_mb"] = sum((entry.folder / name).stat().st_size for name in entry.hashes) / 1e6
    return entry.folder / entry.value


def reference(shop: Workshop, model: Entry[ModelInfo], pictures: Decoded, scored: list[int]) -> Outputs:
    """Run on the whole dataset, so that the cells of a sweep share it whatever each of them scores."""
    source, signature = model.value.source, model.value.signature
    key = [model.hashes, pictures.content, installed(*source.libraries), code_version("models", "pipeline/execute.py")]

    def build(folder: Path) -> None:
        shop.worker("reference").call(execute.run_reference, source, model.folder, signature, pictures.inputs, folder)

    return Outputs(shop.cached("reference", key, build).folder, signature, scored)


def literal(shop: Workshop, info: ModelInfo, graph: Graph, pictures: Decoded) -> Outputs:
    code = code_version("quant/literal.py", "graph", "tasks", "pipeline/execute.py")
    noisy, inputs = graph.tolerance.rule is Rule.noise, pictures.inputs

    def build(folder: Path) -> list[float] | None:
        worker = shop.worker("literal")
        return worker.call(execute.run_literal, graph.path, info.signature, inputs, shop.threads, folder, noisy)

    entry = shop.cached("literal", [graph.content, pictures.content, noisy, installed(*GRAPH_LIBRARIES), code], build)
    return Outputs(entry.folder, info.signature, list(range(len(inputs.rows))), entry.value)


def _graph_hash(entry: Entry, name: str) -> str:
    return hash_value({file: content for file, content in entry.hashes.items() if file.startswith(name)})
