"""Build the Triton kernels down to machine code, which needs no GPU."""

import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from vptorch.ops import partition_triton, viterbi_triton


def build(kernel, types, constants, real="fp32"):
    signature = {name: "constexpr" if name in constants else types.get(name, f"*{real}") for name in kernel.arg_names}
    for capability in (80, 90):
        binary = triton.compile(ASTSource(kernel, signature, constants), GPUTarget("cuda", capability, 32)).asm["cubin"]
        print(f"{kernel.__name__} for sm_{capability}: {len(binary)} bytes")


for states, tags, masked, real in [(9, 9, True, "fp32"), (400, 400, False, "fp32"), (2025, 45, False, "fp64")]:
    types = {"offsets": "*i64", "path": "*i64", "mask": "*i1", "pointers": "*u8" if tags < 256 else "*i32"}
    build(viterbi_triton._search, types, viterbi_triton.constants(states, tags, tags, masked), real)
    for kernel in (partition_triton._forward, partition_triton._backward):
        types = {"mask": "*i1", "follows": "*i1", "totals": "*fp64", "length": "i32"}
        build(kernel, types, partition_triton.constants(tags), real)
