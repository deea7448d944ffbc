"""``pretrain_policy``: argument validation, and the steps from a log to a model and its report."""

import warnings
from dataclasses import dataclass, field, replace
from numbers import Integral
from pathlib import Path
from typing import Any

import gymnasium as gym
from gymnasium import spaces
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.vec_env import VecEnv

from sb3_latent.data.transitions import Transitions
from sb3_latent.file_io import PathLike, compute_digest, write_atomically
from sb3_latent.space_utils import get_vector_subspaces
from sb3_latent.surrogate.algorithms import get_algorithm_settings
from sb3_latent.surrogate.dynamics import DynamicsModel
from sb3_latent.surrogate.evaluation import wrap_model
from sb3_latent.surrogate.model_builder import train_model
from sb3_latent.surrogate.objective import StepFunction
from sb3_latent.surrogate.report import PolicyReport, create_report
from sb3_latent.surrogate.rounds.journal import open_journal
from sb3_latent.surrogate.rounds.plant_runner import MIN_ROUND_STEPS
from sb3_latent.surrogate.rounds.round_runner import RoundRunner, build_round_rows
from sb3_latent.surrogate.task import create_task
from sb3_latent.vec_env.wrapper_description import NORMALIZER_KINDS, describe_wrappers, parse_chains
from sb3_latent.vec_env.wrapper_order import check_history_wrapper_order
from sb3_latent.window import NONZERO_START_HINT, HistoryBox, has_nonzero_start

_SURROGATE_ENV_COUNT = 20


class NotRecommendedWarning(UserWarning):
    """A pretrained policy is not predicted to be better than the logged controller."""


@dataclass(frozen=True)
class PolicyPretrainingResult:
    """
    :param model: An SB3 model with ``LatentAugmentedExtractor``, attached to the plant's environment.
    :param report: The predicted performance. Check ``report.is_recommended`` before you use ``model``.
    :param surrogate: The simulated plant, on which any SB3 algorithm can train.
    :param dynamics: The fitted model of the plant.
    :param transitions: The data that it was fitted to.
    """

    model: BaseAlgorithm
    report: PolicyReport
    surrogate: VecEnv = field(repr=False)
    dynamics: DynamicsModel = field(repr=False)
    transitions: Transitions = field(repr=False)

    def save(self, output_directory: PathLike) -> None:
        """Write ``model.zip``, ``dynamics.json``, and ``report.md`` with its plots. Each write is atomic."""
        with write_atomically(Path(output_directory, "model.zip")) as temporary_path:
            self.model.save(temporary_path)
        self.dynamics.save(Path(output_directory, "dynamics.json"))
        self.report.save(output_directory)


