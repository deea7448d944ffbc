# a2c: RL Zoo's figures (https://github.com/DLR-RM/rl-baselines3-zoo, MIT) with the latent policy.
# An entry is tuned for the latent only where its comment says so.

default:
  policy: sb3_latent.policies.LatentActorCriticPolicy
  n_timesteps: 1000000

LunarLander-v3:
  policy: sb3_latent.policies.LatentActorCriticPolicy
  env_wrapper:
    - sb3_latent.GaussianNoiseWrapper: {std: 0.01, clip: false}
  n_timesteps: 200000
  ent_coef: 0.00001
  gamma: 0.995
  learning_rate: lin_0.00083
  n_envs: 8
  n_steps: 5

LunarLanderContinuous-v3:
  policy: sb3_latent.policies.LatentActorCriticPolicy
  env_wrapper:
    - sb3_latent.GaussianNoiseWrapper: {std: 0.01, clip: false}
  n_timesteps: 5000000
  ent_coef: 0.0
  gae_lambda: 0.9
  gamma: 0.99
  learning_rate: lin_7e-4
  max_grad_norm: 0.5
  n_envs: 4
  n_steps: 8
  normalize: true
  normalize_advantage: false
  use_rms_prop: true
  use_sde: true
  vf_coef: 0.4
  policy_kwargs: "dict(log_std_init=-2, ortho_init=False)"

CartPole-v1:
  policy: sb3_latent.policies.LatentActorCriticPolicy
  n_timesteps: 500000
  ent_coef: 0.0
  n_envs: 8

Acrobot-v1:
  policy: sb3_latent.policies.LatentActorCriticPolicy
  n_timesteps: 500000
  ent_coef: 0.0
  n_envs: 16
  normalize: true

MountainCar-v0:
  policy: sb3_latent.policies.LatentActorCriticPolicy
  n_timesteps: 1000000
  ent_coef: 0.0
  n_envs: 16
  normalize: true

MountainCarContinuous-v0:
  policy: sb3_latent.policies.LatentActorCriticPolicy
  n_timesteps: 100000
  ent_coef: 0.0
  n_envs: 4
  n_steps: 100
  normalize: true
  sde_sample_freq: 16
  use_sde: true
  policy_kwargs: "dict(log_std_init=0.0, ortho_init=False)"

Pendulum-v1:
  policy: sb3_latent.policies.LatentActorCriticPolicy
  n_timesteps: 1000000
  ent_coef: 0.0
  gae_lambda: 0.9
  gamma: 0.9
  learning_rate: lin_7e-4
  max_grad_norm: 0.5
  n_envs: 8
  n_steps: 8
  normalize: true
  normalize_advantage: false
  use_rms_prop: true
  use_sde: true
  vf_coef: 0.4
  policy_kwargs: "dict(log_std_init=-2, ortho_init=False)"
