from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from runner.errors import RunError, first_line
from runner.hashing import hash_given_file
from runner.models.base import Model, ModelInfo
from runner.tensors import Arrays, Signature

ORIGINAL = "original.onnx"


@dataclass(kw_only=True)
class Onnx(Model):
    """An ONNX file with one picture input. The reference is that file on ONNX Runtime, with optimizations off."""

    forms: ClassVar[frozenset[str]] = frozenset({"onnx"})
    libraries: ClassVar[tuple[str, ...]] = ("onnx", "onnx-ir", "onnxruntime", "numpy", "pillow")
    files: ClassVar[tuple[str, ...]] = ("path", *Model.files)
    inspects: ClassVar[bool] = True

    # A file or a URL.
    path: str
    # The ONNX opset to export.
    opset: int | None = None
    # Unset, it is read from the input's shape.
    channels_last: bool | None = None

    def depends_on(self, seed: int) -> object:
        """The file, and each that holds its weights."""
        import onnx
        from onnx.external_data_helper import ExternalDataInfo, _get_all_tensors, uses_external_data

        path, own = Path(self.path).expanduser(), hash_given_file("model.path", self.path)
        try:
            model = onnx.load(path, format="protobuf", load_external_data=False)
            if not model.graph.output:
                raise ValueError("it holds no graph")
        except Exception as error:  # protobuf's errors have no public base
            raise RunError(f"model.path: '{path}' is not a whole ONNX file: {first_line(error)}") from error
        places = {ExternalDataInfo(t).location for t in _get_all_tensors(model) if uses_external_data(t)}
        key = f"The weights of {path.name} are in another file"
        return [own, *(hash_given_file(key, str(path.parent / place)) for place in sorted(places))]

    def export(self, folder: Path, seed: int) -> ModelInfo:
        from runner.models import onnx_intake

        path = Path(self.path).expanduser()
        onnx_intake.keep_original(path, folder / ORIGINAL)
        return onnx_intake.take_in(self, folder / ORIGINAL, folder, path.name, self.channels_last)

    def reference(self, folder: Path, signature: Signature) -> Callable[[Arrays], Arrays]:
        from runner.quant.literal import open_literal

        return open_literal(folder / ORIGINAL, threads=None, batch=1)
