"""
Environment seeds for training and evaluation.

SB3 seeds environment ``i`` with ``seed + i``, so runs with consecutive seeds would share episodes. Each run therefore
has its own block of seeds: the first ones are for training, and the rest are one per evaluation episode.
"""

from collections.abc import Iterable

MAX_ENVS = 1_024
EVAL_EPISODES = 10
CONFIRMATION_EPISODES = 20

_BLOCK_SIZE = 2**16
_BLOCK_COUNT = 2**15  # keeps every seed within 31 bits
_EVALUATIONS_PER_BLOCK = (_BLOCK_SIZE - 2 * MAX_ENVS) // (EVAL_EPISODES + CONFIRMATION_EPISODES)


def get_training_seed(run_seed: int) -> int:
    return run_seed % _BLOCK_COUNT * _BLOCK_SIZE


def get_evaluation_seed(run_seed: int, evaluation_index: int) -> int:
    """
    Return the seed of an evaluation's first episode.

    :param evaluation_index: 0 for the final evaluation. Periodic evaluations start at 1.
    """
    return (
        get_training_seed(run_seed)
        + 2 * MAX_ENVS
        + evaluation_index % _EVALUATIONS_PER_BLOCK * (EVAL_EPISODES + CONFIRMATION_EPISODES)
    )


def check_seeds_independent(run_seeds: Iterable[int]) -> None:
    run_seed_by_block: dict[int, int] = {}
    for seed in run_seeds:
        if (other_seed := run_seed_by_block.setdefault(get_training_seed(seed), seed)) != seed:
            raise ValueError(
                f"seeds must be distinct modulo {_BLOCK_COUNT:,}, got {other_seed} and {seed}, which produce the "
                "same run."
            )
