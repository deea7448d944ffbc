"""The extractor trains on a ``VecEnv`` without introspection, as stock SB3 does."""

from types import SimpleNamespace

import pytest
from helpers import RandomEnv, make_model
from stable_baselines3 import DQN
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv, VecEnvWrapper


class PoolAdapter(VecEnvWrapper):
    """As in EnvPool's adapter, the wrapped object is not a ``VecEnv``."""

    def __init__(self):
        env = DummyVecEnv([RandomEnv])
        names = ("num_envs", "observation_space", "action_space", "reset", "step_async", "step_wait", "seed")
        super().__init__(SimpleNamespace(**{name: getattr(env, name) for name in names}))

    def reset(self):
        return self.venv.reset()

    def step_wait(self):
        return self.venv.step_wait()


class SimulatorVecEnv(VecEnv):
    def __init__(self):
        self.simulator = DummyVecEnv([RandomEnv])
        super().__init__(1, self.simulator.observation_space, self.simulator.action_space)

    def reset(self):
        return self.simulator.reset()

    def step_async(self, actions):
        self.simulator.step_async(actions)

    def step_wait(self):
        return self.simulator.step_wait()

    def get_attr(self, attr_name, indices=None):
        raise AttributeError(attr_name)

    def raise_not_implemented(self, *args, **kwargs):
        raise NotImplementedError

    close = set_attr = env_method = env_is_wrapped = raise_not_implemented


@pytest.mark.filterwarnings("ignore:The `render_mode`")
@pytest.mark.parametrize("env_class", [PoolAdapter, SimulatorVecEnv])
@pytest.mark.parametrize("options", [{}, dict(rollout_steps=20)])
def test_trains(env_class, options):
    assert make_model(DQN, env_class(), **options).learn(40)._n_updates > 0
