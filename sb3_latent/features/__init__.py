"""The mapping from observations to features. Nothing here imports an SB3 algorithm."""
