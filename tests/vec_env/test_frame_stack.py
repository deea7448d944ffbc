"""Under VecFrameStack, a chosen encoder reads the mean of the frames, and the default a level and a rate."""

from dataclasses import replace

import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from helpers import RandomEnv, get_extractors, make_model, predict_actions, randomize_weights
from stable_baselines3 import DQN, PPO
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack, VecNormalize, unwrap_vec_normalize

from sb3_latent import pretrain_encoder
from sb3_latent.comparison.controls import ScaledExtractor

FRAME = spaces.Box(np.float32([-1, 0]), np.float32([1, 40]))  # VecFrameStack declares these in another order
IMAGE = spaces.Box(0, 255, (36, 36, 1), np.uint8)


def make_stacked_env(space=FRAME):
    return VecFrameStack(DummyVecEnv([lambda: RandomEnv(space)]), 4)


def sample_frames(channels=2):
    return th.randn(9, 4, channels, generator=th.Generator().manual_seed(channels))


@pytest.mark.parametrize(
    ("options", "mean_frame_options"),
    [
        (dict(encoder="gentle"), dict(recipe="gentle")),
        (dict(noise_std=[0.1, 2]), dict(noise_std=[0.05, 1])),
        (dict(limits=[[0, 0], [1, 2]]),) * 2,
    ],
)
def test_latent_is_that_of_the_mean_frame(options, mean_frame_options):
    features = get_extractors(make_model(DQN, make_stacked_env(), **options))[0](sample_frames().flatten(1))
    assert th.equal(features[:, :8], sample_frames().flatten(1))
    th.testing.assert_close(features[:, 8:], pretrain_encoder(FRAME, **mean_frame_options)(sample_frames().mean(dim=1)))


def test_each_key_of_a_dict_is_averaged():
    env = make_stacked_env(spaces.Dict(a=FRAME, b=spaces.Box(-1, 1, (3,)), camera=IMAGE))
    encoder = get_extractors(make_model(DQN, env, encoder="gentle"))[0].encoder
    single = pretrain_encoder(spaces.Dict(a=FRAME, b=spaces.Box(-1, 1, (3,))), "gentle")
    latent = encoder(th.cat([sample_frames(2).flatten(1), sample_frames(3).flatten(1)], dim=1))
    th.testing.assert_close(latent, single(th.cat([sample_frames(2), sample_frames(3)], dim=2).mean(dim=1)))


def test_default_distinguishes_rising_from_falling_at_the_same_mean():
    encoder = get_extractors(make_model(DQN, make_stacked_env()))[0].encoder
    rising = th.tensor([[-0.1, 20], [-0.05, 20], [0.05, 20], [0.1, 20]])
    assert (encoder(rising.flatten()) - encoder(rising.flip(0).flatten())).abs().max() > 1


@pytest.mark.parametrize(("count", "rate"), [(2, 3), (3, 3), (4, 6), (8, 6)])
def test_default_reads_the_newest_frame_and_its_rate(count, rate):
    env = VecFrameStack(DummyVecEnv([lambda: RandomEnv(spaces.Box(-1, 1, (1,)))]), count)
    ramp = 0.05 * th.arange(count)
    expected = pretrain_encoder(spaces.Box(-1, 1, (2,)))([ramp[-1], 0.05 * rate])
    th.testing.assert_close(get_extractors(make_model(DQN, env))[0].encoder(ramp), expected)


def test_normalized_stack():
    encoder = get_extractors(make_model(DQN, VecNormalize(make_stacked_env())))[0].encoder
    assert (encoder.network, encoder.input_dim, encoder.latent_dim) == ("smooth", 8, 32)


def test_stacked_matrices_read_each_value():
    assert get_extractors(make_model(DQN, make_stacked_env(spaces.Box(-1, 1, (2, 1)))))[0].encoder.latent_dim == 40


