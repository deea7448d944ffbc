"""
SB3's and sb3-contrib's policies with ``LatentAugmentedExtractor`` as their default extractor.

Name one as ``policy:`` in an RL Zoo file. Each also takes Dict observations.
"""

from typing import Any

import torch as th
from sb3_contrib.ars.policies import ARSLinearPolicy, ARSPolicy
from sb3_contrib.common.maskable.policies import MaskableActorCriticPolicy
from sb3_contrib.common.recurrent.policies import RecurrentActorCriticPolicy
from sb3_contrib.crossq.policies import CrossQPolicy
from sb3_contrib.qrdqn.policies import QRDQNPolicy
from sb3_contrib.tqc.policies import TQCPolicy
from stable_baselines3.common.policies import ActorCriticPolicy, BasePolicy
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.dqn.policies import DQNPolicy
from stable_baselines3.sac.policies import SACPolicy
from stable_baselines3.td3.policies import TD3Policy

from sb3_latent.extractor import LatentAugmentedExtractor
from sb3_latent.sb3_adapter.zoo_hook import install_zoo_hook

install_zoo_hook(__name__)


class _LatentPolicy(BasePolicy):
    """Supplies the extractor, and runs Adam and AdamW in their fused form."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **{"features_extractor_class": LatentAugmentedExtractor, **kwargs})
        # Set after construction: passing optimizer_kwargs would disable SB3's defaults, such as PPO's eps.
        if self.optimizer_kwargs.keys() & {"fused", "foreach", "differentiable"}:
            return
        for module in self.modules():
            optimizer = vars(module).get("optimizer")
            if optimizer is not None and type(optimizer) in (th.optim.Adam, th.optim.AdamW):
                for group in optimizer.param_groups:
                    group["fused"] = True


class _LatentARS(BasePolicy):
    """ARS policies take no extractor arguments of their own."""

    def __init__(
        self,
        *args: Any,
        features_extractor_class: type[BaseFeaturesExtractor] = LatentAugmentedExtractor,
        features_extractor_kwargs: dict[str, Any] | None = None,
        **kwargs: Any,
    ) -> None:
        self._constructor_kwargs: dict[str, Any] = dict(
            kwargs,
            features_extractor_class=features_extractor_class,
            features_extractor_kwargs=features_extractor_kwargs,
        )
        super().__init__(*args, **kwargs)

    def make_features_extractor(self) -> BaseFeaturesExtractor:
        self.features_extractor_class = self._constructor_kwargs["features_extractor_class"]
        self.features_extractor_kwargs = self._constructor_kwargs["features_extractor_kwargs"] or {}
        return super().make_features_extractor()

    def _get_constructor_parameters(self) -> dict[str, Any]:
        spaces = dict(observation_space=self.observation_space, action_space=self.action_space)
        return dict(self._constructor_kwargs, **spaces, features_extractor_kwargs=self.features_extractor_kwargs)


def supplies_extractor(policy: type) -> bool:
    """Return whether ``policy`` derives from a policy class of this module."""
    return issubclass(policy, _LatentPolicy | _LatentARS)


class LatentDQNPolicy(_LatentPolicy, DQNPolicy):
    """For DQN."""


class LatentQRDQNPolicy(_LatentPolicy, QRDQNPolicy):
    """For QRDQN."""


class LatentActorCriticPolicy(_LatentPolicy, ActorCriticPolicy):
    """For PPO, A2C and TRPO."""


class LatentRecurrentActorCriticPolicy(_LatentPolicy, RecurrentActorCriticPolicy):
    """For RecurrentPPO."""


class LatentMaskableActorCriticPolicy(_LatentPolicy, MaskableActorCriticPolicy):
    """For MaskablePPO."""


class LatentSACPolicy(_LatentPolicy, SACPolicy):
    """For SAC."""


class LatentTD3Policy(_LatentPolicy, TD3Policy):
    """For TD3 and DDPG."""


class LatentTQCPolicy(_LatentPolicy, TQCPolicy):
    """For TQC."""


class LatentCrossQPolicy(_LatentPolicy, CrossQPolicy):
    """For CrossQ."""


class LatentARSPolicy(_LatentARS, ARSPolicy):
    """For ARS, with hidden layers."""


class LatentARSLinearPolicy(_LatentARS, ARSLinearPolicy):
    """For ARS, linear in the observation and the latent."""
