import numpy as np
import pytest

from sb3_latent.comparison.results import statistics as stats


def sample_steps(generator, median, seed_count=10, sigma=0.4, budget=np.inf):
    return np.minimum(np.ceil(generator.lognormal(np.log(median), sigma, seed_count) / 2500) * 2500, budget)


def test_iqm_matches_known_value():
    assert stats.compute_iqm([1000, 1, 2, 3, 4, 6, 7, -50]) == (2 + 3 + 4 + 6) / 4


@pytest.mark.parametrize(("seed_count", "budget"), [(5, np.inf), (10, np.inf), (10, 50_000), (10, 30_000)])
def test_false_positive_rate(seed_count, budget):
    """With a budget of 50,000 about half of the runs solve, so both metrics decide some verdicts."""
    generator, results = np.random.default_rng(0), []
    for _ in range(400):
        steps = [sample_steps(generator, 50_000, seed_count, budget=budget) for _ in range(2)]
        areas = [generator.standard_t(3, seed_count) - arm_steps / 20_000 for arm_steps in steps]
        results.append(stats.compare_arms(steps, areas, solved_count=np.sum(np.less(steps, budget))))
    assert np.mean([result["verdict"] != "inconclusive" for result in results]) <= 0.05
    assert len({result["decided_by"] for result in results}) == (2 if budget == 50_000 else 1)


def test_area_decides_verdict_when_no_run_solves():
    result = stats.compare_arms(
        [[100] * 6] * 2, [[-10, -11, -12, -9, -8, -10], [-20, -25, -19, -30, -22, -21]], solved_count=0
    )
    assert (result["verdict"], result["decided_by"], result["area_difference"]["value"]) == (
        "hurts",
        "area_under_curve",
        -12,
    )


def test_detects_twofold_speedup():
    generator = np.random.default_rng(0)
    results = [
        stats.compare_steps(sample_steps(generator, 100_000), sample_steps(generator, 50_000)) for _ in range(100)
    ]
    assert np.mean([result["verdict"] == "helps" for result in results]) > 0.85
    assert np.mean([result["ratio"]["low"] <= 2 <= result["ratio"]["high"] for result in results]) > 0.9


def test_verdict_direction_and_minimum_seed_count():
    slow, fast = [80, 90, 100, 110, 120], [8, 9, 10, 11, 12]
    helps, hurts = stats.compare_steps(slow, fast), stats.compare_steps(fast, slow)
    assert (helps["verdict"], helps["ratio"]["value"], helps["probability_of_improvement"]) == ("helps", 10, 1)
    assert (hurts["verdict"], hurts["probability_of_improvement"]) == ("hurts", 0)
    assert stats.compare_steps(slow[:4], fast[:4])["verdict"] == "inconclusive"
    assert stats.compare_steps([5] * 9, [5] * 9)["probability_of_improvement"] == 0.5


def test_censored_when_unsolved_runs_enter_iqm():
    assert [stats.is_censored(solved_count, 10) for solved_count in (10, 8, 7)] == [False, False, True]
