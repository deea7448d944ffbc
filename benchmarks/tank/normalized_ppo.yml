# The baseline on the tank: ppo.yml under VecNormalize.
default:
  policy: MlpPolicy
  n_timesteps: 30000
  gamma: 0.9
  learning_rate: 0.001
  n_steps: 256
  normalize: {norm_obs: true, norm_reward: false}
