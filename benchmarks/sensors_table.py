"""Print the tables of docs/benchmarks.md on imperfect sensors and physical units, from the stored studies."""

from studies import (
    format_mean_speedup,
    format_speedup,
    format_steps_and_solved,
    load_arms,
    print_comparisons,
    print_row,
)

TUNED_STUDIES = [
    f"sensors-{name}"
    for name in ("cartpole-positions", "cartpole-noisy", "acrobot", "lunarlander", "motor", "pendulum")
]
UNSEEN_STUDIES = ["sensors-crane", "sensors-levitator"]
NON_REGRESSION_STUDIES = ["sensors-cartpole-late", "novel-cartpole-ppo", "novel-pendulum-ppo"]
FILE_STUDIES_BY_LSTM_STUDY = {
    "novel-pendulum-lstm": ["novel-pendulum-file"],
    "novel-cartpole-lstm": ["novel-cartpole-dqn-file", "novel-cartpole-ppo-file"],
}


def get_observer_pairs(studies: list[str], reference_index: int = 0) -> dict[str, tuple[dict, dict]]:
    """A study's arms are, in order: the baseline, the observer and, for the tuned tasks, the untrained observer."""
    arms_by_study = {study: list(load_arms(study).values()) for study in studies}
    return {study: (arms[reference_index], arms[1]) for study, arms in arms_by_study.items()}


if __name__ == "__main__":
    for studies in (TUNED_STUDIES, UNSEEN_STUDIES, NON_REGRESSION_STUDIES, ["tank-dqn", "tank-ppo", "tank-sac"]):
        print_comparisons(get_observer_pairs(studies))
    untrained_pairs = list(get_observer_pairs(TUNED_STUDIES, reference_index=2).values())
    print_row("Over no fit", *(format_speedup(*pair) for pair in untrained_pairs), format_mean_speedup(untrained_pairs))
    for lstm_study, studies in FILE_STUDIES_BY_LSTM_STUDY.items():
        for study in studies:
            (baseline,), (file_arm,) = load_arms(lstm_study).values(), load_arms(study).values()
            print_row(
                f"`{study}`",
                format_steps_and_solved(baseline),
                format_steps_and_solved(file_arm),
                format_speedup(baseline, file_arm),
            )
