"""Verifies an exported file against the model's wrappers and SB3's ``normalize_obs`` and ``predict``."""

from collections.abc import Callable
from copy import deepcopy
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv, VecEnvWrapper, VecFrameStack

from sb3_latent.export.policy_module import MASK_INPUT, get_input_name
from sb3_latent.export.stateful_policy_module import STATE_INPUT, StateLayout
from sb3_latent.features.base_extractor import find_extractors
from sb3_latent.sensors.history import SensorHistoryWrapper
from sb3_latent.space_utils import Subspaces, get_flat_sizes, get_subspaces, merge_subspaces
from sb3_latent.vec_env.normalization import Normalization, NormalizerStatistics

InferenceFunction = Callable[[dict[str, np.ndarray]], list[np.ndarray]]

_BATCH_SIZE = 256
_ENV_COUNT, _MIN_EPISODE_LENGTH = 4, 24


class InputSampler:
    """Samples action masks, and raw observations at many magnitudes around the model's typical input."""

    def __init__(self, model: Any, normalization: Normalization, mask_size: int) -> None:
        self._generator, self._mask_size = np.random.default_rng(0), mask_size
        self._center_and_scale: dict[Any, np.ndarray] = {}  # by observation key, with shape (2, channels)
        for key, subspace in get_subspaces(model.observation_space).items():
            self._center_and_scale[key] = normalization.get_inverse_transform({key: subspace})
            if isinstance(subspace, spaces.Box) and not any(key in stage.moments for stage in normalization.stages):
                self._center_and_scale[key][0] = np.clip(0, subspace.low, subspace.high).ravel()
        for extractor in find_extractors(model.policy):
            if (scaling := extractor.spec.scaling) and extractor.model_subspaces:
                blocks = np.split(
                    np.array([scaling.center, scaling.scale]),
                    np.cumsum(get_flat_sizes(extractor.model_subspaces))[:-1],
                    axis=1,
                )
                self._center_and_scale.update(zip(extractor.model_subspaces, blocks, strict=True))

    def sample_observations(
        self, subspaces: Subspaces, batch_size: int, layout: StateLayout | None = None
    ) -> dict[Any, np.ndarray]:
        """
        Return a batch of raw values for each of ``subspaces``.

        :param layout: If ``subspaces`` are those of one reading, locates them in the model's observation.
        """
        observations = {}
        for key, subspace in subspaces.items():
            if isinstance(subspace, spaces.Box) and np.issubdtype(subspace.dtype, np.floating):
                newest_frame = self._get_center_and_scale(key, layout)[:, -int(np.prod(subspace.shape)) :]
                center, scale = newest_frame.reshape(2, *subspace.shape)
                shape = (batch_size, *subspace.shape)
                samples = self._generator.standard_normal(shape) * 10 ** self._generator.uniform(-2, 0.5, shape)
                observations[key] = (center + scale * samples).astype(np.float32)
            else:
                seeded_space = deepcopy(subspace)
                seeded_space.seed(int(self._generator.integers(2**31)))
                observations[key] = np.stack([seeded_space.sample() for _ in range(batch_size)])
        return observations

    def _get_center_and_scale(self, key: Any, layout: StateLayout | None) -> np.ndarray:
        history = layout and layout.history
        if not history or key not in history[1].parts:
            return self._center_and_scale[key]
        history_key, space = history
        reading = space.window.newest_reading(self._center_and_scale[history_key])
        return dict(
            zip(space.parts, np.split(reading, np.cumsum(get_flat_sizes(space.parts))[:-1], axis=1), strict=True)
        )[key]

    def sample_masks(self, batch_size: int) -> dict[str, np.ndarray]:
        """Return MaskablePPO's mask under its input name, or an empty dict for another algorithm."""
        return {MASK_INPUT: self._generator.random((batch_size, self._mask_size)) < 0.8} if self._mask_size else {}


def to_onnx_inputs(observations: dict[Any, np.ndarray]) -> dict[str, np.ndarray]:
    return {get_input_name(key): values for key, values in observations.items()}


def verify_stateless_export(
    run_onnx: InferenceFunction, model: Any, normalization: Normalization, sampler: InputSampler
) -> bool:
    """Return whether ``run_onnx`` matches ``model.predict`` on a large batch and on a single observation."""
    for batch_size in (_BATCH_SIZE, 1):
        observations = sampler.sample_observations(get_subspaces(model.observation_space), batch_size)
        masks = sampler.sample_masks(batch_size)
        (actual,) = run_onnx({**to_onnx_inputs(observations), **masks})
        for stage in normalization.stages:
            observations = _normalize_with_sb3(observations, stage)
        expected, _ = model.predict(observations.get(None, observations), deterministic=True, **masks)
        if not _are_actions_close(actual, expected, model.action_space):
            return False
    return True