@pytest.mark.parametrize("as_file", [False, True])
@pytest.mark.parametrize("reduce_stack", [lambda stack: stack.mean(dim=1), lambda stack: stack.flatten(1)])
def test_pretrained_encoder_of_a_frame_or_of_the_stack(reduce_stack, as_file):
    width = reduce_stack(sample_frames()).shape[1]
    encoder = pretrain_encoder(spaces.Box(-1, 1, (width,)), "paper", max_steps=1)
    encoder = replace(encoder, columns=tuple("abcdefgh"[:width]))
    encoder.save("mine.json")
    features = get_extractors(make_model(DQN, make_stacked_env(), encoder="mine.json" if as_file else encoder))[0]
    th.testing.assert_close(features(sample_frames().flatten(1))[:, 8:], encoder(reduce_stack(sample_frames())))


def test_pretrained_encoder_of_another_width_is_refused():
    with pytest.raises(ValueError, match="made for 3 channels"):
        make_model(DQN, make_stacked_env(), encoder=pretrain_encoder(spaces.Box(-1, 1, (3,)), max_steps=1))


@pytest.mark.parametrize("is_pretrained", [False, True])
def test_loads_without_its_environment(is_pretrained):
    model = randomize_weights(
        make_model(DQN, make_stacked_env(), encoder=pretrain_encoder(FRAME, max_steps=1) if is_pretrained else None)
    )
    model.save("model")
    observations = sample_frames().flatten(1).numpy()
    loaded = DQN.load("model")
    assert get_extractors(loaded)[0].encoder == get_extractors(model)[0].encoder
    np.testing.assert_array_equal(predict_actions(loaded, observations), predict_actions(model, observations))


@pytest.mark.parametrize(
    "wrap",
    [
        lambda env: VecFrameStack(env, 4),
        lambda env: VecNormalize(VecFrameStack(env, 4)),
        lambda env: VecFrameStack(VecNormalize(env), 4),
    ],
)
def test_padding_is_left_out_of_the_mean(wrap):
    plant = spaces.Box(np.float32([290, 1]), np.float32([310, 2]))
    encoder, env = pretrain_encoder(plant, max_steps=1), wrap(DummyVecEnv([lambda: RandomEnv(plant)]))
    (extractor,) = get_extractors(make_model(PPO, env, encoder=encoder).learn(32))
    if normalizer := unwrap_vec_normalize(env):
        normalizer.training = False
    observations, readings = env.reset(), []
    for _ in range(6):
        readings.append(env.unwrapped.buf_obs[None][0].copy())
        expected = encoder(np.mean(readings[-4:], axis=0))
        th.testing.assert_close(extractor(th.tensor(observations))[0, 8:], expected, atol=2e-3, rtol=0)
        observations = env.step([0])[0]


def test_default_reads_a_constant_as_constant_from_the_first_step():
    extractor = get_extractors(make_model(DQN, make_stacked_env(spaces.Dict(a=FRAME, b=FRAME))))[0]
    stacks = th.tensor([[0.5, 30.0] * 4]) * th.ones(4, 4).tril().flip(1).repeat_interleave(2, dim=1)
    latents = extractor(dict(a=stacks, b=stacks))[:, 16:]
    th.testing.assert_close(latents, latents[-1].expand_as(latents))


def test_pretraining_on_a_stack_uses_its_true_bounds():
    tiled_space = spaces.Box(np.tile(FRAME.low, 4), np.tile(FRAME.high, 4))
    assert pretrain_encoder(make_stacked_env(), max_steps=1) == pretrain_encoder(tiled_space, max_steps=1)


def test_scaled_control_uses_a_stacks_true_bounds():
    plant = spaces.Box(np.float32([-0.01, 1e5]), np.float32([0.01, 2e5]))
    model = DQN(
        "MlpPolicy",
        make_stacked_env(plant),
        buffer_size=9,
        policy_kwargs=dict(features_extractor_class=ScaledExtractor),
    )
    assert get_extractors(model)[0](th.tensor(model.env.reset()))[:, 8:].abs().max() < 5.6
