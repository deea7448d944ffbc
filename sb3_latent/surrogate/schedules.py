"""The schedules of training in the surrogate: from a controller's log, in a later round, and without a controller."""

from dataclasses import dataclass


@dataclass(frozen=True)
class TrainingSchedule:
    """
    :param step_fraction: The default number of steps, as a fraction of the algorithm's.
    :param checkpoints: The fractions of the training at which the policy is evaluated.
    :param progress_range: The part of the decay of the learning rate, the noise and the error cost that is run.
    :param horizon: If None, it follows the plant's time constant, or is that of the previous policy.
    :param batch_divisor: Divides an on-policy algorithm's batch size and its number of environments.
    :param selection_margin: A new policy has more data, so an earlier one must be ahead by this fraction of its gain
        over the first episodes.
    :param requires_initial_reward: Whether the result must reach the reward of the first checkpoint. Otherwise each
        round would trade another part of the previous policy's gain for low actuator travel.
    """

    step_fraction: float
    checkpoints: tuple[float, ...]
    progress_range: tuple[float, float] = (0, 1)
    horizon: float | None = None
    batch_divisor: int = 1
    selection_margin: float = 0
    requires_initial_reward: bool = False


FROM_LOG = TrainingSchedule(1, (0.15, 0.3, 0.42, 0.55, 0.7, 0.85, 1))
REFINEMENT = TrainingSchedule(0.5, (0, 0.25, 0.5, 0.75, 1), (0.4, 1), requires_initial_reward=True)
# The next round continues from this policy, so it keeps some noise. Unstable plants need the additional updates.
EXPLORATION = TrainingSchedule(0.25, (1,), (0, 0.7), horizon=50, batch_divisor=2, selection_margin=0.2)
