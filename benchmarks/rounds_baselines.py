"""The external baselines of learning in rounds. DroQ needs sbx-rl."""

from collections.abc import Callable
from functools import partial

from rounds_tasks import Task
from sb3_contrib import CrossQ
from stable_baselines3 import DQN
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import ConvertCallback
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

from sb3_latent import SensorHistoryWrapper

HISTORY_LENGTH = 4
# With the default entropy weight of 1 and normalized rewards, DroQ hardly learns in a few thousand steps. These values,
# with raw rewards, were the best of three on the four tanks, the pendulum and lane keeping.
_TUNED_SETTINGS = dict(learning_rate=1e-3, ent_coef="auto_0.1", learning_starts=100)
_RAW_REWARD_BASELINES = "droq", "crossq"


def create_droq(env: VecNormalize, **settings) -> BaseAlgorithm:
    from sbx import SAC

    policy_kwargs = dict(dropout_rate=0.01, layer_norm=True)
    return SAC("MlpPolicy", env, gradient_steps=20, policy_delay=20, policy_kwargs=policy_kwargs, **settings)


# RL Zoo has no entry for these tasks, so DQN runs with those for CartPole and for Acrobot. Exploration lasts as many
# steps as it does there.
_CARTPOLE_DQN = dict(
    learning_rate=2.3e-3, batch_size=64, learning_starts=1_000, target_update_interval=10, train_freq=256,
    gradient_steps=128, exploration_fraction=8_000 / 30_000, exploration_final_eps=0.04,
)  # fmt: skip
_ACROBOT_DQN = dict(
    learning_rate=6.3e-4, batch_size=128, learning_starts=0, target_update_interval=250, train_freq=4,
    gradient_steps=-1, exploration_fraction=12_000 / 30_000, exploration_final_eps=0.1,
)  # fmt: skip
BASELINES = {
    "droq": partial(create_droq, **_TUNED_SETTINGS),
    "droq-untuned": partial(create_droq, learning_starts=100),
    "crossq": partial(CrossQ, "MlpPolicy", **_TUNED_SETTINGS),
    "dqn-cartpole": partial(DQN, "MlpPolicy", policy_kwargs=dict(net_arch=[256, 256]), **_CARTPOLE_DQN),
    "dqn-acrobot": partial(DQN, "MlpPolicy", policy_kwargs=dict(net_arch=[256, 256]), **_ACROBOT_DQN),
}


def train_baseline(name: str, task: Task, seed: int, is_solved: Callable) -> None:
    """:param is_solved: Maps an environment factory, a prediction function and the step count to a boolean."""

    def make_env():
        return SensorHistoryWrapper(task.make_env(), HISTORY_LENGTH) if task.needs_history else task.make_env()

    env = VecNormalize(DummyVecEnv([make_env]), norm_reward=name not in _RAW_REWARD_BASELINES)
    model = BASELINES[name](env, seed=seed)

    def predict(observations):
        return model.predict(env.normalize_obs(observations), deterministic=True)[0]

    def should_continue(*_) -> bool:
        return bool(model.num_timesteps % task.interval) or not is_solved(make_env, predict, model.num_timesteps)

    model.learn(task.budget, ConvertCallback(should_continue))
