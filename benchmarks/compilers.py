"""Each preset in FP32 on each compiler: parity, and median latency as a multiple of ONNX Runtime's.

Weights are seeded and random. Each classifier's backends are timed in one sweep. The rest get parity alone.
"""

import json
import re
import sys

from harness import ROOT, arguments, sweep, table

CLASSIFIERS = "resnet18 resnet50 mobilenet_v2 squeezenet1_1 densenet121 inception_v3 mnasnet1_0 alexnet vgg11_bn"
DENSE = "fcn_resnet101 deeplabv3_resnet101 fasterrcnn_resnet50_fpn maskrcnn_resnet50_fpn fcos_resnet50_fpn"
SHAPES = dict.fromkeys(DENSE.split(), "[3,224,224]") | {"r3d_18": "[3,8,112,112]"}
PRESETS = [*CLASSIFIERS.split(), "vit_b_16", "convnext_base", *SHAPES]
BACKENDS = ("ort", "tvm", "iree", "openvino", "trt")

parser = arguments(__doc__, data=False)
parser.add_argument("models", nargs="*", default=PRESETS, help="presets or torchvision names")
parser.add_argument("--passes", type=int, default=1, help="sweeps per model; each backend's best median counts")
parser.add_argument("--set", action="append", default=[], help="a further setting, such as threads=1")
parser.add_argument("--write", action="store_true", help="put the rows into docs/compilers.md")
options = parser.parse_args()


def row(model):
    is_preset = (ROOT / "conf" / "model" / f"{model}.yaml").exists()
    chosen = [f"model={model}"] if is_preset else ["model=torchvision", f"model.name={model}"]
    chosen += (
        [f"model.input_shape={SHAPES[model]}", "measure.duration=0.01"] if model in SHAPES else ["measure.duration=2"]
    )
    settings = [*chosen, "model.weights=random", "dataset.limit=4", *options.set]
    first = sweep(options.output_dir, *settings, f"backend={','.join(BACKENDS)}")
    timed = ",".join(run["choices"]["backend"] for run in first if run["status"] == "ok")
    later = [run for _ in range(options.passes - 1) for run in sweep(options.output_dir, *settings, f"backend={timed}")]

    def latency(backend):
        runs = (run for run in first + later if run["choices"]["backend"] == backend and run["status"] == "ok")
        return min(run["metrics"]["latency_p50_ms"] for run in runs)

    def cell(run):
        backend = run["choices"]["backend"]
        if run["status"] != "ok":
            return "built" if run["status"] == "built" else f"{run['status']}: {run['reason']}".replace("|", "/")
        speed = f"{latency(backend):.3g} ms" if backend == "ort" else f"{latency(backend) / latency('ort'):.2f}"
        speed = "ok" if model in SHAPES else speed
        verdict = f"{run['metrics']['max_abs_diff']:.0e}" if run["parity"]["conclusive"] else "inconclusive"
        return f"{speed} ({verdict.replace('e-0', 'e-')})"

    seconds = {run["choices"]["backend"]: round(run["stages"].get("compile", {}).get("seconds", 0)) for run in first}
    cells = [f"`{model}` {SHAPES.get(model, '')}".strip(), *map(cell, first)]
    print(*cells, f"compiled in {json.dumps(seconds)} s", sep="  ", file=sys.stderr, flush=True)
    return cells


rows = [row(model) for model in options.models]
headers = ("Model", *(f"`{backend}`" for backend in BACKENDS))
print(table(headers, rows))
if options.write:
    page = ROOT / "docs" / "compilers.md"
    before, old, after = re.split(r"(?<=<!-- table -->\n)|(?=<!-- end -->)", page.read_text(encoding="utf-8"))
    kept = [line.strip("| ").split(" | ") for line in old.splitlines()[2:]]
    merged = {cells[0]: cells for cells in kept + rows}
    page.write_text(
        f"{before}{table(headers, sorted(merged.values(), key=lambda cells: ('[' in cells[0], cells[0])))}\n{after}",
        encoding="utf-8",
    )
