# ppo_lstm: RL Zoo's figures (https://github.com/DLR-RM/rl-baselines3-zoo, MIT) with the latent policy.
# An entry is tuned for the latent only where its comment says so.
# LunarLander takes the figures that Zoo gives for its variant without velocities.

default:
  policy: sb3_latent.policies.LatentRecurrentActorCriticPolicy
  n_timesteps: 1000000

LunarLander-v3:
  policy: sb3_latent.policies.LatentRecurrentActorCriticPolicy
  env_wrapper:
    - sb3_latent.GaussianNoiseWrapper: {std: 0.01, clip: false}
  n_timesteps: 5000000
  batch_size: 128
  ent_coef: 0.01
  gae_lambda: 0.98
  gamma: 0.999
  n_envs: 32
  n_epochs: 4
  n_steps: 512
  normalize: true
  policy_kwargs: "dict(ortho_init=False, activation_fn=nn.ReLU, lstm_hidden_size=64, enable_critic_lstm=True, net_arch=dict(pi=[64], vf=[64]))"

CartPoleNoVel-v1:
  policy: sb3_latent.policies.LatentRecurrentActorCriticPolicy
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
  normalize: true
  policy_kwargs: "dict(ortho_init=False, activation_fn=nn.ReLU, lstm_hidden_size=64, enable_critic_lstm=True, net_arch=dict(pi=[64], vf=[64]))"

Acrobot-v1:
  policy: sb3_latent.policies.LatentRecurrentActorCriticPolicy
  n_timesteps: 1000000
  ent_coef: 0.0
  gae_lambda: 0.94
  gamma: 0.99
  n_envs: 16
  n_epochs: 4
  n_steps: 256
  normalize: true

MountainCarNoVel-v0:
  policy: sb3_latent.policies.LatentRecurrentActorCriticPolicy
  n_timesteps: 1000000
  ent_coef: 0.0
  gae_lambda: 0.98
  gamma: 0.99
  n_envs: 16
  n_epochs: 4
  n_steps: 16
  normalize: true

PendulumNoVel-v1:
  policy: sb3_latent.policies.LatentRecurrentActorCriticPolicy
  n_timesteps: 100000
  clip_range: 0.2
  ent_coef: 0.0
  gae_lambda: 0.95
  gamma: 0.9
  learning_rate: 0.001
  n_envs: 4
  n_epochs: 10
  n_steps: 1024
  normalize: true
  sde_sample_freq: 4
  use_sde: true
  policy_kwargs: "dict(ortho_init=False, activation_fn=nn.ReLU, lstm_hidden_size=64, enable_critic_lstm=True, net_arch=dict(pi=[64], vf=[64]))"
