"""
Corrections to ``VecNormalize.get_original_obs()``, from which SB3 fills a replay buffer even if ``norm_obs`` is False.

Its result lacks the effect of ``VecFrameStack`` and ``VecTransposeImage``, which Zoo puts around ``VecNormalize``.
For a Discrete space, it also lacks the second axis that SB3 indexes at the end of an episode.
"""

from functools import partial
from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.vec_env import VecEnv, VecNormalize, unwrap_vec_normalize
from stable_baselines3.common.vec_env.base_vec_env import VecEnvObs, VecEnvStepReturn


def patch_original_observations(env: VecEnv) -> None:
    """Make ``get_original_obs()`` of the ``VecNormalize`` in ``env`` return the observations of ``env`` itself."""
    normalizer = unwrap_vec_normalize(env)
    if normalizer is not None and isinstance(normalizer.observation_space, spaces.Discrete):
        vars(normalizer).update(
            get_original_obs=partial(_get_original_column, normalizer),
            __getstate__=partial(_get_state_without_overrides, normalizer),
        )
    if normalizer is None or normalizer.observation_space == env.observation_space:
        return
    if normalizer.norm_obs:
        raise ValueError(
            f"An off-policy algorithm cannot fill its replay buffer under {type(env).__name__} around VecNormalize "
            "with norm_obs=True. Set `normalize: {norm_obs: false}`, or apply that wrapper before the normalization "
            "by listing it under vec_env_wrapper, in place of frame_stack."
        )
    vars(env).update(reset=partial(_reset_env, env, normalizer), step_wait=partial(_wait_for_step, env, normalizer))


def _get_original_column(normalizer: VecNormalize) -> np.ndarray:
    return np.array(normalizer.old_obs).reshape(-1, 1)


def _get_state_without_overrides(normalizer: VecNormalize) -> dict[str, Any]:
    state = type(normalizer).__getstate__(normalizer)
    del state["get_original_obs"], state["__getstate__"]
    return state


def _reset_env(env: VecEnv, normalizer: VecNormalize) -> VecEnvObs:
    observations = type(env).reset(env)
    vars(normalizer).update(old_obs=observations)
    return observations


def _wait_for_step(env: VecEnv, normalizer: VecNormalize) -> VecEnvStepReturn:
    result = type(env).step_wait(env)
    vars(normalizer).update(old_obs=result[0])
    return result
