# trpo: RL Zoo's figures (https://github.com/DLR-RM/rl-baselines3-zoo, MIT) with the latent policy.
# An entry is tuned for the latent only where its comment says so.

default:
  policy: sb3_latent.policies.LatentActorCriticPolicy
  n_timesteps: 1000000

LunarLander-v3:
  policy: sb3_latent.policies.LatentActorCriticPolicy
  env_wrapper:
    - sb3_latent.GaussianNoiseWrapper: {std: 0.01, clip: false}
  n_timesteps: 200000
  cg_damping: 0.01
  gae_lambda: 0.98
  gamma: 0.99
  learning_rate: 0.001
  n_critic_updates: 15
  n_envs: 2
  n_steps: 512

LunarLanderContinuous-v3:
  policy: sb3_latent.policies.LatentActorCriticPolicy
  env_wrapper:
    - sb3_latent.GaussianNoiseWrapper: {std: 0.01, clip: false}
  n_timesteps: 100000
  n_critic_updates: 20
  n_envs: 2
  n_steps: 1024
  normalize: true

CartPole-v1:
  policy: sb3_latent.policies.LatentActorCriticPolicy
  n_timesteps: 100000
  batch_size: 512
  cg_damping: 0.001
  gae_lambda: 0.98
  gamma: 0.99
  learning_rate: 0.001
  n_critic_updates: 20
  n_envs: 2
  n_steps: 512

Acrobot-v1:
  policy: sb3_latent.policies.LatentActorCriticPolicy
  n_timesteps: 100000
  n_envs: 2
  n_steps: 1024
  normalize: true

MountainCar-v0:
  policy: sb3_latent.policies.LatentActorCriticPolicy
  n_timesteps: 100000
  n_critic_updates: 20
  n_envs: 2
  n_steps: 1024
  normalize: true

MountainCarContinuous-v0:
  policy: sb3_latent.policies.LatentActorCriticPolicy
  n_timesteps: 50000
  n_envs: 2
  normalize: true
  sde_sample_freq: 4
  use_sde: true

Pendulum-v1:
  policy: sb3_latent.policies.LatentActorCriticPolicy
  n_timesteps: 100000
  gamma: 0.9
  n_critic_updates: 15
  n_envs: 2
  n_steps: 1024
  sde_sample_freq: 4
  use_sde: true
