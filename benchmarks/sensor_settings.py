"""
The agents' settings for the tasks with imperfect sensors. All arms of a task share them.

They and the history length were tuned for the history baseline, on seeds below 1000.
"""

import sensor_tasks  # noqa: F401
import torch as th

from sb3_latent import LatentAugmentedExtractor

ROLLOUT_STEPS = 500


def build_dqn_settings(n_timesteps: int, weight_decay: float = 0.1, **overrides) -> dict:
    optimizer_settings = dict(
        optimizer_class=th.optim.AdamW, optimizer_kwargs=dict(weight_decay=weight_decay, fused=True)
    )
    settings = dict(
        n_timesteps=n_timesteps, learning_rate=2e-3, batch_size=64, buffer_size=n_timesteps, learning_starts=100,
        gamma=0.98, n_steps=5, train_freq=4, gradient_steps=4, target_update_interval=100,
        exploration_fraction=1_000 / n_timesteps, exploration_final_eps=0.15,
        policy_kwargs=dict(net_arch=[64, 64], **optimizer_settings),
    )  # fmt: skip
    return {**settings, **overrides}


CARTPOLE = build_dqn_settings(40_000, weight_decay=0.3, gamma=0.99, n_steps=10)
ACROBOT = build_dqn_settings(40_000, gamma=0.995, n_steps=6, target_update_interval=30, exploration_final_eps=0.05)
LANDER = build_dqn_settings(100_000, 0.15, learning_rate=1e-3, batch_size=128, gamma=0.994, target_update_interval=120)
SAC = dict(
    n_timesteps=15_000, learning_rate=3e-3, batch_size=128, buffer_size=15_000, gamma=0.98, gradient_steps=2, tau=0.05,
    ent_coef="auto_0.2", policy_kwargs=dict(net_arch=[64, 64], optimizer_kwargs=dict(fused=True)),
)  # fmt: skip
# RL Zoo's settings for CartPole-v1 and Pendulum-v1
PPO_CARTPOLE = dict(
    n_timesteps=100_000, n_envs=8, n_steps=32, batch_size=256, gae_lambda=0.8, gamma=0.98, n_epochs=20,
    learning_rate="lin_0.001", clip_range="lin_0.2",
)  # fmt: skip
PPO_PENDULUM = dict(
    n_timesteps=100_000, n_envs=4, n_steps=1024, gamma=0.9, learning_rate=1e-3, use_sde=True, sde_sample_freq=4
)

# environment: (settings, whether rewards are normalized, the baseline's history length)
TASKS = {
    "CartPolePositions-v0": (CARTPOLE, True, 8),
    "CartPoleNoisy-v0": (CARTPOLE, True, 8),
    "CartPoleLate-v0": (CARTPOLE, True, 8),
    "AcrobotAngles-v0": (ACROBOT, True, 8),
    "LunarLanderPositions-v0": (LANDER, False, 8),
    "Motor-v0": (build_dqn_settings(20_000, gamma=0.95, n_steps=3), False, 8),
    "PendulumAngle-v0": (SAC, False, 8),
    "Crane-v0": (build_dqn_settings(30_000), False, 8),
    "Levitator-v0": (build_dqn_settings(30_000), False, 8),
    "CartPoleNoVel-v1": (PPO_CARTPOLE, True, 4),
    "PendulumNoVel-v1": (PPO_PENDULUM, True, 4),
}  # fmt: skip


def build_hyperparams(observer: bool, length: int | None = None) -> dict:
    """:param length: Overrides the baseline's history length."""

    def build_entry(settings: dict, normalized_rewards: bool, default_length: int) -> dict:
        history_kwargs = {} if observer else {"length": length or default_length}
        policy_kwargs = dict(settings.get("policy_kwargs", {}))
        if observer:
            policy_kwargs["features_extractor_class"] = LatentAugmentedExtractor
            policy_kwargs["features_extractor_kwargs"] = dict(rollout_steps=ROLLOUT_STEPS)
        normalize = dict(norm_obs=not observer, norm_reward=normalized_rewards)
        return {
            **settings,
            "policy": "MlpPolicy",
            "policy_kwargs": policy_kwargs,
            "env_wrapper": [{"sb3_latent.SensorHistoryWrapper": history_kwargs}],
            "normalize": any(normalize.values()) and normalize,
        }

    return {env: build_entry(*task) for env, task in TASKS.items()}
