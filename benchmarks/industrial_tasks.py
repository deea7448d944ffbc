"""
Process plants of target-gym 0.6.1 (MIT licence), in their scored configurations. Importing this module registers them.

target-gym needs JAX and Gymnasium below 1.4, so install it in a separate virtual environment.
"""

from functools import cache

import gymnasium as gym
import jax
import numpy as np
from gymnasium import spaces
from target_gym import registry

PLANT_NAMES = {"Cstr-v0": "cstr", "Distillation-v0": "distillation", "BoilerDrum-v0": "boiler_drum"}


class CompiledPlant:
    """The JIT-compiled functions of one plant. Its state is the pair of a random key and target-gym's state."""

    def __init__(self, name: str) -> None:
        spec = registry.get(name)
        self.env, self.params = spec.make_env(), spec.make_test_params()
        self.reset, self.step = jax.jit(self._reset), jax.jit(self._step)

    def _reset(self, seed):
        reset_key, step_key = jax.random.split(jax.random.PRNGKey(seed))
        observation, plant_state = self.env.reset_env(reset_key, self.params)
        return (step_key, plant_state), observation

    def _step(self, state, action):
        step_key, next_key = jax.random.split(state[0])
        observation, plant_state, reward, terminated, _ = self.env.step_env(step_key, state[1], action, self.params)
        # One output array costs one device-to-host conversion.
        return (next_key, plant_state), jax.numpy.hstack([observation, reward, terminated])


get_compiled_plant = cache(CompiledPlant)


class TargetGymEnv(gym.Env):
    """A Gymnasium interface that, unlike target-gym's own, is compiled and draws new noise in each step."""

    def __init__(self, name: str) -> None:
        self.plant = get_compiled_plant(name)
        action_space = self.plant.env.action_space(self.plant.params)
        low, high = (np.full(action_space.shape, bound, np.float32) for bound in (action_space.low, action_space.high))
        self.action_space = spaces.Box(low, high)
        self.observation_space = spaces.Box(-np.inf, np.inf, self.plant.reset(0)[1].shape)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state, observation = self.plant.reset(self.np_random.integers(2**31 - 1))
        self.remaining_steps = int(self.plant.params.max_steps_in_episode)
        return np.array(observation, np.float32), {}

    def step(self, action):
        self.state, outputs = self.plant.step(self.state, np.asarray(action, np.float32))
        outputs = np.array(outputs, np.float32)
        self.remaining_steps -= 1
        return outputs[:-2], float(outputs[-2]), bool(outputs[-1]), self.remaining_steps == 0, {}


for env_id, plant_name in PLANT_NAMES.items():
    gym.register(env_id, TargetGymEnv, kwargs={"name": plant_name})
