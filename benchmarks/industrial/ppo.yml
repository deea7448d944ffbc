# The settings of hyperparams/ppo.yml, without the extractor. normalized_ppo.yml differs only in `normalize`.
default:
  policy: MlpPolicy
  n_timesteps: 20480
  learning_rate: 0.0005
  n_steps: 512
  normalize: {norm_obs: false, norm_reward: true}
