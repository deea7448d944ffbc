"""Statistics over seeds, following Agarwal et al. (2021), "Deep RL at the edge of the statistical precipice"."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats

MIN_SEEDS = 5
_TRIM_FRACTION = 0.25


def compute_iqm(values: ArrayLike, axis: int = -1) -> Any:
    """Return the interquartile mean."""
    return stats.trim_mean(np.asarray(values, dtype=float), _TRIM_FRACTION, axis=axis)


def compute_confidence_interval(
    statistic: Callable[..., Any], *samples: ArrayLike, n_resamples: int = 5_000
) -> tuple[Any, Any]:
    """Return a 95% percentile bootstrap interval. The last axis of each sample indexes the seeds."""
    if min(np.shape(sample)[-1] for sample in samples) < 2:
        return statistic(*samples), statistic(*samples)
    options = dict(n_resamples=n_resamples, method="percentile", random_state=np.random.default_rng(0))
    return stats.bootstrap(samples, statistic, axis=-1, **options).confidence_interval


def compute_estimate(statistic: Callable[..., Any], *samples: ArrayLike) -> dict[str, float]:
    """Return the point estimate as ``value``, and its confidence interval as ``low`` and ``high``."""
    low, high = compute_confidence_interval(statistic, *samples)
    return {"value": float(statistic(*samples)), "low": float(low), "high": float(high)}


def compute_iqm_ratio(reference: ArrayLike, arm: ArrayLike, axis: int = -1) -> Any:
    return compute_iqm(reference, axis) / compute_iqm(arm, axis)


def is_censored(solved_count: int, run_count: int) -> bool:
    """Return whether unsolved runs remain after trimming, which makes the IQM a lower bound."""
    return run_count - solved_count > int(_TRIM_FRACTION * run_count)


def compute_iqm_difference(reference: ArrayLike, arm: ArrayLike, axis: int = -1) -> Any:
    return compute_iqm(arm, axis) - compute_iqm(reference, axis)


def compare_steps(reference: ArrayLike, arm: ArrayLike) -> dict[str, Any]:
    """Compare the steps to solve of two arms. A ratio above 1 means that ``arm`` needs fewer steps."""
    ratio = compute_estimate(compute_iqm_ratio, reference, arm)
    verdict = _compute_verdict(np.negative(reference), np.negative(arm), ratio["low"] - 1, ratio["high"] - 1)
    return {"ratio": ratio, **verdict}


def compare_arms(
    steps: Sequence[ArrayLike], areas: Sequence[ArrayLike], solved_count: int, always_by_steps: bool = False
) -> dict[str, Any]:
    """
    Compare an arm with the reference: by steps to solve if at least half of their runs solved, otherwise by area.

    The choice depends only on the pooled count, so it cannot favor the metric on which the arms differ more.

    :param steps: Steps to solve per run, for the reference and for the arm.
    :param areas: Area under the curve per run, for the reference and for the arm.
    :param solved_count: Number of solved runs in both arms together.
    """
    comparison = {**compare_steps(*steps), "decided_by": "steps_to_solve", "area_difference": None}
    if min(map(np.size, areas)):
        comparison["area_difference"] = gain = compute_estimate(compute_iqm_difference, *areas)
        if 2 * solved_count < sum(map(np.size, steps)) and not always_by_steps:
            comparison.update(
                _compute_verdict(areas[0], areas[1], gain["low"], gain["high"]), decided_by="area_under_curve"
            )
    return comparison


def _compute_verdict(reference: ArrayLike, arm: ArrayLike, gain_low: float, gain_high: float) -> dict[str, Any]:
    """
    Compare scores for which higher is better, given a confidence interval of the arm's gain.

    The interval must exclude 0 and a rank test must agree, because with few seeds the bootstrap alone has too many
    false positives.
    """
    rank_test = stats.mannwhitneyu(arm, reference)
    improvement_probability = float(rank_test.statistic / (np.size(reference) * np.size(arm)))
    verdict = "inconclusive"
    if min(np.size(reference), np.size(arm)) >= MIN_SEEDS and rank_test.pvalue < 0.05:
        if gain_low > 0 and improvement_probability > 0.5:
            verdict = "helps"
        elif gain_high < 0 and improvement_probability < 0.5:
            verdict = "hurts"
    return {"probability_of_improvement": improvement_probability, "verdict": verdict}
