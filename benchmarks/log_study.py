"""
Measure pretrain_policy on target-gym's plants: python benchmarks/log_study.py ARM PLANT [PLANT ...]

Each run is stored in benchmarks/results/from-log/ARM/PLANT.json as it ends, and stored runs are not repeated.
"""

import json
import time
from dataclasses import replace
from functools import partial
from importlib.resources import files
from pathlib import Path

import numpy as np
from industrial_tasks import TargetGymEnv
from log_plants import PLANTS, create_pid, create_reward_function, record_log
from run_store import create_parser, store_missing_runs
from target_gym import registry
from target_gym.runners.runners import rollout

from sb3_latent import SensorHistoryWrapper, pretrain_encoder, pretrain_policy
from sb3_latent.surrogate.algorithms import ALGORITHMS
from sb3_latent.surrogate.evaluation import wrap_predictor
from sb3_latent.surrogate.model_builder import create_feature_function
from sb3_latent.surrogate.objective import create_bounds_termination
from sb3_latent.surrogate.policy_trainer import train_policy
from sb3_latent.surrogate.report import create_report
from sb3_latent.surrogate.task import create_task

RESULTS_DIRECTORY = Path(__file__).parent / "results" / "from-log"
ARMS = ("pid", "policy", "no-dither", "default-reward", "no-latent", "clone")
SCORED_SEEDS = range(10)
ACTUATOR_OFFSET = 0.1  # 5% of the range; its sign alternates between episodes


def load_published_returns(name):
    """Return the mean returns of the PID and of the MPC on the scored episodes."""
    record = json.loads((files("target_gym") / "data" / "baseline_returns.json").read_text())[name]
    return np.mean(record["pid_returns"]), np.mean(record["mpc_returns"])


def wrap_history_policy(predict, window):
    """Return a factory of controllers that keep their own history, as the exported file does."""

    def create_controller():
        history = action = None

        def compute_action(reading):
            nonlocal history, action
            reading = np.float32(reading)
            history = window.create_history(reading) if history is None else window.append_row(history, reading, action)
            action = predict(history[None])[0]  # these plants' actions are from -1 to 1, as a history's are
            return action

        return compute_action

    return create_controller


def run_episode(name, controller, seed, offset):
    spec, actions = registry.get(name), []
    params = spec.make_test_params()

    def apply_offset(reading):
        actions.append(np.clip(controller(reading), -1, 1))
        return np.float32(np.clip(actions[-1] + offset, -1, 1))

    rewards = rollout(spec, params, apply_offset, seed)[2]
    return rewards.sum(), len(rewards) < params.max_steps_in_episode, np.abs(np.diff(actions, axis=0)).mean()


def evaluate_controller(name, create_controller):
    pid_return, mpc_return = load_published_returns(name)
    record = {}
    for prefix, offset in (("", 0), ("offset_", ACTUATOR_OFFSET)):
        episodes = [run_episode(name, create_controller(), seed, offset * (-1) ** seed) for seed in SCORED_SEEDS]
        returns, trips, travel = np.transpose(episodes)
        record[f"{prefix}score"] = (returns.mean() - pid_return) / (mpc_return - pid_return)
        record.update({f"{prefix}trip_count": int(trips.sum()), f"{prefix}travel": np.nanmean(travel)})
    return record


def train_control(arm, env, log, functions, seed):
    """Run the steps of pretrain_policy on the standardized history in place of the latent, or stop after cloning."""
    task, settings = create_task(env, log, **functions, seed=seed), ALGORITHMS["ppo"]
    if arm == "clone":
        settings = replace(settings, step_count=0)
        encoder = pretrain_encoder(env, transitions=log, seed=seed)
        compute_features = create_feature_function(env.observation_space, encoder, task.dataset)
    else:
        rows = task.dataset.get_histories(np.arange(len(task.dataset)))[:, -1]
        center, std = rows.mean(axis=0, dtype=float), np.where(np.ptp(rows, axis=0) > 0, rows.std(axis=0), 1)
        for values in (center, std):
            values[env.window.setpoint_channels] = values[env.window.measured_channels]
        center, scale = np.tile(np.float32([center, 2 * std]), env.window.length)

        def compute_features(histories):
            return ((histories - center) / scale).clip(-5, 5)

    trainer = train_policy(task, settings, compute_features, settings.step_count, seed, progress_bar=False)
    return trainer.predict, create_report(task, wrap_predictor(trainer.predict, env.observation_space))


def run_arm(arm, name, seed):
    if arm == "pid":
        return evaluate_controller(name, lambda: create_pid(name))
    env = SensorHistoryWrapper(TargetGymEnv(name), setpoints=PLANTS[name].setpoints)
    log = record_log(name, seed, has_dither=arm != "no-dither")
    functions = dict(
        reward_function=None if arm == "default-reward" else create_reward_function(name),
        termination_function=create_bounds_termination(PLANTS[name].safe_bounds),
    )
    start_time = time.process_time()
    try:
        if arm in ("no-latent", "clone"):
            predict, report = train_control(arm, env, log, functions, seed)
        else:
            result = pretrain_policy(env, transitions=log, **functions, seed=seed, progress_bar=False)
            predict, report = lambda histories: result.model.predict(histories, deterministic=True)[0], result.report
    except ValueError as error:
        return {"error": str(error)}
    record = {"seconds": time.process_time() - start_time, "is_recommended": report.is_recommended}
    return {**record, **evaluate_controller(name, wrap_history_policy(predict, env.window))}


if __name__ == "__main__":
    args = create_parser(__doc__, PLANTS, range(1000, 1005), ARMS).parse_args()
    log_seeds = args.seeds[: 1 if args.arm == "pid" else None]
    store_missing_runs(RESULTS_DIRECTORY / args.arm, args.names, log_seeds, partial(run_arm, args.arm))
