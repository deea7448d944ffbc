from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from helpers import TOY_STUDY
from linear_plant import LinearPlant
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecCheckNan

from sb3_latent import FallbackControllerWrapper, compare
from sb3_latent.comparison.executors.base_executor import BaseExecutor
from sb3_latent.comparison.jobs.learning_cost import read_learning_cost
from sb3_latent.comparison.jobs.rounds_job import count_rounds
from sb3_latent.surrogate.algorithms import ALGORITHMS


def test_rounds_are_evaluated_and_their_cost_is_recorded(monkeypatch, shorten_model_fits):
    def run_jobs_in_process(executor, jobs, *arguments):  # a worker would not have the shortened fits
        return ((job, job(".", lambda: None)) for job in jobs)

    monkeypatch.setattr(BaseExecutor, "run_jobs", run_jobs_in_process)
    monkeypatch.setitem(ALGORITHMS, "ppo", replace(ALGORITHMS["ppo"], step_count=1))
    options = dict(n_timesteps=200, seeds=1, threshold=-2_000, stop_when_solved=True, progress_bar=False)
    arm = compare("ppo", "Pendulum-v1", arms=["rounds"], **options)["arms"]["rounds"]
    (run,) = arm["runs"]
    assert (run["timesteps"], run["solved_at"], run["learning_steps"]) == ([100], 100, 100)
    assert -1_700 < run["learning_return"] < -100 and "worst_episode_return" not in run
    assert "after each round" in Path("report/report.md").read_text(encoding="utf-8")
    assert PPO.load(Path("report", arm["best_model"]["path"])).observation_space.shape == (3,)


def test_round_count_grows_slowly():
    assert [count_rounds(count) for count in (100, 401, 1_000)] == [1, 5, 8]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (dict(algo="a2c"), "algo for pretrain_policy"),
        (dict(n_timesteps=50), "at least 100"),
        (dict(hyperparams=dict(vec_env_wrapper=f"{VecCheckNan.__module__}.VecCheckNan")), "cannot use VecCheckNan"),
    ],
)
def test_unsupported_setup_is_refused_in_advance(options, message):
    with pytest.raises(ValueError, match=message):
        compare(**{"algo": "ppo", "env": "CartPole-v1", "arms": ["rounds"], "n_timesteps": 200, **options})


def test_custom_vec_env_has_no_learning_cost():
    assert read_learning_cost(SimpleNamespace(num_envs=2)) == {}


def test_learning_cost_counts_every_step():
    def wrap_plant(env):
        env = FallbackControllerWrapper(env, lambda reading: np.float32([100]), {0: (0, 352)})
        env.rewards = [1e6]  # the name of an attribute of Monitor
        return env

    env = make_vec_env(LinearPlant, 2, seed=0, wrapper_class=wrap_plant)
    env.reset()
    steps = [env.step(np.full((2, 1), 100, np.float32)) for _ in range(70)]
    rewards = np.array([step[1] for step in steps])
    readings = [
        info.get("terminal_observation", row) for step in steps for row, info in zip(step[0], step[3], strict=True)
    ]
    expected = dict(learning_return=rewards.sum(), learning_steps=140, worst_episode_return=rewards[:60].sum(0).min())
    expected["unsafe_steps"] = sum(reading[0] > 352 for reading in readings)
    assert expected["unsafe_steps"] and read_learning_cost(env) == pytest.approx(expected, rel=1e-4)


def test_steps_are_announced_and_the_cost_is_reported(capsys):
    options = dict(TOY_STUDY, env="CartPole-v1", arms=["baseline"], seeds=1, workers=1, verbose=1)
    summary = compare(**options, controller=lambda reading: 0, progress_bar=False)
    first_line, *lines = capsys.readouterr().out.splitlines()
    assert "up to 40 environment steps" in first_line and "up to 80 episodes and 40,000 steps" in first_line
    assert summary["controller"]["step_reward"] == 1
    header_index = next(index for index, line in enumerate(lines) if "Return while learning" in line)
    assert lines[header_index + 2].replace("|", "").split()[:4] == ["baseline", "40", "40", "40"]
