"""Layers that start from zeros, also where a framework builds them on the meta device and allocates them later.

This takes the only private parts of torch and transformers that the package uses. Neither has a public hook for a
module whose parameters have been moved, allocated or loaded.
"""

from collections.abc import Callable
from typing import Any, Self

from torch import Tensor, nn

#: Hugging Face sets this on each parameter that it has loaded, and then on each layer. It initialises only the kinds of
#: layer that it knows, so the other parameters hold whatever was in memory.
_HF_INITIALISED = "_is_hf_initialized"


class ZeroInitialised(nn.Module):
    """A module whose parameters are zero until they are trained or loaded."""

    _allocated: frozenset[str] = frozenset()  # parameters that took the place of ones on the meta device

    def reset_parameters(self) -> None:
        for parameter in self.parameters():
            nn.init.zeros_(parameter)

    def on_moved(self) -> None:
        """Called once the parameters have been moved or converted, as by `to`."""

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """Parameters that are zero or on the meta device come out as zeros, also from `to_empty`."""
        new = [name for name, parameter in self.named_parameters() if _is_new(parameter)]
        super()._apply(fn, recurse)
        for name in new:
            self.get_parameter(name).data.zero_()
        self.on_moved()
        return self

    def __setattr__(self, name: str, value: Any) -> None:
        if name == _HF_INITIALISED and value:
            for parameter in map(self.get_parameter, self._allocated):
                if not getattr(parameter, _HF_INITIALISED, False):
                    parameter.data.zero_()
            self._allocated = frozenset()
        elif isinstance(value, nn.Parameter):
            old = getattr(self, name, None)
            if isinstance(old, nn.Parameter) and old.is_meta:
                value.requires_grad_(old.requires_grad)
                self._allocated |= {name}
        super().__setattr__(name, value)

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *arguments: Any, **options: Any) -> None:
        super()._load_from_state_dict(state_dict, prefix, *arguments, **options)
        self._allocated = frozenset(name for name in self._allocated if prefix + name not in state_dict)


def _is_new(parameter: Tensor) -> bool:
    """Whether a parameter has no values yet, or only zeros that can be read without waiting for a device."""
    return parameter.is_meta or (type(parameter) is nn.Parameter and parameter.is_cpu and not parameter.any())
