"""Measure whether the latent helps on a task: arms × seeds, statistics and a report."""
