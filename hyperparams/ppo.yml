# ppo: RL Zoo's figures (https://github.com/DLR-RM/rl-baselines3-zoo, MIT) with the latent policy.
# An entry has our own settings only where its comment says so.

# Our own settings, for any task without an entry of its own. Measured in docs/benchmarks.md.
default:
  policy: sb3_latent.policies.LatentActorCriticPolicy
  n_timesteps: 1000000
  normalize: {norm_obs: false, norm_reward: true}
  learning_rate: 0.0005
  n_steps: 512

# Tuned for this task.
LunarLander-v3:
  policy: sb3_latent.policies.LatentActorCriticPolicy
  env_wrapper:
    - sb3_latent.GaussianNoiseWrapper: {std: 0.01, clip: false}
  n_timesteps: 1000000
  batch_size: 64
  ent_coef: 0.01
  gae_lambda: 0.95
  gamma: 0.995
  learning_rate: 0.0006
  n_envs: 8
  n_epochs: 10
  n_steps: 512
  policy_kwargs: "dict(features_extractor_kwargs=dict(encoder='multiscale'))"  # a landing turns on fine differences

LunarLanderContinuous-v3:
  policy: sb3_latent.policies.LatentActorCriticPolicy
  env_wrapper:
    - sb3_latent.GaussianNoiseWrapper: {std: 0.01, clip: false}
  n_timesteps: 1000000
  batch_size: 64
  ent_coef: 0.01
  gae_lambda: 0.98
  gamma: 0.999
  n_envs: 16
  n_epochs: 4
  n_steps: 1024

CartPole-v1:
  policy: sb3_latent.policies.LatentActorCriticPolicy
  n_timesteps: 100000
  batch_size: 256
  clip_range: lin_0.2
  ent_coef: 0.0
  gae_lambda: 0.8
  gamma: 0.98
  learning_rate: lin_0.001
  n_envs: 8
  n_epochs: 20
  n_steps: 32

# Tuned for this task.
Acrobot-v1:
  policy: sb3_latent.policies.LatentActorCriticPolicy
  n_timesteps: 200000
  ent_coef: 0.0
  gae_lambda: 0.94
  gamma: 0.99
  n_envs: 4
  n_epochs: 10
  n_steps: 64
  normalize: true

MountainCar-v0:
  policy: sb3_latent.policies.LatentActorCriticPolicy
  n_timesteps: 1000000
  ent_coef: 0.0
  gae_lambda: 0.98
  gamma: 0.99
  n_envs: 16
  n_epochs: 4
  n_steps: 16
  normalize: true

MountainCarContinuous-v0:
  policy: sb3_latent.policies.LatentActorCriticPolicy
  n_timesteps: 20000
  batch_size: 256
  clip_range: 0.1
  ent_coef: 0.00429
  gae_lambda: 0.9
  gamma: 0.9999
  learning_rate: 0.0000777
  max_grad_norm: 5
  n_envs: 1
  n_epochs: 10
  n_steps: 8
  normalize: true
  use_sde: true
  vf_coef: 0.19
  policy_kwargs: "dict(log_std_init=-3.29, ortho_init=False)"

Pendulum-v1:
  policy: sb3_latent.policies.LatentActorCriticPolicy
  n_timesteps: 100000
  clip_range: 0.2
  ent_coef: 0.0
  gae_lambda: 0.95
  gamma: 0.9
  learning_rate: 0.001
  n_envs: 4
  n_epochs: 10
  n_steps: 1024
  sde_sample_freq: 4
  use_sde: true

# With the observer, and measured in docs/benchmarks.md.
CartPoleNoVel-v1:
  policy: sb3_latent.policies.LatentActorCriticPolicy
  env_wrapper: sb3_latent.SensorHistoryWrapper
  normalize: {norm_obs: false, norm_reward: true}
  n_timesteps: 100000
  batch_size: 256
  clip_range: lin_0.2
  ent_coef: 0.0
  gae_lambda: 0.8
  gamma: 0.98
  learning_rate: lin_0.001
  n_envs: 8
  n_epochs: 20
  n_steps: 32
  policy_kwargs: "dict(features_extractor_kwargs=dict(rollout_steps=500))"

# The settings of Pendulum-v1 with the observer. docs/benchmarks.md measures nearly the same.
PendulumNoVel-v1:
  policy: sb3_latent.policies.LatentActorCriticPolicy
  env_wrapper: sb3_latent.SensorHistoryWrapper
  normalize: {norm_obs: false, norm_reward: true}
  n_timesteps: 100000
  clip_range: 0.2
  ent_coef: 0.0
  gae_lambda: 0.95
  gamma: 0.9
  learning_rate: 0.001
  n_envs: 4
  n_epochs: 10
  n_steps: 1024
  sde_sample_freq: 4
  use_sde: true
  policy_kwargs: "dict(features_extractor_kwargs=dict(rollout_steps=500))"
