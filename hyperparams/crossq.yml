# crossq: RL Zoo's figures (https://github.com/DLR-RM/rl-baselines3-zoo, MIT) with the latent policy.
# An entry is tuned for the latent only where its comment says so.

default:
  policy: sb3_latent.policies.LatentCrossQPolicy
  n_timesteps: 1000000

LunarLanderContinuous-v3:
  policy: sb3_latent.policies.LatentCrossQPolicy
  env_wrapper:
    - sb3_latent.GaussianNoiseWrapper: {std: 0.01, clip: false}
  n_timesteps: 200000
  buffer_size: 1000000
  learning_starts: 10000

MountainCarContinuous-v0:
  policy: sb3_latent.policies.LatentCrossQPolicy
  n_timesteps: 50000
  buffer_size: 50000
  gamma: 0.9999
  gradient_steps: 32
  learning_rate: 0.0007
  learning_starts: 100
  policy_delay: 2
  train_freq: 32
  use_sde: true
  policy_kwargs: "dict(use_expln=True, log_std_init=-1, net_arch=[64, 64])"

Pendulum-v1:
  policy: sb3_latent.policies.LatentCrossQPolicy
  n_timesteps: 20000
  policy_delay: 2
  policy_kwargs: "dict(net_arch=[256, 256])"
