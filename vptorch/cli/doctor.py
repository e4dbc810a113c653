"""`vptorch doctor`: check and time this machine's devices, in a report to paste into a bug report."""

import sys
from argparse import ArgumentParser


def main(arguments: list[str]) -> None:
    parser = ArgumentParser(
        "vptorch doctor",
        description="Check each GPU kernel against its definition, and time the CPU and each card. The exit status is "
        "1 if a check fails.",
        epilog="example: vptorch doctor > report.txt",
    )
    parser.add_argument("--device", help="cpu, cuda or cuda:N; by default the CPU and every card")
    options = parser.parse_args(arguments)

    import torch

    from vptorch.cli import diagnosis
    from vptorch.ops.memory import torch_device

    if options.device:
        names = [options.device]
    else:
        names = ["cpu", *(f"cuda:{number}" for number in range(torch.cuda.device_count()))]
    devices = [torch_device(name) for name in names]
    print(*diagnosis.software(), sep="\n", flush=True)
    sound = True
    for device in devices:
        print(f"\n{diagnosis.hardware(device)}", flush=True)
        for finding in diagnosis.examine(device):
            print(f"  {finding.subject:<44}{finding.result}", flush=True)
            if not finding.sound:
                sound = False
    if not sound:
        print("\nTraining still works: in plain torch where a kernel fails, and without graphs where they do.")
        sys.exit(1)
