"""The jobs of a study: training runs and controller evaluations."""
