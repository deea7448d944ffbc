import sys
from collections import OrderedDict

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from helpers import BOX, RandomEnv, get_extractors, make_model, run_command
from stable_baselines3 import DQN, PPO
from stable_baselines3.common.preprocessing import preprocess_obs
from stable_baselines3.common.torch_layers import NatureCNN
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack, VecNormalize

from sb3_latent import LatentAugmentedExtractor, pretrain_encoder
from sb3_latent.pretraining.autoencoder.recipes import RECIPES

IMAGE = spaces.Box(0, 255, (1, 36, 36), np.uint8)
SPACES = [
    spaces.Box(-1, 1, (2, 3), np.float64),
    spaces.Box(-1, 1, (2,), np.float16),
    spaces.Box(0, 9, (2,), np.int64),
    spaces.Discrete(4),
    spaces.MultiDiscrete([2, 3]),
    spaces.MultiBinary(3),
    spaces.MultiBinary([2, 2]),
    spaces.Dict(speed=BOX, gear=spaces.Discrete(3)),
    spaces.Dict(speed=BOX, camera=IMAGE),
]


@pytest.mark.parametrize("algorithm", [DQN, PPO])
@pytest.mark.parametrize("space", SPACES, ids=str)
def test_trains_on_each_kind_of_space(space, algorithm):
    model = make_model(algorithm, RandomEnv(space), stock_policy=True).learn(20)
    observation, _ = model.policy.obs_to_tensor(space.sample())
    extractor = get_extractors(model)[0]
    assert extractor(preprocess_obs(observation, space)).shape == (1, extractor.features_dim)


@pytest.mark.parametrize("recipe", RECIPES)
def test_output_is_the_observation_and_then_the_latent(recipe):
    encoder = pretrain_encoder(spaces.Box(-1, 1, (6,)), recipe, max_steps=10)
    observations = th.randn(5, 2, 3)
    flat = observations.flatten(1)
    features = LatentAugmentedExtractor(spaces.Box(-1, 1, (2, 3)), encoder)(observations)
    assert th.equal(features, th.cat([flat, encoder(flat)], dim=1))


def test_dict_key_order_does_not_matter():
    subspaces = [("b", spaces.Box(-9, 9, (1,))), ("a", spaces.Box(-1, 1, (2,)))]
    observations = {"b": th.randn(4, 1), "a": th.randn(4, 2)}
    first, second = (
        LatentAugmentedExtractor(spaces.Dict(OrderedDict(items)))(observations)
        for items in (subspaces, subspaces[::-1])
    )
    assert th.equal(first, second)
    assert th.equal(first[:, :2], observations["a"])


def test_images_in_a_dict_go_through_a_trainable_cnn():
    model = make_model(PPO, RandomEnv(spaces.Dict(speed=BOX, camera=IMAGE)), cnn_output_dim=16)
    (cnn,) = [module for module in model.policy.modules() if isinstance(module, NatureCNN)]
    before = cnn.cnn[0].weight.clone()
    model.learn(16)
    assert not th.equal(before, cnn.cnn[0].weight)
    assert model.policy.features_dim == 3 + 16 + 30


def test_float_images_go_through_the_cnn_as_in_stock_sb3():
    space = spaces.Dict(speed=BOX, camera=spaces.Box(0, 1, (1, 36, 36)))
    model = make_model(PPO, RandomEnv(space), True, dict(normalize_images=False), cnn_output_dim=16)
    model.learn(16).save("model")
    assert model.policy.features_dim == PPO.load("model").policy.features_dim == 3 + 16 + 30


def test_limits_and_noise_by_key():
    space = spaces.Dict(b=spaces.Box(-9, 9, (2,)), a=spaces.Box(-1, 1, (1,)))
    expected = pretrain_encoder(space, limits=([-1, -9, 2], [1, 3, 3]), noise_std=[0, 0.1, 0.1])
    for limits in ({"b": ([None, 2], 3)}, {"a": None, "b": ([-9, 2], [3, 3])}, ([None, None, 2], [None, 3, 3])):
        assert LatentAugmentedExtractor(space, limits=limits, noise_std={"b": 0.1}).encoder == expected
    assert pretrain_encoder(space, limits={"b": ([None, 2], 3)}, noise_std={"b": 0.1}) == expected


BOUNDS = [(-np.inf, np.inf), (0, np.inf), (-3.4e38, 3.4e38), (-1e10, 1e10), (-1e4, 1e4), (0, 0), (290, 310), (0, 1e-3)]


@pytest.fixture(scope="module")
def misbounded_extractor():
    """The extractor once it has seen standardised values, which the bounds do not describe."""
    env = RandomEnv(spaces.Box(-2, 2, (len(BOUNDS),)))
    env = gym.wrappers.TransformObservation(env, lambda values: values, spaces.Box(*np.float32(BOUNDS).T))
    return get_extractors(make_model(DQN, env).learn(100))[0]


