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
from runner.models.base import GRAPH, ModelInfo
from runner.pipeline import execute
from runner.pipeline.cache import Entry, code_beside, code_version
from runner.pipeline.workshop import Workshop
from runner.quant.base import GraphQuant, Job, Quantized
from runner.tasks.outputs import Outputs
from runner.tasks.parity import Tolerance

PIXELS = "pixels.npy"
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
    shop.record.execution = {"threads": shop.threads, "target": runtime.device, "traits": runtime.traits}
    return runtime


def export(shop: Workshop) -> Entry[ModelInfo]:
    model, seed = shop.settings.model, shop.settings.seed
    versions = installed(*model.libraries)
    key = [model, model.depends_on(seed), versions, code_version("models", "datasets", "graph/edit.py")]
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
    }
    return entry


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


def exported_graph(shop: Workshop, model: Entry[ModelInfo]) -> Graph:
    return Graph(model.folder / GRAPH, _graph_hash(model, GRAPH), shop.settings.quant.tolerance)


def quantize(shop: Workshop, graph: Graph, calibration: Decoded | None, runtime: Runtime | None) -> Graph:
    quant = shop.settings.quant
    assert isinstance(quant, GraphQuant)
    profile = runtime.profile if runtime and quant.follows_profile else None
    versions = quant.libraries()
    key = [graph.content, quant, profile, calibration and calibration.content, versions]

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
    signature = model.value.signature
    return Source(signature, settings.batch_size, settings.quant.kind, runtime, settings.model, model.folder, store)


def compile_model(shop: Workshop, model: Entry[ModelInfo], graph: Graph, source: Source) -> Path:
    backend = shop.settings.backend
    takes_onnx = backend.accepts == "onnx"
    rewrites = backend.rewrites(source.kind, source.runtime)
    key = [
        graph.content if takes_onnx else model.hashes,
        replace(backend, python=None),
        [source.batch_size, source.kind, source.runtime, rewrites],
        [installed(*GRAPH_LIBRARIES), code_version("graph"), code_beside(backend)],
    ]

    def build(folder: Path) -> str:
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            prepared = Path(scratch) / GRAPH if takes_onnx else None
            if prepared:
                shop.worker("compile").call(prepare_file, graph.path, prepared, source.batch_size, rewrites)
            return shop.worker("compile", backend.python).call(backend.compile, prepared, source, folder, shop.threads)

    entry = shop.cached("compile", key, build)
    shop.record.artifacts["compiled"] = str(entry.folder / entry.value)
    shop.record.execution["rewrites"] = rewrites
    shop.record.metrics["artifact_mb"] = sum((entry.folder / name).stat().st_size for name in entry.hashes) / 1e6
    return entry.folder / entry.value


def reference(shop: Workshop, model: Entry[ModelInfo], pictures: Decoded, scored: list[int]) -> Outputs:
    """Run on the whole dataset, so that the cells of a sweep share it whatever each of them scores."""
    source, signature = shop.settings.model, model.value.signature
    key = [model.hashes, pictures.content, installed(*source.libraries), code_version("models", "pipeline/execute.py")]

    def build(folder: Path) -> None:
        shop.worker("reference").call(execute.run_reference, source, model.folder, signature, pictures.inputs, folder)

    return Outputs(shop.cached("reference", key, build).folder, signature, scored)


def literal(shop: Workshop, info: ModelInfo, graph: Graph, pictures: Decoded) -> Outputs:
    code = code_version("quant/literal.py", "graph", "pipeline/execute.py")
    key = [graph.content, pictures.content, installed(*GRAPH_LIBRARIES), code]

    def build(folder: Path) -> None:
        shop.worker("literal").call(
            execute.run_literal, graph.path, info.signature, pictures.inputs, shop.threads, folder
        )

    return Outputs(shop.cached("literal", key, build).folder, info.signature, list(range(len(pictures.inputs.rows))))


def _graph_hash(entry: Entry, name: str) -> str:
    return hash_value({file: content for file, content in entry.hashes.items() if file.startswith(name)})
