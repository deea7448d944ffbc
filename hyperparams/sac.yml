# sac: RL Zoo's figures (https://github.com/DLR-RM/rl-baselines3-zoo, MIT) with the latent policy.
# An entry has our own settings only where its comment says so.

# Our own settings, for any task without an entry of its own. Measured in docs/benchmarks.md.
default:
  policy: sb3_latent.policies.LatentSACPolicy
  n_timesteps: 1000000
  batch_size: 128
  ent_coef: auto_0.1
  gradient_steps: 2
  learning_rate: 0.002
  tau: 0.03
  policy_kwargs: "dict(net_arch=[128, 128])"

LunarLanderContinuous-v3:
  policy: sb3_latent.policies.LatentSACPolicy
  env_wrapper:
    - sb3_latent.GaussianNoiseWrapper: {std: 0.01, clip: false}
  n_timesteps: 500000
  batch_size: 256
  buffer_size: 1000000
  ent_coef: auto
  gamma: 0.99
  gradient_steps: 1
  learning_rate: lin_7.3e-4
  learning_starts: 10000
  tau: 0.01
  train_freq: 1
  policy_kwargs: "dict(net_arch=[400, 300])"

MountainCarContinuous-v0:
  policy: sb3_latent.policies.LatentSACPolicy
  n_timesteps: 50000
  batch_size: 512
  buffer_size: 50000
  ent_coef: 0.1
  gamma: 0.9999
  gradient_steps: 32
  learning_rate: 0.0003
  learning_starts: 0
  tau: 0.01
  train_freq: 32
  use_sde: true
  policy_kwargs: "dict(log_std_init=-3.67, net_arch=[64, 64], use_expln=True)"

# Tuned for this task.
Pendulum-v1:
  policy: sb3_latent.policies.LatentSACPolicy
  n_timesteps: 20000
  batch_size: 128
  ent_coef: auto_0.2
  gamma: 0.98
  gradient_steps: 2
  learning_rate: 0.003
  tau: 0.05
  policy_kwargs: "dict(net_arch=[64, 64])"

# With the observer, and measured in docs/benchmarks.md.
PendulumNoVel-v1:
  policy: sb3_latent.policies.LatentSACPolicy
  env_wrapper: sb3_latent.SensorHistoryWrapper
  buffer_size: 20000
  n_timesteps: 20000
  batch_size: 128
  ent_coef: auto_0.2
  gamma: 0.98
  gradient_steps: 2
  learning_rate: 0.003
  tau: 0.05
  policy_kwargs: "dict(features_extractor_kwargs=dict(rollout_steps=500), net_arch=[64, 64])"

# The settings of MountainCarContinuous-v0 with the observer. Not measured.
MountainCarContinuousNoVel-v0:
  policy: sb3_latent.policies.LatentSACPolicy
  env_wrapper: sb3_latent.SensorHistoryWrapper
  n_timesteps: 50000
  batch_size: 512
  buffer_size: 50000
  ent_coef: 0.1
  gamma: 0.9999
  gradient_steps: 32
  learning_rate: 0.0003
  learning_starts: 0
  tau: 0.01
  train_freq: 32
  use_sde: true
  policy_kwargs: "dict(features_extractor_kwargs=dict(rollout_steps=500), log_std_init=-3.67, net_arch=[64, 64], use_expln=True)"

# The settings of LunarLanderContinuous-v3 with the observer. Not measured.
LunarLanderContinuousNoVel-v3:
  policy: sb3_latent.policies.LatentSACPolicy
  env_wrapper: sb3_latent.SensorHistoryWrapper
  buffer_size: 300000
  n_timesteps: 500000
  batch_size: 256
  ent_coef: auto
  gamma: 0.99
  gradient_steps: 1
  learning_rate: lin_7.3e-4
  learning_starts: 10000
  tau: 0.01
  train_freq: 1
  policy_kwargs: "dict(features_extractor_kwargs=dict(rollout_steps=500), net_arch=[400, 300])"
