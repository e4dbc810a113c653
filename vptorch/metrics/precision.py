"""The precision of figures, on devices with float64 and without."""

import torch


def widest_float(device: torch.device) -> torch.dtype:
    """float64 where it is sure to exist. Apple's MPS, for one, lacks it."""
    return torch.float64 if device.type in ("cpu", "cuda") else torch.float32
