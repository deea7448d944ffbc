"""
Measure the steps to solve a task in rounds, or with a baseline: python benchmarks/rounds_study.py ARM TASK [TASK ...]

Each run is stored in benchmarks/results/rounds/ARM/TASK.json as it ends, and stored runs are not repeated.
"""

import time
from functools import partial
from pathlib import Path

import numpy as np
from public_tasks import GIVEN_FUNCTIONS
from rounds_baselines import BASELINES, train_baseline
from rounds_tasks import TASKS, Task
from run_store import create_parser, store_missing_runs

from sb3_latent import SensorHistoryWrapper
from sb3_latent.comparison.seeding import CONFIRMATION_EPISODES, EVAL_EPISODES, get_evaluation_seed, get_training_seed
from sb3_latent.surrogate.algorithms import ALGORITHMS
from sb3_latent.surrogate.rounds.round_runner import RoundRunner

RESULTS_DIRECTORY = Path(__file__).parent / "results" / "rounds"
ROUND_ALGORITHMS = {"rounds": "ppo", "given": "ppo", "rounds-dqn": "dqn"}  # only "given" gets the task's functions


class Evaluator:
    """Applies the criterion of ``compare``, and measures the processor time outside the evaluations."""

    def __init__(self, task: Task, seed: int) -> None:
        self.task, self.seed, self.envs, self.start_time = task, seed, [], time.process_time()
        self.record = {"solved_at": None, "seconds": 0, "timesteps": [], "curve": []}

    def is_solved(self, make_env, predict, step_count: int) -> bool:
        seconds, record = time.process_time() - self.start_time, self.record
        self.envs = self.envs or [make_env() for _ in range(EVAL_EPISODES)]
        first_seed = get_evaluation_seed(self.seed, len(record["curve"]) + 1)
        returns = [self.run_episodes(predict, first_seed)]
        record.update(seconds=round(seconds, 1), timesteps=[*record["timesteps"], step_count])
        record["curve"].append(round(returns[0], 2))
        if returns[0] >= self.task.threshold:
            offsets = range(EVAL_EPISODES, EVAL_EPISODES + CONFIRMATION_EPISODES, EVAL_EPISODES)
            returns += [self.run_episodes(predict, first_seed + offset) for offset in offsets]
            record["solved_at"] = step_count if np.mean(returns) >= self.task.threshold else None
        self.start_time = time.process_time() - seconds
        return record["solved_at"] is not None

    def run_episodes(self, predict, first_seed: int) -> float:
        """Return the mean return of one episode in each environment."""
        observations = {env: env.reset(seed=first_seed + index)[0] for index, env in enumerate(self.envs)}
        total_reward = 0.0
        while observations:
            for env, action in zip(list(observations), predict(np.array(list(observations.values()))), strict=True):
                observations[env], reward, terminated, truncated, _ = env.step(action)
                total_reward += float(reward)
                if terminated or truncated:
                    del observations[env]
        return total_reward / len(self.envs)


def predict_actions(model, observations: np.ndarray) -> np.ndarray:
    return model.predict(observations, deterministic=True)[0]


def run_arm(arm: str, name: str, seed: int) -> dict:
    task, evaluator = TASKS[name], Evaluator(TASKS[name], seed)
    if arm in BASELINES:
        train_baseline(arm, task, get_training_seed(seed), evaluator.is_solved)
        return evaluator.record

    def make_env():
        return SensorHistoryWrapper(task.make_env()) if task.needs_history else task.make_env()

    reward_function, termination_function = GIVEN_FUNCTIONS[name] if arm == "given" else (None, None)
    runner = RoundRunner(
        make_env(), ALGORITHMS[ROUND_ALGORITHMS[arm]], reward_function=reward_function,
        termination_function=termination_function, seed=get_training_seed(seed),
    )  # fmt: skip
    for model in runner.iterate_rounds(task.budget):
        if evaluator.is_solved(make_env, partial(predict_actions, model), runner.journal.step_count):
            break
    return evaluator.record


if __name__ == "__main__":
    args = create_parser(__doc__, TASKS, range(1000, 1010), [*ROUND_ALGORITHMS, *BASELINES]).parse_args()
    store_missing_runs(RESULTS_DIRECTORY / args.arm, args.names, args.seeds, partial(run_arm, args.arm))
