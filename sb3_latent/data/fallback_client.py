"""Access to the ``FallbackControllerWrapper`` of each environment of a ``VecEnv``, in the ``VecEnv``'s action units."""

from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.vec_env import VecEnv

from sb3_latent.vec_env.wrapper_description import describe_wrappers, parse_chains
from sb3_latent.vec_env.wrapper_order import check_fallback_order
from sb3_latent.window import decode_box_actions, encode_actions


class FallbackClient:
    def __init__(self, env: VecEnv) -> None:
        self._env, self._plant_action_space = env, env.get_attr("plant_action_space", [0])[0]

    @staticmethod
    def find(env: VecEnv) -> "FallbackClient | None":
        """Return None if ``env`` has no fallback controller."""
        chains = parse_chains(describe_wrappers(env))
        for chain in chains:
            check_fallback_order(chain)
        return FallbackClient(env) if any(wrapper.kind == "fallback" for chain in chains for wrapper in chain) else None

    def get_controller_actions(self) -> np.ndarray:
        return self._convert_actions(self._env.env_method("get_controller_action"))

    def get_applied_actions(self, infos: list[dict[str, Any]]) -> np.ndarray:
        return self._convert_actions([info["applied_action"] for info in infos])

    def _convert_actions(self, actions: list[Any]) -> np.ndarray:
        """Invert any ``RescaleAction`` outside the fallback."""
        space = self._env.action_space
        if not isinstance(space, spaces.Box) or space == self._plant_action_space:
            return np.array(actions)
        return decode_box_actions(encode_actions(np.array(actions), self._plant_action_space), space)
