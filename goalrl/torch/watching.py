"""What a user may change in a PyTorch module, and which modules and weights the fast path can take."""

import operator

import numpy as np
import torch
from torch import Tensor, nn

from goalrl.fused.trace import UnfitError
from goalrl.networks.compute import watching
from goalrl.networks.compute.compiling import Traceable

HOOKS = "_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks"
_own_hooks = operator.attrgetter(*HOOKS)
_GLOBAL_HOOKS = [getattr(nn.modules.module, f"_global{name}") for name in HOOKS]
_requires_grad, _gradient_hooks = operator.attrgetter("requires_grad"), operator.attrgetter("_backward_hooks")


def is_called_plainly(module: nn.Module) -> bool:
    return not (any(_own_hooks(module)) or any(_GLOBAL_HOOKS) or "forward" in vars(module))


class Watch(watching.Watch):
    def note(self, part: nn.Module | Tensor) -> None:
        if not self._parts:
            for hooks in _GLOBAL_HOOKS:
                self.note_size(hooks)
        if isinstance(part, Tensor):
            for probe in (Tensor.data_ptr, Tensor.is_contiguous, _requires_grad, _gradient_hooks):
                self.note_result(probe, part)
            if part._backward_hooks is not None:
                self.note_size(part._backward_hooks)
            return
        for table in (*_own_hooks(part), part._modules, part._parameters):
            self.note_size(table)
        is_layer = isinstance(part, Traceable)
        self.note_entries(vars(part), ["forward", *(part.option_names if is_layer else ["compute"])])
        for table in (part._modules, part._parameters):
            self.note_entries(table, table)
            for child in table.values():
                if child is not None:
                    self.add(child)


class Memory:
    """Lends variables to the fast path."""

    def __init__(self) -> None:
        self._addresses: set[int] = set()

    def share(self, variable: Tensor) -> np.ndarray:
        is_plain = type(variable) in (Tensor, nn.Parameter) and variable.dtype is torch.float32
        if not (is_plain and variable.is_cpu and variable.is_contiguous()) or variable.data_ptr() in self._addresses:
            raise UnfitError("its weights are not plain float32 on the CPU")
        if variable._backward_hooks:
            raise UnfitError("one of its weights has a gradient hook")
        self._addresses.add(variable.data_ptr())
        return variable.detach().numpy()

    def refresh(self) -> bool:
        """PyTorch writes in place, and `Watch` sees a weight that moves."""
        return True