@pytest.mark.parametrize("channel", range(len(BOUNDS)), ids=list(map(str, BOUNDS)))
def test_latent_distinguishes_standardized_values_for_any_bounds(misbounded_extractor, channel):
    states = th.zeros(13, len(BOUNDS))
    states[:, channel] = th.linspace(-3, 3, 13)
    assert th.pdist(misbounded_extractor(states)[:, len(BOUNDS) :]).min() > 0.02


@pytest.mark.parametrize("magnitude", [1e-3, 1.0, 1e3, 1e5])
def test_latent_is_bounded_and_distinct_at_any_magnitude(misbounded_extractor, magnitude):
    states = magnitude * (1 + th.rand(20, len(BOUNDS), generator=th.Generator().manual_seed(0)))
    latent = misbounded_extractor(states)[:, len(BOUNDS) :]
    assert latent.abs().max() < 8
    assert len(latent.unique(dim=0)) == len(states)
    assert misbounded_extractor.encoder(th.full((len(BOUNDS),), 3e38)).abs().max() < 8


@pytest.mark.parametrize("wrap", [VecNormalize, lambda env: VecFrameStack(env, 4)])
def test_every_channel_moves_the_latent_under_vec_wrappers(wrap):
    env = wrap(DummyVecEnv([lambda: gym.make("MountainCar-v0")]))
    model = make_model(DQN, env).learn(200)
    states = model.replay_buffer.sample(200, model.get_vec_normalize_env()).observations
    extractor = get_extractors(model)[0]
    for channel in range(states.shape[1]):
        shuffled = states.clone()
        shuffled[:, channel] = states[:, channel].flip(0)
        change = (extractor(states) - extractor(shuffled))[:, states.shape[1] :].abs().amax(dim=1)
        assert change.median() > 0.005


def test_wide_spaces_get_a_bounded_latent_that_reads_every_channel():
    encoder = pretrain_encoder(spaces.Box(-np.inf, np.inf, (348,)), max_steps=5)
    assert encoder.latent_dim == 56
    assert (encoder(th.eye(348)) - encoder(th.zeros(348))).abs().amax(dim=1).min() > 0.1


@th.no_grad()  # a batch with gradients would calibrate the scaling
def test_limits_center_the_latent():
    space = spaces.Box(-np.inf, np.inf, (1,))
    near = th.tensor([[299.9], [300.1]])
    assert th.pdist(LatentAugmentedExtractor(space, limits=(290, 310))(near)[:, 1:]) > 0.1
    assert th.pdist(LatentAugmentedExtractor(space)(near)[:, 1:]) < 0.01


@pytest.mark.parametrize(
    ("space", "kwargs", "message"),
    [
        (IMAGE, {}, "CnnPolicy"),
        (spaces.Tuple([BOX, BOX]), {}, "FlattenObservation"),
        (spaces.Dict(speed=BOX, mission=spaces.Text(9)), {}, "text.*FilterObservation"),
        (BOX, dict(limits={"a": (0, 1)}), "needs a Dict"),
        (spaces.Dict(a=BOX), dict(limits={"b": (0, 1)}), r"keys \['b'\]"),
        (BOX, dict(encoder="papr"), "Unknown recipe.*multiscale"),
        (BOX, dict(latent_dim=0), "latent_dim"),
        (BOX, dict(encoder="multiscale", latent_dim=2), "3 or more"),
        (BOX, dict(limits=([0, 0], [1, 1])), "limits.*3"),
        (BOX, dict(limits=(1, 0)), "low <= high"),
    ],
)
def test_bad_arguments(space, kwargs, message):
    with pytest.raises(ValueError, match=message):
        LatentAugmentedExtractor(space, **kwargs)


def test_trained_encoder_must_fit():
    encoder = pretrain_encoder(BOX, max_steps=0)
    with pytest.raises(ValueError, match=r"made for 3 channels.*has 4"):
        LatentAugmentedExtractor(spaces.Box(-1, 1, (4,)), encoder)
    with pytest.raises(ValueError, match="already trained"):
        LatentAugmentedExtractor(BOX, encoder, latent_dim=4)


def test_import_is_light_and_nothing_is_written(tmp_path):
    code = """
import sys, gymnasium, stable_baselines3, torch
def state():
    return {name.split('.')[0] for name in sys.modules}, torch.get_num_threads(), torch.get_rng_state().tolist()
before = state()
import sb3_latent
sb3_latent.LatentAugmentedExtractor, sb3_latent.GaussianNoiseWrapper
after = state()
assert after[0] - before[0] - sys.stdlib_module_names == {'sb3_latent'} and after[1:] == before[1:]
sb3_latent.LatentAugmentedExtractor(gymnasium.spaces.Discrete(2))
"""
    run_command(sys.executable, "-c", code)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("arguments", "unneeded"),
    [
        (["--help"], {"torch"}),
        (["export", "--help"], {"rl_zoo3", "scipy"}),
        (["pretrain", "--help"], {"rl_zoo3", "loky"}),
    ],
)
def test_the_command_imports_only_what_it_needs(arguments, unneeded):
    code = (
        f"import sys, sb3_latent.cli as c\ntry: c.main({arguments})\nfinally: assert not {unneeded} & set(sys.modules)"
    )
    assert "usage" in run_command(sys.executable, "-c", code)
