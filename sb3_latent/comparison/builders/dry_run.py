"""Build each arm once before training, to report configuration errors early and to record the arm's settings."""

import tempfile
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any

from sb3_latent import policies
from sb3_latent.comparison.builders.arms import Arm
from sb3_latent.comparison.builders.fingerprint import get_model_settings, to_json_value
from sb3_latent.comparison.builders.model_builder import ExperimentBuilder, ExperimentResources, FunctionBuilder
from sb3_latent.comparison.controls import StockExtractor
from sb3_latent.comparison.jobs.rounds_job import resolve_plant
from sb3_latent.surrogate.rounds.plant_runner import MIN_ROUND_STEPS


@dataclass(frozen=True)
class ArmPlan:
    """
    :param settings: Everything that determines the arm's results, as JSON values.
    :param task: The settings that must be equal in all arms.
    """

    builder: ExperimentBuilder
    settings: dict[str, Any]
    task: dict[str, Any]
    reward_threshold: float | None
    max_episode_steps: int | None
    learns_in_rounds: bool


def build_arm_plan(arm: Arm, builder: ExperimentBuilder) -> ArmPlan:
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as temporary_directory:
        try:
            resources = builder.build_resources(0, temporary_directory)
        except Exception as error:
            raise ValueError(f"Arm {arm.name!r} cannot be built. {builder.format_build_error(error)}") from error
        with closing(resources):
            if arm.extractor_class is None and not arm.keeps_extractor and resources.get_encoder() is not None:
                is_latent_policy = policies.supplies_extractor(resources.model.policy_class)
                if is_latent_policy and isinstance(builder, FunctionBuilder) and not builder.policy_kwargs:
                    stock_kwargs = {"features_extractor_class": StockExtractor}
                    return build_arm_plan(arm, replace(builder, policy_kwargs=stock_kwargs))
                raise ValueError(
                    f"Arm {arm.name!r} must have no latent, but policy {resources.model.policy_class.__name__} or its "
                    "extractor adds one. Pass the extractor through policy_kwargs, or compare two hyperparameter files."
                )
            if arm.learns_in_rounds:
                _check_rounds(arm, builder, resources)
            env_spec = resources.eval_env.get_attr("spec", 0)[0]
            settings = to_json_value({**builder.get_declared_settings(), **get_model_settings(resources)})
            task = to_json_value(builder.get_task(resources))
            threshold, episode_length = (
                getattr(env_spec, name, None) for name in ("reward_threshold", "max_episode_steps")
            )
            return ArmPlan(builder, settings, task, threshold, episode_length, arm.learns_in_rounds)


def _check_rounds(arm: Arm, builder: ExperimentBuilder, resources: ExperimentResources) -> None:
    if builder.n_timesteps < MIN_ROUND_STEPS:
        raise ValueError(
            f"Arm {arm.name!r} needs n_timesteps of at least {MIN_ROUND_STEPS}, got {builder.n_timesteps}."
        )
    try:
        resolve_plant(resources)
    except ValueError as error:
        raise ValueError(f"Arm {arm.name!r} cannot be built. {error}") from error


def get_shared_task(plans: dict[str, ArmPlan]) -> dict[str, Any]:
    """Return the task of the arms, and raise ``ValueError`` if it differs between them."""
    (first_name, first_plan), *other_plans = plans.items()
    for name, plan in other_plans:
        for key, value in plan.task.items():
            if value != first_plan.task[key]:
                raise ValueError(
                    f"The arms have different tasks: {key} is {first_plan.task[key]} for {first_name!r} and {value} "
                    f"for {name!r}. Set one value for all arms with --noise or --env-kwargs."
                )
    return first_plan.task
