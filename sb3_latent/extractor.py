"""The features extractor: flatten, encode, concatenate."""

from gymnasium import spaces

from sb3_latent.data.bounds import Limits, NoiseStd
from sb3_latent.encoder import Encoder
from sb3_latent.features import migration_v1
from sb3_latent.features.base_extractor import BaseLatentExtractor
from sb3_latent.features.calibration import find_calibrator
from sb3_latent.features.observation_layout import ObservationLayout, locate_subspaces
from sb3_latent.features.spec import ExtractorArguments
from sb3_latent.file_io import PathLike, compute_digest
from sb3_latent.sb3_adapter.model_patch import ModelPatch
from sb3_latent.sb3_adapter.spec_store import ExtractorSpecStore
from sb3_latent.sb3_adapter.stack_inspection import find_construction_context
from sb3_latent.sb3_adapter.zoo_hook import install_zoo_hook
from sb3_latent.space_utils import get_declared_bounds, get_vector_subspaces
from sb3_latent.vec_env.normalization_tracker import NormalizationTracker

install_zoo_hook(__name__)


class LatentAugmentedExtractor(BaseLatentExtractor):
    """
    Give the agent its flattened observation, followed by a frozen encoder's latent.

    Channels that the default latent would not resolve are rescaled, from the observations before the policy's first
    update. Of a history, the agent receives the newest rows.

    The encoder's weights are buffers, so no optimiser, initialiser or target update reaches them.

    :param observation_space: Box, Discrete, MultiDiscrete, MultiBinary, or a Dict of those, flattened in
        the order of its sorted keys. Images in a Dict go through SB3's CNN, whose output precedes the latent.
    :param encoder: A recipe's name, which pretrains from the space alone; an ``Encoder``; or an encoder's file.
        None is ``"observer"`` on a ``SensorHistoryWrapper``, and ``"smooth"`` elsewhere. Under ``VecNormalize`` these
        two read the normalized values, and under ``VecFrameStack`` ``"smooth"`` reads each channel's newest value and
        its rate. Any other encoder, and any with ``limits``, ``noise_std`` or ``rollout_steps``, reads the
        environment's units, and the mean of a stack's frames. Those arguments then describe one frame.
    :param latent_dim: The latent's size, for a recipe.
    :param limits: ``(low, high)`` in place of the declared bounds, or a mapping from Dict keys to those, for a
        recipe. None keeps a declared bound.
    :param noise_std: The sensors' noise, for a recipe: one number, one for each channel, or a mapping over Dict keys.
    :param cnn_output_dim: The CNN's output size for each image.
    :param normalized_image: Treat every 3-D Box in a Dict as an image. A policy's ``normalize_images=False`` sets it.
    :param check_range: Stop training if its first observations cannot be in a chosen encoder's units and order.
    :param rollout_steps: Begin the first ``learn()`` with this many random steps, and fit the recipe to them. They
        count towards ``total_timesteps``, and an off-policy agent keeps them in its replay buffer.
    """

    def __init__(
        self,
        observation_space: spaces.Space,
        encoder: str | Encoder | PathLike | None = None,
        latent_dim: int | None = None,
        limits: Limits | None = None,
        noise_std: NoiseStd | None = None,
        cnn_output_dim: int = 256,
        normalized_image: bool = False,
        check_range: bool = True,
        rollout_steps: int = 0,
    ) -> None:
        arguments = ExtractorArguments(encoder, latent_dim, limits, noise_std, rollout_steps or None)
        context = find_construction_context()
        store, policy, model = ExtractorSpecStore(context), context.policy, context.model
        if model is None:
            tracker, calibrator = NormalizationTracker(), find_calibrator(policy)
        else:
            patch = ModelPatch.install(model, context.enjoy_env)
            tracker, calibrator = patch.tracker, patch.calibrator
        policy_space = observation_space if policy is None else policy.observation_space

        subspaces = get_vector_subspaces(observation_space, normalized_image)
        model_keys = list(locate_subspaces(subspaces, policy_space) or ())
        request = {
            **arguments.to_request(),
            "reads": model_keys or compute_digest(get_declared_bounds(subspaces).tolist()),
        }
        if (spec := store.find_spec(request)) is None:
            if store.version_1_record is not None:
                spec = migration_v1.find_spec(store.version_1_record, arguments, subspaces)
            else:
                if policy is not None and not policy.normalize_images and None not in subspaces:
                    subspaces = get_vector_subspaces(observation_space, normalized_image=True)
                layout = ObservationLayout.from_env(
                    tracker.get_env(), subspaces, locate_subspaces(subspaces, policy_space)
                )
                spec = self.create_spec(arguments, layout)
            if spec.rollout_steps and model is None:
                raise ValueError(
                    "rollout_steps needs a model to take the steps. Name this extractor in its policy_kwargs, or call "
                    "pretrain_encoder(env, rollout_steps=...) and pass the result as encoder."
                )
            store.add_spec(request, spec)

        super().__init__(
            observation_space, policy_space, spec, tracker, calibrator, request, arguments, cnn_output_dim, check_range
        )
