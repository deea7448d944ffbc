"""
Measure learning behind the PID of target-gym's plants: python benchmarks/fallback_study.py PLANT [PLANT ...]

Each run is stored in benchmarks/results/fallback/PLANT.json as it ends, and stored runs are not repeated.
"""

import time
from pathlib import Path

import gymnasium as gym
import numpy as np
from industrial_tasks import TargetGymEnv
from log_plants import PLANTS, TUNING_PLANTS, create_pid, create_reward_function, record_log
from log_study import evaluate_controller, wrap_history_policy
from run_store import create_parser, store_missing_runs

from sb3_latent import FallbackControllerWrapper, SensorHistoryWrapper, pretrain_policy

RESULTS_DIRECTORY = Path(__file__).parent / "results" / "fallback"
PLANT_STEPS = 3_000


class PlantPID:
    def __init__(self, name):
        self.name = name

    def reset(self):
        self.pid = create_pid(self.name)

    def __call__(self, reading):
        return self.pid(reading)


class EpisodeRecorder(gym.Wrapper):
    """Records each episode's seed, and each step's reward, termination and whether it ended outside the safe bounds."""

    def __init__(self, name):
        super().__init__(TargetGymEnv(name))
        self.safe_bounds, self.episodes = PLANTS[name].safe_bounds, {}

    def reset(self, *, seed=None, options=None):
        self.steps = self.episodes[seed] = []
        return self.env.reset(seed=seed)

    def step(self, action):
        reading, reward, terminated, *others = self.env.step(action)
        is_unsafe = any(not low <= reading[channel] <= high for channel, (low, high) in self.safe_bounds.items())
        self.steps.append((reward, terminated, is_unsafe))
        return reading, reward, terminated, *others


def compute_pid_return(name, seed, step_count):
    """Return the PID's return over the first steps of the episode with the same setpoints and disturbances."""
    env, pid, total_reward = TargetGymEnv(name), create_pid(name), 0.0
    reading = env.reset(seed=seed)[0]
    for _ in range(step_count):
        reading, reward, *_ = env.step(np.clip(pid(reading), -1, 1))
        total_reward += reward
    return total_reward


def run_plant(name, seed):
    plant = EpisodeRecorder(name)
    env = FallbackControllerWrapper(plant, PlantPID(name), PLANTS[name].safe_bounds)
    env, log = SensorHistoryWrapper(env, setpoints=PLANTS[name].setpoints), record_log(name, seed)
    start_time = time.process_time()
    model = pretrain_policy(
        env, transitions=log, rollout_steps=PLANT_STEPS, reward_function=create_reward_function(name), seed=seed,
        progress_bar=False,
    ).model  # fmt: skip
    seconds = time.process_time() - start_time
    returns, trips, unsafe_steps = np.transpose([np.sum(steps, axis=0) for steps in plant.episodes.values()])
    create_policy = wrap_history_policy(lambda histories: model.predict(histories, deterministic=True)[0], env.window)
    return {
        "seconds": seconds,
        "returns": returns.round(2).tolist(),
        "pid_returns": [round(compute_pid_return(name, key, len(steps)), 2) for key, steps in plant.episodes.items()],
        "learning_trip_count": int(trips.sum()),
        "unsafe_step_count": int(unsafe_steps.sum()),
        **evaluate_controller(name, create_policy),
    }


if __name__ == "__main__":
    args = create_parser(__doc__, TUNING_PLANTS, range(2000, 2005)).parse_args()
    store_missing_runs(RESULTS_DIRECTORY, args.names, args.seeds, run_plant)
