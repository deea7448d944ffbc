# The baseline on target-gym's plants: ppo.yml with normalized observations.
default:
  policy: MlpPolicy
  n_timesteps: 20480
  learning_rate: 0.0005
  n_steps: 512
  normalize: {norm_obs: true, norm_reward: true}