def verify_stateful_export(
    run_onnx: InferenceFunction,
    model: Any,
    normalization: Normalization,
    sampler: InputSampler,
    layout: StateLayout,
    state_size: int,
) -> bool:
    """
    Return whether ``run_onnx`` matches ``model.predict`` over two episodes in each of several environments.

    The environments receive the exported policy's actions, so that a near tie cannot make the histories diverge.
    """
    episode_length = (
        _MIN_EPISODE_LENGTH + layout.frame_count + (layout.history[1].window.length if layout.history else 0)
    )
    subspaces, reading_count = layout.reading_subspaces, 2 * episode_length + 3  # two episodes and three resets
    replay_envs = [
        _ReplayEnv(
            subspaces, model.action_space, sampler.sample_observations(subspaces, reading_count, layout), episode_length
        )
        for _ in range(_ENV_COUNT)
    ]
    env = _make_vec_env(replay_envs, normalization, layout)
    observations, lstm_state, episode_starts = env.reset(), None, np.ones(_ENV_COUNT, bool)
    state, action_pairs = np.zeros((_ENV_COUNT, state_size), np.float32), []
    for _ in range(2 * episode_length):
        masks = sampler.sample_masks(_ENV_COUNT)
        readings = {key: np.stack([replay_env.reading[key] for replay_env in replay_envs]) for key in subspaces}
        state = np.where(episode_starts[:, None], np.float32(0), state)
        actual, state = run_onnx({**to_onnx_inputs(readings), **masks, STATE_INPUT: state})
        expected, lstm_state = model.predict(observations, lstm_state, episode_starts, deterministic=True, **masks)
        action_pairs.append((actual, expected))
        observations, _, episode_starts, _ = env.step(actual)
    actual, expected = map(np.concatenate, zip(*action_pairs, strict=True))
    return _are_actions_close(actual, expected, model.action_space)


class _ReplayEnv(gym.Env):
    """Returns the rows of ``readings`` in order, and ignores the actions."""

    def __init__(
        self, subspaces: Subspaces, action_space: spaces.Space, readings: dict[Any, np.ndarray], episode_length: int
    ) -> None:
        self.observation_space, self.action_space = merge_subspaces(subspaces), action_space
        self._readings, self._episode_length, self._row_index = readings, episode_length, -1

    def _read_next_row(self) -> Any:
        self._row_index += 1
        self.reading = {key: values[self._row_index] for key, values in self._readings.items()}
        return self.reading.get(None, self.reading)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict]:
        self._remaining_steps = self._episode_length
        return self._read_next_row(), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict]:
        self._remaining_steps -= 1
        return self._read_next_row(), 0.0, False, self._remaining_steps == 0, {}


class _FrozenVecNormalize(VecEnvWrapper):
    """Applies constant statistics through SB3's ``normalize_obs``, and leaves the observation space unchanged."""

    def __init__(self, venv: VecEnv, stage: NormalizerStatistics) -> None:
        super().__init__(venv)
        self._stage = stage

    def _normalize_observations(self, observations: Any) -> Any:
        by_key = _normalize_with_sb3(
            observations if isinstance(observations, dict) else {None: observations}, self._stage
        )
        return by_key.get(None, by_key)

    def reset(self) -> Any:
        return self._normalize_observations(self.venv.reset())

    def step_wait(self) -> Any:
        observations, rewards, dones, infos = self.venv.step_wait()
        return self._normalize_observations(observations), rewards, dones, infos


def _make_vec_env(envs: list[_ReplayEnv], normalization: Normalization, layout: StateLayout) -> VecEnv:
    """Wrap ``envs`` in the history, the normalizers and the frame stack that the model was trained with."""
    history = layout.history
    wrap_env = partial(SensorHistoryWrapper, length=history[1].window.length) if history else lambda env: env
    vec_env: VecEnv = DummyVecEnv([partial(wrap_env, env) for env in envs])
    inner_stages = [stage for stage in normalization.stages if stage.matches_shapes(layout.frame_subspaces)]
    for stage in inner_stages:
        vec_env = _FrozenVecNormalize(vec_env, stage)
    if layout.frame_count > 1:
        vec_env = VecFrameStack(vec_env, layout.frame_count, channels_order="first")
    for stage in normalization.stages[len(inner_stages) :]:
        vec_env = _FrozenVecNormalize(vec_env, stage)
    return vec_env


def _normalize_with_sb3(observations: dict[Any, np.ndarray], stage: NormalizerStatistics) -> dict[Any, np.ndarray]:
    values = dict(observations)
    for key in stage.moments.keys() & values.keys():
        # A normalizer inside a frame stack applies to each frame separately.
        mean = stage.moments[key][0]
        axis = int(np.argmax(np.not_equal(values[key].shape[1:], mean.shape))) + 1 if mean.ndim else 0
        frames = np.split(values[key], values[key][0].size // mean.size, axis)
        values[key] = np.concatenate([stage.to_vec_normalize(key).normalize_obs(frame) for frame in frames], axis)
    return values


def _are_actions_close(actual: np.ndarray, expected: np.ndarray, action_space: spaces.Space) -> bool:
    if actual.shape != expected.shape:
        return False
    if isinstance(action_space, spaces.Box):
        return np.allclose(actual, expected, rtol=0, atol=1e-3 * (action_space.high - action_space.low))
    mismatch_count = (actual != expected).reshape(len(expected), -1).any(axis=1).sum()
    return mismatch_count <= len(expected) // 100  # rounding errors can change the argmax of a near tie
