"""The effects of ``VecEnv`` wrappers on observations."""