def pretrain_policy(
    env: gym.Env,
    *,
    transitions: Transitions | None = None,
    rollout_steps: int = 0,
    algo: str = "ppo",
    reward_function: StepFunction | None = None,
    termination_function: StepFunction | None = None,
    surrogate_steps: int | None = None,
    output_directory: PathLike | None = None,
    seed: int = 0,
    progress_bar: bool = True,
) -> PolicyPretrainingResult:
    """
    Fit a model of the plant, and train a policy inside it. Only ``rollout_steps`` steps or resets ``env``.

    If the policy is not predicted to be better than the logged controller, ``result.report.is_recommended`` is False,
    and there is a warning.

    :param env: The plant, usually inside ``SensorHistoryWrapper(plant, setpoints=...)``. Its observation is a Box.
    :param transitions: The log, as ``load_transitions`` returns it.
    :param rollout_steps: The largest number of steps to take on the plant. Episodes then alternate with new fits and
        training, and the best policy is returned. Without a log or a ``FallbackControllerWrapper``, the first actions
        are random. An exception has the steps that were taken as its attribute ``transitions``.
    :param algo: ``"ppo"``; ``"sac"`` or ``"tqc"`` for continuous actions; ``"dqn"`` or ``"qrdqn"`` for discrete ones.
    :param reward_function: Maps NumPy batches ``(readings, actions, next_readings)``, in the environment's units, to
        one reward for each row. If None, the reward is fitted to the plant's steps. Before there are any, small errors
        from the declared setpoints and few moves are rewarded.
    :param termination_function: Maps the same batches to one boolean for each row, which is True where the episode
        terminates. If None, it is fitted to the plant's steps.
    :param surrogate_steps: The number of simulated steps to train for, in each round. The default depends on ``algo``.
    :param output_directory: If given, the model, the dynamics model and the report are written there. So is each
        plant step as it happens, and the same call then continues an interrupted run.
    :param seed: Makes the result deterministic on a given machine. As in SB3, it also seeds the global generators.
    :param progress_bar: Display a progress bar.
    """
    check_plant(env)
    settings = get_algorithm_settings(algo, env.action_space)
    _check_options(transitions, rollout_steps, surrogate_steps)
    directory = None if output_directory is None else Path(output_directory)
    if directory is not None:
        directory.mkdir(parents=True, exist_ok=True)  # an invalid path fails before any step or training

    space, round_rows, log = env.observation_space, [], None
    if transitions is not None:
        log = transitions.select_channels(space.parts if isinstance(space, HistoryBox) else get_vector_subspaces(space))
    if rollout_steps:
        identity = dict(algo=algo, seed=seed, observation_space=str(space.shape), action_space=str(env.action_space))
        log_digest = log and compute_digest([log.observations.tolist(), log.actions.tolist()])
        with open_journal(directory, dict(identity, log=log_digest)) as journal:
            runner = RoundRunner(
                env, settings, journal, log, reward_function, termination_function, surrogate_steps, directory, seed,
                progress_bar,
            )  # fmt: skip
            runner.run(rollout_steps)
            model, task, round_rows = runner.get_best_model(), runner.get_task(), build_round_rows(journal)
            transitions = runner.get_transitions()
    else:
        assert log is not None and transitions is not None
        task = create_task(env, log, reward_function, termination_function, seed)
        step_count = surrogate_steps or settings.step_count
        model = train_model(env, transitions, task, settings, step_count, seed, progress_bar).model

    report = replace(create_report(task, wrap_model(model), transitions.action_columns), round_rows=round_rows)
    surrogate = task.create_surrogate(_SURROGATE_ENV_COUNT, 1 / (1 - vars(model)["gamma"]), seed)
    result = PolicyPretrainingResult(model, report, surrogate, task.plant.dynamics, transitions)
    if directory is not None:
        result.save(directory)
    if not report.is_recommended:
        warnings.warn(str(report), NotRecommendedWarning, stacklevel=2)
    return result


def _check_options(transitions: Any, rollout_steps: Any, surrogate_steps: Any) -> None:
    if not isinstance(transitions, Transitions) and (transitions is not None or not rollout_steps):
        raise ValueError(
            f"transitions must be a Transitions, as load_transitions returns, got {type(transitions).__name__}. "
            "Without a log, pass rollout_steps, the number of steps that may be taken on the plant."
        )
    if not isinstance(rollout_steps, Integral) or (rollout_steps and int(rollout_steps) < MIN_ROUND_STEPS):
        raise ValueError(f"rollout_steps must be 0 or an integer of at least {MIN_ROUND_STEPS}, got {rollout_steps!r}.")
    if surrogate_steps is not None and (not isinstance(surrogate_steps, Integral) or int(surrogate_steps) < 1):
        raise ValueError(f"surrogate_steps must be a positive integer, got {surrogate_steps!r}.")


def check_plant(env: gym.Env) -> None:
    if not isinstance(env, gym.Env):
        raise ValueError(
            f"env must be one Gymnasium environment, got {type(env).__name__}. Pass the plant without a VecEnv or "
            "VecNormalize: the extractor scales its channels."
        )
    if not isinstance(env.observation_space, spaces.Box):
        raise ValueError(
            f"env.observation_space must be a Box, got {env.observation_space}. Wrap the plant in "
            "gymnasium.wrappers.FlattenObservation, inside SensorHistoryWrapper."
        )
    if has_nonzero_start(env.action_space):
        raise ValueError(f"env.action_space must have start=0, got {env.action_space}. {NONZERO_START_HINT}")
    check_history_wrapper_order(env)
    for wrapper in parse_chains(describe_wrappers(env))[0]:
        if wrapper.kind in (*NORMALIZER_KINDS, "frame_stack_observation"):
            raise ValueError(
                f"env must return the readings that the log contains, but it has the wrapper {wrapper.name}. Remove "
                "it: the extractor scales the channels, and SensorHistoryWrapper keeps the earlier readings."
            )
