"""Dense layers on whatever tensors an algorithm has."""

from goalrl.errors import UsageError
from goalrl.maths import Tensor
from goalrl.networks import blocks
from goalrl.networks.network import Network
from goalrl.settings import checked
from goalrl.spec import EnvSpec


class MLP(Network):
    """Joins the tensors that it is called on, which must hold `width` numbers in all, and gives `outputs`."""

    def __init__(self, env_spec: EnvSpec, *, width: int, outputs: int, **options: object) -> None:
        super().__init__(env_spec, **options)
        self.width = checked("inputs", width, int, low=1)
        hidden = blocks.hidden_layers(self, self.width)
        outputs = checked("outputs", outputs, int, low=1)
        self.stack = blocks.Chain(outputs, hidden, blocks.head(self, "head", hidden.size, outputs))

    def compute(self, *tensors: Tensor) -> Tensor:
        if sum(widths := [tensor.shape[-1] for tensor in tensors]) != self.width:
            raise UsageError(f"A network with {self.width} inputs was given tensors of the widths {widths}.")
        return self.stack(self.ops.concat(tensors))

    def arguments(self) -> dict[str, object]:
        return {**super().arguments(), "width": self.width, "outputs": self.stack.size}
