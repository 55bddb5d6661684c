import numpy as np
import onnx

from runner.quant.base import Job
from runner.quant.quark import Xint8
from runner.tasks.parity import Rule, Tolerance
from tests.conftest import TINY
from tests.graph.test_rewrites import as_quark_writes
from tests.pipeline.test_run import needs_compiler

pytestmark = needs_compiler


def test_a8w8_runs_in_integers_and_can_be_given_as_a_file(cli):
    made = cli(*TINY, "quant=a8w8")
    path = f"quant.path={made.record['artifacts']['quantized']}"
    given = cli(*TINY, "quant=a8w8", path)
    assert made.metrics["precision_share"] == given.metrics["precision_share"] == 1
    assert ("amd-quark" in made.record["versions"], "amd-quark" in given.record["versions"]) == (True, False)
    assert cli(*TINY, "quant=xint8", path).refused("holds a model in a8w8, not xint8")


def test_a16w8_has_16_bit_activations_and_is_never_timed_as_fp32(cli):
    assert cli(*TINY, "quant=a16w8").refused("unsupported", "until=quantize")
    run = cli(*TINY, "quant=a16w8", "until=quantize")
    assert "simulated_agreement" in run.metrics
    assert onnx.TensorProto.INT16 in {
        t.data_type for t in onnx.load(run.record["artifacts"]["quantized"]).graph.initializer
    }


def test_xint8_must_match_to_one_output_step_where_all_its_operators_are_exact(tmp_path):
    model, rules = as_quark_writes(np.uint8(128)), []
    for operator in ("Relu", "Tanh"):
        next(node for node in model.graph.node if node.op_type == "Relu").op_type = operator
        onnx.save(model, tmp_path / "given.onnx")
        job = Job(tmp_path / "given.onnx", tmp_path / "kept.onnx", None, None, 1)
        rules.append(Xint8(path=str(job.source)).quantize(job).tolerance)
    assert (rules[0], rules[1].rule) == (Tolerance(Rule.steps, 2**-5), Rule.noise)
