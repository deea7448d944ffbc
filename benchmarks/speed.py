"""
Time each feature against stock SB3, alternating between them within one run, and print a Markdown table.

Run it on an idle machine: ``python benchmarks/speed.py > benchmarks/results/speed.md``. Optional arguments
select the rows whose names contain them.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from functools import cache, partial
from pathlib import Path

import gymnasium as gym
import numpy as np
import onnxruntime
import pandas as pd
import torch as th
import yaml
from stable_baselines3 import DQN, PPO, SAC
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

from sb3_latent import (
    FallbackControllerWrapper,
    GaussianNoiseWrapper,
    LatentAugmentedExtractor,
    SensorFaultWrapper,
    SensorHistoryWrapper,
    export_onnx,
    load_transitions,
    policies,
    pretrain_encoder,
    pretrain_policy,
)

EXTRACTOR_KWARGS = dict(features_extractor_class=LatentAugmentedExtractor)
OBSERVER_KWARGS = dict(EXTRACTOR_KWARGS, features_extractor_kwargs=dict(rollout_steps=500))
FAULT_KWARGS = dict(delay=2, resolution=0.01, bias=0.1, dropout=0.1)
FALLBACK_KWARGS = dict(controller=lambda reading: 0, safe_bounds={0: (-0.8, 0.8), 4: (-1, 1)})
ZOO_DQN = dict(learning_rate=6.3e-4, batch_size=128, buffer_size=50_000, learning_starts=0, gradient_steps=-1)
# algorithm: (our policy, settings, policy_kwargs, steps per measurement)
SETTINGS = {
    DQN: (policies.LatentDQNPolicy, dict(ZOO_DQN, exploration_initial_eps=0.1), dict(net_arch=[256, 256]), 40),
    PPO: (policies.LatentActorCriticPolicy, dict(n_steps=256), {}, 256),
    SAC: (policies.LatentSACPolicy, dict(learning_starts=0, buffer_size=50_000), {}, 10),
}
BIN_DIRECTORY = Path(sys.executable).parent


class RandomObservationEnv(gym.Env):
    """An environment with any number of channels and a negligible step time, which exposes overhead."""

    def __init__(self, channel_count: int, continuous: bool) -> None:
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (channel_count,))
        self.action_space = gym.spaces.Box(-1, 1, (2,)) if continuous else gym.spaces.Discrete(4)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.step(None)[0], {}

    def step(self, action):
        observation = self.np_random.standard_normal(self.observation_space.shape, np.float32)
        return observation, float(observation[0]), observation[0] > 2.5, False, {}


def make_model(algorithm, channel_count: int, variant: str):
    """A channel_count of 8 selects LunarLander."""
    policy, settings, policy_kwargs, _ = SETTINGS[algorithm]
    continuous = algorithm is SAC
    env = (
        gym.make("LunarLander-v3", continuous=continuous)
        if channel_count == 8
        else RandomObservationEnv(channel_count, continuous)
    )
    policy_kwargs = {**policy_kwargs, **(EXTRACTOR_KWARGS if variant == "extractor" else {})}
    return algorithm(policy if variant == "policy class" else "MlpPolicy", env, policy_kwargs=policy_kwargs, **settings)


def measure_seconds(function) -> float:
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def measure_time_ratio(candidate, baseline, repeat_count: int = 15, warm_up: bool = True) -> float:
    if warm_up:
        candidate(), baseline()
    return statistics.median(measure_seconds(candidate) / measure_seconds(baseline) for _ in range(repeat_count))


def make_learn_function(algorithm, channel_count: int, variant: str):
    model = make_model(algorithm, channel_count, variant)
    return lambda: model.learn(SETTINGS[algorithm][3], reset_num_timesteps=False)


def benchmark_learn(algorithm, variant: str, channel_count: int) -> float:
    return measure_time_ratio(
        make_learn_function(algorithm, channel_count, variant), make_learn_function(algorithm, channel_count, "stock")
    )


def benchmark_observer(algorithm, channel_count: int) -> float:
    """The baseline is a history of eight steps under VecNormalize, and both have networks of 64 × 64."""

    def make_observer_learn_function(observer: bool):
        _, settings, _, steps = SETTINGS[algorithm]
        env = make_model(algorithm, channel_count, "stock").env.envs[0]
        if observer:
            env, extractor = SensorHistoryWrapper(env), OBSERVER_KWARGS
        else:
            env, extractor = VecNormalize(DummyVecEnv([partial(SensorHistoryWrapper, env, 8)]), norm_reward=False), {}
        model = algorithm("MlpPolicy", env, policy_kwargs=dict(extractor, net_arch=[64, 64]), **settings)
        return lambda: model.learn(steps, reset_num_timesteps=False)

    candidate = make_observer_learn_function(observer=True)
    candidate()  # the rollouts and the fit
    return measure_time_ratio(candidate, make_observer_learn_function(observer=False))


def benchmark_predict(channel_count: int) -> float:
    def make_predict_function(variant: str):
        model, observation = make_model(DQN, channel_count, variant), np.ones(channel_count, np.float32)
        return lambda: [model.predict(observation, deterministic=True) for _ in range(200)]

    return measure_time_ratio(make_predict_function("extractor"), make_predict_function("stock"), 25)


def benchmark_pretraining(channel_count: int) -> float:
    baseline = make_model(DQN, channel_count, "stock")
    return measure_time_ratio(
        lambda: pretrain_encoder(baseline.observation_space), lambda: baseline.learn(500), 3, warm_up=False
    )


def benchmark_paper_pretraining(channel_count: int) -> float:
    def run_autograd_loop() -> None:
        def build_mlp(inputs: int, outputs: int) -> th.nn.Module:
            linear, relu = th.nn.Linear, th.nn.ReLU
            return th.nn.Sequential(linear(inputs, 64), relu(), linear(64, 64), relu(), linear(64, outputs))

        def compute_loss(batch_size: int) -> th.Tensor:
            clean = th.rand(batch_size, channel_count) * 2 - 1
            noisy = (clean + 0.01 * th.randn_like(clean)).requires_grad_()
            latent = encoder(noisy)
            jacobian = [th.autograd.grad(unit.sum(), noisy, create_graph=True)[0] for unit in latent.T]
            return ((decoder(latent) - clean).square().sum() + 1e-4 * th.stack(jacobian).square().sum()) / batch_size

        encoder, decoder = build_mlp(channel_count, 4), build_mlp(4, channel_count)
        optimizer = th.optim.Adam([*encoder.parameters(), *decoder.parameters()])
        for step in range(500):
            optimizer.zero_grad()
            compute_loss(64).backward()
            optimizer.step()
            if step % 20 == 0:
                compute_loss(1024).item()

    space = gym.spaces.Box(-1, 1, (channel_count,))
    return measure_time_ratio(
        lambda: pretrain_encoder(space, "paper", max_steps=500), run_autograd_loop, 3, warm_up=False
    )


def benchmark_wrapper(wrap_env, channel_count: int) -> float:
    def make_step_function(env: gym.Env):
        def run_steps() -> None:
            env.reset(seed=0)
            for step in range(500):
                if env.step(step % 4)[2]:
                    env.reset()

        return run_steps

    make_env = partial(gym.make, "LunarLander-v3")
    return measure_time_ratio(make_step_function(wrap_env(make_env())), make_step_function(make_env()), 25)


def benchmark_stateful_onnx(channel_count: int) -> float:
    """Time one step of an exported observer policy relative to stock predict() on a history of eight steps."""

    def make_history_model(length: int, **policy_kwargs):
        env = SensorHistoryWrapper(make_model(DQN, channel_count, "stock").env.envs[0], length)
        return DQN("MlpPolicy", env, buffer_size=500, policy_kwargs=policy_kwargs)

    export_onnx(make_history_model(24, **OBSERVER_KWARGS).learn(500), "policy.onnx", stateful=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session, baseline = onnxruntime.InferenceSession("policy.onnx", options), make_history_model(8)
    inputs = {node.name: np.zeros((1, node.shape[1]), np.float32) for node in session.get_inputs()}
    history = baseline.env.reset()[0]
    return measure_time_ratio(
        lambda: [session.run(None, inputs) for _ in range(200)],
        lambda: [baseline.predict(history, deterministic=True) for _ in range(200)],
    )


class LinearPlant(gym.Env):
    """Coupled first-order channels, of which the first must track the last."""

    def __init__(self, channel_count: int) -> None:
        self.observation_space, self.action_space = gym.spaces.Box(-9, 9, (channel_count,)), gym.spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state, self.step_count = self.np_random.uniform(-1, 1, self.observation_space.shape), 0
        return np.float32(self.state), {}

    def step(self, action):
        inputs = np.r_[action, self.state[:-2]] + self.np_random.normal(0, 0.1, len(self.state) - 1)
        self.state[:-1] += 0.2 * (inputs - self.state[:-1])
        self.step_count += 1
        return np.float32(self.state), -abs(self.state[0] - self.state[-1]), False, self.step_count == 100, {}


def record_log(channel_count: int) -> pd.DataFrame:
    """Return 3,000 steps of a proportional controller with a dither."""
    env, rows = LinearPlant(channel_count), []
    for episode in range(30):
        reading, is_done = env.reset(seed=episode)[0], False
        while not is_done:
            action = np.clip(2 * reading[-1:] - reading[:1] + env.np_random.uniform(-0.2, 0.2), -1, 1)
            rows.append([*reading, *action, episode])
            reading, _, _, is_done, _ = env.step(action)
    return pd.DataFrame(rows, columns=[*(f"x{index}" for index in range(channel_count)), "action", "run"])


@cache
def measure_stock_ppo_seconds(channel_count: int) -> float:
    """Return the time of 100,000 steps, extrapolated from a tenth of them."""
    model = PPO("MlpPolicy", LinearPlant(channel_count), n_steps=2_000, batch_size=50).learn(2_000)
    return 10 * measure_seconds(lambda: model.learn(10_000))


def benchmark_policy_pretraining(interface: str, channel_count: int) -> float:
    log, baseline_seconds = record_log(channel_count), measure_stock_ppo_seconds(channel_count)
    log.to_csv("log.csv", index=False)
    *channels, _, _ = log.columns
    env = SensorHistoryWrapper(LinearPlant(channel_count), setpoints={0: channel_count - 1})
    options = f"--actions action --episode run --action-bounds -1 1 --setpoint x0 {channels[-1]} --out {channel_count}"
    arguments = ["pretrain-policy", "log.csv", "--observations", *channels, *options.split()]
    functions = {
        "log": lambda: pretrain_policy(env, transitions=load_transitions(log, channels, ["action"], "run")),
        "command": lambda: run_command(BIN_DIRECTORY / "sb3-latent", *arguments),
        "round": lambda: pretrain_policy(LinearPlant(channel_count), rollout_steps=100),
    }
    return measure_seconds(functions[interface]) / baseline_seconds


def run_command(*command) -> str:
    environment_variables = dict(os.environ, OMP_NUM_THREADS="1")
    return subprocess.run(
        list(map(str, command)), capture_output=True, text=True, check=True, env=environment_variables
    ).stdout


@cache
def benchmark_new_process(channel_count: int) -> np.ndarray:
    """Return the ratios of the time of load() and of the peak memory after training."""
    code = (
        "import sys, time; from stable_baselines3 import DQN; start = time.perf_counter();"
        "model = DQN.load(sys.argv[1]); print(time.perf_counter() - start);"
        f"sys.path.append({str(Path(__file__).parent)!r}); import speed;"
        f"speed.make_model(DQN, {channel_count}, sys.argv[1]).learn(200); print(open('/proc/self/status').read())"
    )

    def measure_load_time_and_memory(variant: str) -> np.ndarray:
        make_model(DQN, channel_count, variant).save(variant)
        tokens = run_command(sys.executable, "-c", code, variant).split()
        return np.array([tokens[0], tokens[tokens.index("VmHWM:") + 1]], float)

    return np.median(
        [measure_load_time_and_memory("extractor") / measure_load_time_and_memory("stock") for _ in range(3)], axis=0
    )


def benchmark_zoo_train(channel_count: int) -> float:
    def make_train_function(policy: str):
        entry = dict(ZOO_DQN, policy=policy, n_timesteps=4_000, policy_kwargs=dict(net_arch=[256, 256]))
        Path(f"{policy}.yml").write_text(yaml.dump({"default": entry}))
        command = f"train --algo dqn --env LunarLander-v3 --seed 0 --eval-freq -1 -c {policy}.yml"
        return lambda: run_command(BIN_DIRECTORY / "rl_zoo3", *command.split())

    return measure_time_ratio(
        make_train_function("sb3_latent.policies.LatentDQNPolicy"), make_train_function("MlpPolicy"), 3, warm_up=False
    )


def benchmark_compare_workers(channel_count: int) -> float:
    def make_compare_function(workers: int):
        command = f"compare --algo dqn --env LunarLander-v3 -n 10000 --eval-freq 5000 --seeds 2 --workers {workers}"
        return lambda: run_command(BIN_DIRECTORY / "sb3-latent", *command.split(), "--out", tempfile.mkdtemp(dir="."))

    return measure_time_ratio(make_compare_function(2), make_compare_function(1), 1, warm_up=False)


CHANNEL_COUNTS, LANDER_CHANNEL_COUNTS = (3, 8, 50, 348), (8,)
BENCHMARKS = {
    "DQN `learn()`, extractor alone": (partial(benchmark_learn, DQN, "extractor"), CHANNEL_COUNTS),
    **{
        f"{algorithm.__name__} `learn()`, policy class": (
            partial(benchmark_learn, algorithm, "policy class"),
            CHANNEL_COUNTS,
        )
        for algorithm in SETTINGS
    },
    **{
        f"{algorithm.__name__} `learn()`, observer over a history": (
            partial(benchmark_observer, algorithm),
            CHANNEL_COUNTS[:3],
        )
        for algorithm in SETTINGS
    },
    "`predict()` on one observation": (benchmark_predict, CHANNEL_COUNTS),
    "Default pretraining, over 500 DQN steps": (benchmark_pretraining, CHANNEL_COUNTS),
    "Paper's pretraining, over an autograd loop": (benchmark_paper_pretraining, CHANNEL_COUNTS),
    "Noise wrapper, over a bare step": (
        partial(benchmark_wrapper, partial(GaussianNoiseWrapper, std=0.01)),
        LANDER_CHANNEL_COUNTS,
    ),
    "Fault wrapper with all four faults, over a bare step": (
        partial(benchmark_wrapper, partial(SensorFaultWrapper, **FAULT_KWARGS)),
        LANDER_CHANNEL_COUNTS,
    ),
    "History wrapper, over a bare step": (partial(benchmark_wrapper, SensorHistoryWrapper), LANDER_CHANNEL_COUNTS),
    "Fallback wrapper with two bounded channels, over a bare step": (
        partial(benchmark_wrapper, partial(FallbackControllerWrapper, **FALLBACK_KWARGS)),
        LANDER_CHANNEL_COUNTS,
    ),
    **{
        f"{title}, over 100,000 PPO steps": (partial(benchmark_policy_pretraining, interface), channel_counts)
        for title, interface, channel_counts in (
            ("`pretrain_policy` from a log", "log", (3, 50)),
            ("`sb3-latent pretrain-policy`", "command", (3, 50)),
            ("`pretrain_policy`, one round without a log", "round", CHANNEL_COUNTS),
        )
    },
    "Stateful ONNX file, over `predict()` on a history": (benchmark_stateful_onnx, CHANNEL_COUNTS[:3]),
    "`load()` in a new process": (lambda channel_count: benchmark_new_process(channel_count)[0], (8, 348)),
    "Peak memory in a new process": (lambda channel_count: benchmark_new_process(channel_count)[1], (8, 348)),
    "`rl_zoo3 train`, 4,000 steps with start-up": (benchmark_zoo_train, LANDER_CHANNEL_COUNTS),
    "`sb3-latent compare` on two cores, over one": (benchmark_compare_workers, LANDER_CHANNEL_COUNTS),
}

if __name__ == "__main__":
    th.set_num_threads(1)
    headings = " | ".join(f"{channel_count} channels" for channel_count in CHANNEL_COUNTS)
    print(f"| Cost over stock | {headings} |\n" + "|---" * 5 + "|")
    with tempfile.TemporaryDirectory() as temporary_directory:
        os.chdir(temporary_directory)
        for name, (run_benchmark, channel_counts) in BENCHMARKS.items():
            if all(keyword in name for keyword in sys.argv[1:]):
                cells = [
                    f"{run_benchmark(channel_count):.2f}" if channel_count in channel_counts else ""
                    for channel_count in CHANNEL_COUNTS
                ]
                print(f"| {name} | {' | '.join(cells)} |", flush=True)
