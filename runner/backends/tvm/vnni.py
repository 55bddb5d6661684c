"""AVX-512 VNNI's instruction as a tensor intrinsic. TVM's own cannot accumulate in registers."""

# TVMScript reads these functions' source, in which annotations are calls.
# mypy: ignore-errors

from tvm.s_tir import TensorIntrin
from tvm.script import tirx as T

DOT_16X4 = "runner_vnni_16x4"


@T.prim_func(s_tir=True)
def _meaning(
    x: T.Buffer((4,), "uint8", offset_factor=1),
    w: T.Buffer((16, 4), "int8", offset_factor=1),
    sums: T.Buffer((16,), "int32", offset_factor=1, scope="local"),
) -> None:
    with T.sblock("root"):
        T.reads(sums[0:16], x[0:4], w[0:16, 0:4])
        T.writes(sums[0:16])
        for lane, term in T.grid(16, 4):
            with T.sblock("update"):
                i, j = T.axis.remap("SR", [lane, term])
                sums[i] = sums[i] + T.cast(x[j], "int32") * T.cast(w[i, j], "int32")


@T.prim_func(s_tir=True)
def _instruction(
    x: T.Buffer((4,), "uint8", offset_factor=1),
    w: T.Buffer((16, 4), "int8", offset_factor=1),
    sums: T.Buffer((16,), "int32", offset_factor=1, scope="local"),
) -> None:
    with T.sblock("root"):
        T.reads(sums[0:16], x[0:4], w[0:16, 0:4])
        T.writes(sums[0:16])
        # Since LLVM 22 the instruction takes its factors as bytes.
        sums[T.ramp(T.int32(0), 1, 16)] = T.call_llvm_pure_intrin(
            T.llvm_lookup_intrinsic_id("llvm.x86.avx512.vpdpbusd.512"),
            sums.vload([0], dtype="int32x16"),
            T.reinterpret(T.broadcast(T.reinterpret(x.vload([0], "uint8x4"), dtype="int32"), 16), dtype="uint8x64"),
            w.vload([0, 0], dtype="int8x64"),
            dtype="int32x16",
        )


TensorIntrin.register(DOT_16X4, _meaning, _instruction)
