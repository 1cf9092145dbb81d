"""Adam on PyTorch, as one fused kernel."""

import itertools

import torch
from torch import Tensor

from goalrl.networks.compute import adam
from goalrl.torch import runtime


class Adam(adam.Adam):
    """Calls the kernel of `torch.optim.Adam(fused=True)`, whose wrapping costs more than a small network's step."""

    runtime = runtime
    variables: list[Tensor]
    means: list[Tensor]

    def zeros_like(self, variable: Tensor, shape: tuple[int, ...] | None = None) -> Tensor:
        return torch.zeros_like(variable) if shape is None else variable.new_zeros(shape)

    def refresh(self) -> None:
        super().refresh()
        for variable, mean in zip(self.variables, self.means, strict=True):
            if variable.stride() != mean.stride():  # The kernel walks the memory of both in step.
                variable.data = torch.empty_like(mean, dtype=variable.dtype, device=variable.device).copy_(
                    variable.data
                )

    def differentiate(self, loss: adam.Loss) -> tuple[adam.Scored, list[Tensor]]:
        with torch.enable_grad():
            result = loss()
        if not runtime.is_trainable(result[0]):
            return result, [None] * len(self.variables)
        return result, list(torch.autograd.grad(result[0], self.variables, allow_unused=True))

    def apply(self, gradients: list[Tensor], rates: list[adam.Rate]) -> None:
        # The kernel walks memory in order, and a convolution's gradient may come in another.
        gradients = [
            gradient if gradient.stride() == variable.stride() else torch.empty_like(variable).copy_(gradient)
            for gradient, variable in zip(gradients, self.variables, strict=True)
        ]
        if self.max_gradient_norm is not None:
            norm = torch.nn.utils.get_total_norm(gradients)
            gradients = torch._foreach_mul(gradients, self.max_gradient_norm / norm.clamp(self.max_gradient_norm))
        self.count += 1
        for _, group in itertools.groupby(enumerate(rates), key=lambda entry: id(entry[1])):
            places = [place for place, _ in group]
            span = slice(places[0], places[-1] + 1)
            torch._fused_adam_(
                *(self.variables[span], gradients[span], self.means[span], self.squares[span]),
                *([], [self.count] * len(places)),
                lr=rates[span.start],
                beta1=adam.BETAS[0],
                beta2=adam.BETAS[1],
                weight_decay=0.0,
                eps=adam.EPSILON,
                amsgrad=False,
                maximize=False,
            )
