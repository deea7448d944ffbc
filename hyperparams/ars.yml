# ars: RL Zoo's figures (https://github.com/DLR-RM/rl-baselines3-zoo, MIT) with the latent policy.
# An entry is tuned for the latent only where its comment says so.

default:
  policy: sb3_latent.policies.LatentARSLinearPolicy
  n_timesteps: 1000000
  delta_std: 0.02
  n_delta: 2
  n_top: 2

LunarLander-v3:
  policy: sb3_latent.policies.LatentARSPolicy
  env_wrapper:
    - sb3_latent.GaussianNoiseWrapper: {std: 0.01, clip: false}
  n_timesteps: 2000000
  delta_std: 0.1
  learning_rate: 0.018
  n_delta: 6
  n_envs: 1
  n_top: 1
  normalize: "dict(norm_obs=True, norm_reward=False)"
  zero_policy: false
  policy_kwargs: "dict(net_arch=[16])"

LunarLanderContinuous-v3:
  policy: sb3_latent.policies.LatentARSPolicy
  env_wrapper:
    - sb3_latent.GaussianNoiseWrapper: {std: 0.01, clip: false}
  n_timesteps: 2000000
  delta_std: 0.1
  learning_rate: 0.018
  n_delta: 4
  n_envs: 1
  n_top: 1
  normalize: "dict(norm_obs=True, norm_reward=False)"
  zero_policy: false
  policy_kwargs: "dict(net_arch=[16])"

CartPole-v1:
  policy: sb3_latent.policies.LatentARSLinearPolicy
  n_timesteps: 50000
  n_delta: 2
  n_envs: 1

Acrobot-v1:
  policy: sb3_latent.policies.LatentARSPolicy
  n_timesteps: 500000
  delta_std: 0.1
  learning_rate: 0.018
  n_delta: 4
  n_envs: 1
  n_top: 1
  normalize: "dict(norm_obs=True, norm_reward=False)"
  zero_policy: false
  policy_kwargs: "dict(net_arch=[16])"

MountainCar-v0:
  policy: sb3_latent.policies.LatentARSPolicy
  n_timesteps: 500000
  delta_std: 0.1
  learning_rate: 0.018
  n_delta: 8
  n_envs: 1
  n_top: 1
  normalize: "dict(norm_obs=True, norm_reward=False)"
  zero_policy: false
  policy_kwargs: "dict(net_arch=[16])"

MountainCarContinuous-v0:
  policy: sb3_latent.policies.LatentARSPolicy
  n_timesteps: 500000
  delta_std: 0.2
  learning_rate: 0.018
  n_delta: 4
  n_envs: 1
  n_top: 1
  normalize: "dict(norm_obs=True, norm_reward=False)"
  zero_policy: false
  policy_kwargs: "dict(net_arch=[16])"

Pendulum-v1:
  policy: sb3_latent.policies.LatentARSPolicy
  n_timesteps: 2000000
  delta_std: 0.1
  learning_rate: 0.018
  n_delta: 4
  n_envs: 1
  n_top: 1
  normalize: "dict(norm_obs=True, norm_reward=False)"
  zero_policy: false
  policy_kwargs: "dict(net_arch=[16])"
