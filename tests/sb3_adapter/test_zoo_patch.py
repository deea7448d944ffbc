"""Zoo experiments that name this package's classes: replay buffer contents, and the trials of ``--optimize``."""

import argparse
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from gymnasium.envs.registration import EnvSpec
from helpers import BOX, CONTINUOUS, DISCRETE, ROOT, RandomEnv, get_extractors
from rl_zoo3 import ALGOS
from rl_zoo3.exp_manager import ExperimentManager
from rl_zoo3.utils import create_test_env, get_saved_hyperparams
from stable_baselines3 import DQN
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm

from sb3_latent import pretrain_encoder

ENV_ID = "Random-v0"
DICT = spaces.Dict(level=spaces.Box(-1, 1, (1,)), position=BOX)
IMAGE = spaces.Box(0, 255, (36, 36, 3), np.uint8)


@pytest.fixture
def create_manager(monkeypatch):
    def create_experiment_manager(algo, observation_space, hyperparams=None, **options):
        action_space = DISCRETE if "dqn" in algo else CONTINUOUS
        spec = EnvSpec(ENV_ID, lambda: RandomEnv(observation_space, action_space))
        monkeypatch.setitem(gym.registry, ENV_ID, spec)
        config = str(ROOT / f"hyperparams/{algo}.yml")
        options = dict(config=config, n_timesteps=20, eval_freq=0, log_interval=-1, verbose=0, seed=0) | options
        return ExperimentManager(argparse.Namespace(), algo, ENV_ID, "logs", hyperparams=hyperparams, **options)

    return create_experiment_manager


def flatten_observation(observation, index=0):
    arrays = [observation[key] for key in sorted(observation)] if isinstance(observation, dict) else [observation]
    return np.concatenate([np.ravel(array[index]) for array in arrays])


class TransitionRecorder(BaseCallback):
    """Records the observations that the agent receives, and the unnormalized rewards."""

    def _on_training_start(self):
        self.observations, self.next_observations, self.rewards = [flatten_observation(self.model._last_obs)], [], []

    def _on_step(self):
        self.observations.append(flatten_observation(self.locals["new_obs"]))
        terminal_observation = self.locals["infos"][0].get("terminal_observation")
        self.next_observations.append(
            self.observations[-1] if terminal_observation is None else flatten_observation(terminal_observation, ...)
        )
        self.rewards.append(self.model.get_vec_normalize_env().get_original_reward()[0])
        return True


