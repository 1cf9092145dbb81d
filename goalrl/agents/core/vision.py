"""The one image encoder that an agent's networks share. One loss trains it, as in DrQ-v2 (Yarats et al., 2022)."""

from collections.abc import Mapping, Sequence

import numpy as np

from goalrl import spaces
from goalrl.agents.core.declaring import Declarations, Loss
from goalrl.agents.core.transitions import Data
from goalrl.networks.coding.inputs import IMAGE_FEATURES, features_column
from goalrl.networks.perception import ImageFeatures, PretrainedFeatures
from goalrl.rows import Batch


class SharedVision:
    """Declares the network "encoder" for an agent that is built. The evaluated policy sees through its target."""

    def __init__(self, agent: Declarations, columns: Sequence[str], frozen: PretrainedFeatures | None) -> None:
        self._agent, self._frozen, self._columns = agent, frozen, columns
        self.optimizer = _training_loss(agent).optimizer
        sizes = {name: frozen.sizes[name] for name in columns} if frozen else {}
        keys = columns if isinstance(agent.env_spec.observation_space, spaces.Dict) else None
        encoder = agent.backend.ImageEncoder(
            agent.env_spec, observation_keys=keys, vision="shared", pretrained_sizes=sizes
        )
        for stage in agent.policy_network.stages:
            if isinstance(stage, ImageFeatures):  # The policy was trained before.
                encoder.load(stage.encoder.save())
        for network in agent.networks.values():
            network.inputs.encode = self._encode
        self.encoder = agent.add_network("encoder", encoder)
        self.optimizer.extend(lambda: agent.variables_of("encoder"))
        if agent.actor is not agent.policy_network:
            agent.policy_network.stages.put(ImageFeatures(agent.add_target(encoder)), first=True)
        agent.actor.stages.put(ImageFeatures(encoder), first=True)

    def blanks(self, batch: Batch) -> Batch:
        """Columns that keep the features' places in the inputs, until the update has computed them."""
        zeros = np.zeros((*batch["reward"].shape, IMAGE_FEATURES), np.float32)
        return dict.fromkeys(map(features_column, self._columns), zeros)

    def views(self, batch: Batch, known: Mapping[str, np.ndarray]) -> Data:
        """Of the windows' first and last rows, but for the columns that are `known` from other transitions."""
        names = [name for name in self._columns if batch[name] is not known.get(name)]
        return {
            part: self.encoder.views(self._row(batch, names, row), self._agent.generator)
            for part, row in (("observation", 0), ("next_observation", -1))
        }

    def observe(self, batch: Batch) -> None:
        self.encoder.observe(self._row(batch, self._columns, 0))

    def _row(self, batch: Batch, names: Sequence[str], row: int) -> Batch:
        columns = {name: batch[name][:, row] for name in names}
        return self._frozen.add_to(columns) if self._frozen else columns

    def _encode(self, columns: Batch) -> Batch:
        return self.encoder.encode(self._frozen.add_to(columns) if self._frozen else columns)


def _training_loss(agent: Declarations) -> Loss:
    """The critics', if they read the features. Else the first that trains a network which does."""

    def trained(loss: Loss) -> set[str]:
        owners = {name.partition("/")[0] if "/" in name else "policy" for name in loss.optimizer.names}
        return {name for name in owners - {*agent.auxiliaries, *agent.scalars} if agent.networks[name].inputs.encoded}

    return min(agent._losses, key=lambda loss: (not trained(loss), "critic_0" not in trained(loss)))
