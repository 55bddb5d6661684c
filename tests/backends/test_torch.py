import pytest

from tests.models.test_own_models import FACTORY
from tests.pipeline.test_run import needs_compiler


@pytest.mark.parametrize(
    ("backend", "quant"), [("torch", "bf16"), pytest.param("torch_compile", "none", marks=needs_compiler)]
)
def test_it_runs_in_the_precision_that_was_asked_for(cli, project, backend, quant):
    run = cli(*FACTORY, f"backend={backend}", f"quant={quant}", cwd=project.root)
    assert run.metrics["precision_share"] == 1
    assert (run.metrics["max_abs_diff"] > 1e-3) == (quant == "bf16")
    assert run.record["parity"]["conclusive"]
