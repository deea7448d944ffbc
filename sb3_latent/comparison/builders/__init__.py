"""Construction of each arm's model and environments."""
