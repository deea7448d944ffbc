"""The report on a pretrained policy: its predicted performance beside the logged controller's, and the verdict."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from gymnasium import spaces

from sb3_latent.file_io import PathLike, write_atomically
from sb3_latent.markdown import Row, escape_markdown, format_table
from sb3_latent.surrogate.evaluation import (
    ControllerFactory,
    Performance,
    evaluate_controller,
    evaluate_log,
    wrap_logged_controller,
)
from sb3_latent.surrogate.model_validation import PREDICTION_HORIZONS
from sb3_latent.surrogate.responses import LOAD_FRACTION, Responses, simulate_responses
from sb3_latent.surrogate.task import PlantTask

POLICY, FITTED_CONTROLLER, RECORDED = "Policy", "PID fitted to the log", "Log, as recorded"

_RANGE_TOLERANCE = 0.05  # of the episodes
_RESPONSE_LENGTH_PER_TIME_CONSTANT, _RESPONSE_LENGTHS = 4, (60, 600)


@dataclass(frozen=True)
class PolicyReport:
    """
    Predictions by the members of the dynamics model that the policy was not trained on. ``str()`` gives the verdict.

    :param rejection_reason: Why the policy is not recommended, or None if it is.
    :param round_rows: The table of the rounds on the plant, if there were any.
    """

    rejection_reason: str | None
    task: PlantTask = field(repr=False)
    performances: dict[str, Performance] = field(repr=False)
    responses: dict[str, Responses] = field(repr=False)
    action_names: tuple[str, ...] = field(repr=False)
    round_rows: list[Row] = field(default_factory=list, repr=False)

    @property
    def is_recommended(self) -> bool:
        return self.rejection_reason is None

    def __str__(self) -> str:
        if not self.task.dataset.has_controller:
            relation = "better" if self.is_recommended else "no better"
            return (
                f"The policy is predicted to be {relation} than random actions. There is no controller to compare with."
            )
        if self.rejection_reason is not None:
            return (
                f"Not recommended: {self.rejection_reason}. Keep the logged controller. A longer log, with a dither "
                "and more setpoint changes, may give a better policy."
            )
        return (
            "Recommended: the policy is predicted to be better than the logged controller, by each of "
            f"{len(self.performances[POLICY].rewards)} models of the plant that it was not trained on."
        )

    def format_performance_table(self, escape: Callable[[str], str] = escape_markdown) -> str:
        """:param escape: Is applied to the names of channels and actions."""
        dataset, space = self.task.dataset, self.task.dataset.action_space
        names = [escape(dataset.channel_names[channel]) for channel in dataset.window.measured_channels]

        def build_row(title: str, values: dict[str, float], spec: str = ".3g") -> Row:
            return {
                "": title,
                **{name: format(values[name], spec) if name in values else "" for name in self.performances},
            }

        performances = self.performances.items()
        rows = [build_row("Reward per step", {name: value.rewards.mean() for name, value in performances}, ".4g")]
        for index, channel in enumerate(names):
            errors = {name: value.errors[:, index].mean() for name, value in performances}
            offsets = {name: value.steady_offsets[index] for name, value in self.responses.items()}
            rows += [
                build_row(f"Mean absolute error of {channel}", errors),
                build_row(f"Steady offset of {channel}", offsets),
            ]
        if isinstance(space, spaces.Box):
            for index, half_range in enumerate((space.high - space.low).ravel() / 2):
                travel = {name: value.travel[:, index].mean() * half_range for name, value in performances}
                rows.append(build_row(f"Travel of {escape(self.action_names[index])} per step", travel))
        else:  # a switch changes two values of a one-hot encoding
            rows.append(
                build_row(
                    "Switches per step", {name: value.travel.sum(axis=1).mean() / 2 for name, value in performances}
                )
            )
        simulated = [(name, value) for name, value in performances if name != RECORDED]
        outside = {name: value.outside_fractions.mean() for name, value in simulated}
        rows.append(build_row("Episodes that leave the log's range", outside, ".0%"))
        if self.task.objective.termination_function is not None or self.task.objective.safe_bounds:
            terminated = {name: value.terminated_fractions.mean() for name, value in simulated}
            rows.append(build_row("Episodes that terminate or leave the safe bounds", terminated, ".0%"))
        return format_table(rows)

    def to_markdown(self) -> str:
        """Return the text of ``report.md``."""
        dataset = self.task.dataset
        model_rows = [
            {
                "Channel": escape_markdown(name),
                "Range in the log": f"{dataset.bounds[0, channel]:.5g} to {dataset.bounds[1, channel]:.5g}",
                **{
                    f"{horizon} steps": ""
                    if channel in dataset.window.setpoint_channels or np.isnan(error)
                    else f"{error:.2f}"
                    for horizon, error in zip(
                        PREDICTION_HORIZONS, self.task.prediction_check.relative_errors[:, channel], strict=True
                    )
                },
            }
            for channel, name in enumerate(dataset.channel_names)
        ]
        sections = [
            "# Pretrained policy",
            f"**{self}**",
            "**These are predictions.** They come from models that know only what "
            f"{len(dataset):,} recorded steps show. Commission the policy under supervision, with a controller ready "
            "to take over, and within the ranges below.",
            *(["## Measured on the plant", format_table(self.round_rows)] if self.round_rows else []),
            "## Predicted performance",
            "The models simulate the log's episodes, with their initial states, setpoints and disturbances.",
            self.format_performance_table(),
        ]
        if FITTED_CONTROLLER in self.performances:
            sections.append(
                "The recorded figures include any dither, so a PID was also fitted to the log, and simulated without "
                "one. The policy must have a higher reward than both."
            )
        if self.responses:
            sections += [
                "## Predicted responses",
                "There is one line for each model, and no noise. A load is a constant offset of an actuator by "
                f"{LOAD_FRACTION:.0%} of its range. The steady offset above is the largest error at the end "
                "of these responses.",
                "![Responses to a setpoint step and to a load](responses.png)",
            ]
        sections += [
            "## The model on held-out data",
            "Each model simulates steps that it was not fitted to, from the recorded actions alone. The table gives "
            "its error over that of holding the last reading, so 0 is exact and 1 is no better. Unmeasured "
            "disturbances raise the figure at longer horizons.",
            format_table(model_rows),
            "![Simulated against recorded response](predictions.png)",
        ]
        return "\n\n".join(sections) + "\n"

    def save(self, output_directory: PathLike) -> None:
        """Write ``report.md`` and its plots. Each write is atomic."""
        from sb3_latent.surrogate import plots  # Matplotlib is slow to import

        figures = {"predictions.png": plots.plot_predictions(self.task.dataset, self.task.prediction_check)}
        if self.responses:
            figures["responses.png"] = plots.plot_responses(self.task.dataset, self.responses, self.action_names)
        for name, figure in figures.items():
            with write_atomically(Path(output_directory, name)) as temporary_path:
                figure.savefig(temporary_path, dpi=100)
        with write_atomically(Path(output_directory, "report.md")) as temporary_path:
            temporary_path.write_text(self.to_markdown(), encoding="utf-8")


def create_report(
    task: PlantTask, policy: ControllerFactory, action_names: Sequence[str] | None = None
) -> PolicyReport:
    plant, controllers = task.test_plant, {POLICY: policy}
    if task.logged_controller is not None:
        controllers[FITTED_CONTROLLER] = wrap_logged_controller(task.logged_controller)
    performances = {name: evaluate_controller(plant, task.objective, value) for name, value in controllers.items()}
    performances[RECORDED] = evaluate_log(task.dataset, task.objective)
    length = int(np.clip(_RESPONSE_LENGTH_PER_TIME_CONSTANT * task.time_constant, *_RESPONSE_LENGTHS))
    responses = {
        name: response for name, value in controllers.items() if (response := simulate_responses(plant, value, length))
    }
    action_names = action_names or [f"action {index}" for index in range(task.dataset.actions[0].size)]
    reason = find_rejection_reason(performances, responses)
    if not task.dataset.has_controller:  # a termination may then be the goal
        is_better = performances[POLICY].rewards.mean() > performances[RECORDED].rewards.mean()
        reason = None if is_better else "the policy is not better than random actions"
    return PolicyReport(reason, task, performances, responses, tuple(action_names))


def find_rejection_reason(performances: dict[str, Performance], responses: dict[str, Responses]) -> str | None:
    policy, baselines = performances[POLICY], [value for name, value in performances.items() if name != POLICY]
    baseline_rewards = np.max(np.broadcast_arrays(*(baseline.rewards for baseline in baselines)), axis=0)
    if loss_count := np.count_nonzero(~(policy.rewards > baseline_rewards)):
        return (
            f"the policy is not better than the logged controller on {loss_count} of the {len(policy.rewards)} models "
            "of the plant that it was not trained on"
        )
    for event, fractions, tolerance in (
        ("terminates", [value.terminated_fractions.mean() for value in (policy, *baselines)], 0),
        (
            "leaves the log's range",
            [value.outside_fractions.mean() for value in (policy, *baselines)],
            _RANGE_TOLERANCE,
        ),
    ):
        if fractions[0] > max(fractions[1:]) + tolerance:
            return (
                f"the policy {event} in {fractions[0]:.0%} of the simulated episodes, and the logged controller in "
                f"{max(fractions[1:]):.0%}"
            )
    if [name for name, response in responses.items() if response.leaves_range] == [POLICY]:
        return "the policy ends outside the log's range after a setpoint step or a load"
    return None
