# ppo.yml with one reading of 9999 early in training.
default:
  policy: MlpPolicy
  n_timesteps: 20480
  learning_rate: 0.0005
  n_steps: 512
  normalize: {norm_obs: false, norm_reward: true}
  env_wrapper: sentinel.SentinelReading