@pytest.mark.parametrize(
    ("algo", "observation_space", "frame_stack"),
    [
        ("dqn", spaces.Box(-1, 1, (1,)), 4),
        ("dqn", BOX, 4),
        ("dqn", spaces.Discrete(5), None),
        ("dqn", IMAGE, 2),
        ("dqn", DICT, None),
        ("dqn", DICT, 2),
        ("dqn", spaces.Dict(mode=spaces.Discrete(3), position=BOX), None),
        ("dqn", spaces.Dict(camera=IMAGE, position=BOX), None),
        ("qrdqn", BOX, 4),
        ("qrdqn", DICT, 2),
    ],
)
def test_default_entry_samples_three_step_transitions(algo, observation_space, frame_stack, create_manager):
    hyperparams = dict(frame_stack=frame_stack, gamma=0.9, learning_starts=16, buffer_size=50, batch_size=4)
    model, recorder = create_manager(algo, observation_space, hyperparams).setup_experiment()[0], TransitionRecorder()
    model.learn(20, recorder)
    assert model._n_updates > 0

    samples = model.replay_buffer._get_samples(np.arange(20))
    for first in range(20):
        last = min(first + 2, first // 8 * 8 + 7, 19)  # episodes have eight steps
        expected_return = sum(0.9**offset * reward for offset, reward in enumerate(recorder.rewards[first : last + 1]))
        assert flatten_observation(samples.observations, first).tolist() == recorder.observations[first].tolist()
        assert flatten_observation(samples.next_observations, first).tolist() == (
            recorder.next_observations[last].tolist()
        )
        assert samples.rewards[first].item() == pytest.approx(expected_return)
        assert samples.discounts[first].item() == pytest.approx(0.9 ** (last - first + 1))
    assert not samples.dones.any()  # truncation is not termination


@pytest.mark.parametrize("algo", sorted(ALGOS.keys() - {"dqn", "qrdqn"}))
def test_default_entry_trains_on_stacked_observations(algo, create_manager):
    hyperparams = dict(frame_stack=2)
    if issubclass(ALGOS[algo], OffPolicyAlgorithm):
        hyperparams.update(learning_starts=8, buffer_size=50, batch_size=4)
    elif algo not in ("a2c", "ars"):
        hyperparams.update(n_steps=10, batch_size=10)
    observation_space = BOX if algo == "crossq" else DICT  # CrossQ does not support Dict observations
    model = create_manager(algo, observation_space, hyperparams).setup_experiment()[0]
    initial_weights = model.policy.parameters_to_vector()
    assert (model.learn(10).policy.parameters_to_vector() != initial_weights).any()


def test_saved_normalizer_has_no_overrides(create_manager):
    create_manager("dqn", spaces.Discrete(5)).setup_experiment()[0].get_vec_normalize_env().save("vecnormalize.pkl")
    assert b"sb3_latent" not in Path("vecnormalize.pkl").read_bytes()


def test_stacked_dict_run_evaluates_loads_and_continues(create_manager):
    hyperparams = dict(frame_stack=2, learning_starts=8, buffer_size=50)
    manager = create_manager("dqn", DICT, hyperparams, eval_freq=10, save_replay_buffer=True)
    manager.learn(model := manager.setup_experiment()[0])
    manager.save_trained_model(model)

    saved_hyperparams, stats_path = get_saved_hyperparams(manager.params_path)
    env = create_test_env(ENV_ID, stats_path=stats_path, should_render=False, hyperparams=saved_hyperparams)
    best_model = DQN.load(f"{manager.save_path}/best_model.zip")
    env.step(best_model.predict(env.reset())[0])
    assert best_model.replay_buffer.n_steps == 3

    manager = create_manager("dqn", DICT, hyperparams, trained_agent=f"{manager.params_path}.zip")
    model, recorder = manager.setup_experiment()[0], TransitionRecorder()
    model.learn(8, recorder)
    stored = [flatten_observation(model.replay_buffer.observations, index) for index in range(20, 28)]
    np.testing.assert_array_equal(stored, recorder.observations[:8])


def test_stack_around_normalized_observations_is_rejected(create_manager):
    with pytest.raises(ValueError, match=r"VecFrameStack around VecNormalize with norm_obs=True.*vec_env_wrapper"):
        create_manager("dqn", BOX, dict(frame_stack=2, normalize=True)).setup_experiment()
    stack = [{"stable_baselines3.common.vec_env.VecFrameStack": {"n_stack": 2}}]
    create_manager("dqn", BOX, dict(vec_env_wrapper=stack, normalize=True)).setup_experiment()[0].learn(20)


def test_stock_experiment_is_not_patched(create_manager):
    create_manager("dqn", BOX).setup_experiment()
    stock_manager = create_manager("dqn", BOX, dict(policy="MlpPolicy"))
    stock_manager.setup_experiment()
    assert stock_manager.create_envs.__func__ is ExperimentManager.create_envs
    assert ExperimentManager.create_envs.__module__ == "rl_zoo3.exp_manager"


@pytest.fixture
def trial_models(monkeypatch):
    """The models of the trials, which are not trained."""
    models = []
    for algo in ("dqn", "a2c"):
        monkeypatch.setattr(ALGOS[algo], "learn", lambda model, *args, **kwargs: models.append(model))
    return models


def run_trials(manager):
    manager.optimize_hyperparameters, manager.n_trials, manager.no_optim_plots = True, 2, True
    manager.setup_experiment()
    manager.hyperparameters_optimization()


@pytest.mark.parametrize(
    ("import_statement", "policy", "extractor_class"),
    [
        ("", "sb3_latent.policies.LatentActorCriticPolicy", None),
        ("import sb3_latent", "MlpPolicy", "sb3_latent.LatentAugmentedExtractor"),
        ("from sb3_latent.extractor import LatentAugmentedExtractor", "MlpPolicy", "LatentAugmentedExtractor"),
    ],
    ids=["policy_class", "extractor_from_package", "extractor_from_module"],
)
def test_trials_keep_the_named_encoder(import_statement, policy, extractor_class, create_manager, trial_models):
    encoder = pretrain_encoder(BOX, latent_dim=5, max_steps=1)
    encoder.save("encoder.pt")
    class_argument = f"features_extractor_class={extractor_class}" if extractor_class else ""
    Path("config.py").write_text(
        f"{import_statement}\n"
        f"kwargs = dict(net_arch=[7], features_extractor_kwargs=dict(encoder='encoder.pt'), {class_argument})\n"
        f"hyperparams = dict(default=dict(policy={policy!r}, n_timesteps=20, policy_kwargs=kwargs))"
    )
    options = dict(config="config.py", storage="study.log", study_name="study")
    run_trials(create_manager("a2c", BOX, **options))
    retrained_model = create_manager("a2c", BOX, trial_id=1, **options).setup_experiment()[0]

    models = [*trial_models, retrained_model]
    assert [[extractor.encoder for extractor in get_extractors(model)] for model in models] == [[encoder]] * 3
    assert retrained_model.policy.net_arch == trial_models[1].policy.net_arch != [7]


def test_trial_buffer_has_the_sampled_gamma(create_manager, trial_models):
    run_trials(create_manager("dqn", DICT))
    assert len({model.gamma for model in trial_models}) == 2
    for model in trial_models:
        assert (model.replay_buffer.n_steps, model.replay_buffer.gamma) == (3, model.gamma)
        assert isinstance(model.policy.optimizer, th.optim.AdamW)
