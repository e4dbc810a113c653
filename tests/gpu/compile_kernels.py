"""Build the Triton kernels down to machine code as the product launches them, which needs no card.

A stub stands in for the driver, so the warps, constants and specialisation are the real ones. Each argument is a case,
`CAPABILITY:TAGS:ORDER:DTYPE`, and each kernel gets a line of JSON with the resources that it takes.
"""

import json
import re
import subprocess
import sys
import tempfile

import torch
import triton
from triton.backends.compiler import GPUTarget

from vptorch.ops import step_triton
from vptorch.ops.chain import fused_triton, partition_triton, viterbi_triton
from vptorch.ops.chain.tables import Tables
from vptorch.ops.matrices import Update


class Driver:
    capability = 90

    def get_current_device(self):
        return self.capability  # Triton caches by device

    def get_current_stream(self, device):
        return 0

    def get_current_target(self):
        return GPUTarget("cuda", self.capability, 32)


def resources(compiled):
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(compiled.asm["cubin"])
        file.flush()
        usage = subprocess.check_output([triton.knobs.nvidia.cuobjdump.path, "-res-usage", file.name], text=True)
    registers, spilled = map(int, re.search(r"REG:(\d+) STACK:(\d+)", usage).groups())
    warps, shared = compiled.metadata.num_warps, compiled.metadata.shared
    return {"kernel": compiled.name, "warps": warps, "registers": registers, "spilled": spilled, "shared": shared}


def launch_all(tags, order, dtype):
    def zeros(*shape, dtype=dtype):
        return torch.zeros(shape, dtype=dtype)

    states, offsets, gold = tags**order, torch.tensor([0, 8]), zeros(8, dtype=torch.int64)
    mask, steps = zeros(1, 8, dtype=torch.bool), (zeros(states, tags), zeros(states), zeros(states))
    viterbi_triton.forward_scores(zeros(8, tags), offsets, *steps[:2])
    if order == 1:
        viterbi_triton.search_padded(zeros(1, 8, tags), mask, *steps)
        partition_triton.forward(zeros(1, 8, tags), mask, *steps, gold[None])
        partition_triton.backward(zeros(1), zeros(1, 8, tags), mask, *steps[:2], gold[None])
    if dtype == torch.float32:
        weights, corpus = zeros(30, tags), (zeros(8, 36, dtype=torch.int32), offsets, gold)
        parts_of, contexts = zeros(tags, 2, dtype=torch.int64), zeros(states + 2, 2, dtype=torch.int64)
        tables, draws = Tables(zeros(0, tags), parts_of, contexts, zeros(states + 2, tags)), (corpus[0][0], gold[0])
        _, update = fused_triton.fused_update(corpus, gold[:1], offsets, 8, weights, 9, tables, 1.0, draws)
        records, votes = zeros(9, 2, dtype=torch.float64), zeros(dtype=torch.float64)
        step_triton.step(weights, records, update, 10.0, votes, False)
        step_triton.step(weights, records, Update(gold, zeros(8)), 10.0, votes, True)


def main(cases):
    triton.runtime.driver.set_active(driver := Driver())
    run = triton.JITFunction.run

    def only_compile(kernel, *arguments, warmup, **options):
        print(json.dumps({"case": case} | resources(run(kernel, *arguments, warmup=True, **options))), flush=True)

    triton.JITFunction.run = only_compile
    for case in cases:
        capability, tags, order, dtype = case.split(":")
        driver.capability = int(capability)
        launch_all(int(tags), int(order), getattr(torch, dtype))


if __name__ == "__main__":
    main(sys.argv[1:])
