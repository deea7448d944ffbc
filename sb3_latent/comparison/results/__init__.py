"""Storage, statistics and reports of a study."""
