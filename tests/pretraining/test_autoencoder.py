import random
import tracemalloc
from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from helpers import BOX, RandomEnv
from hypothesis import given
from hypothesis import strategies as st
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import DummyVecEnv

from sb3_latent import Encoder, pretrain_encoder
from sb3_latent.data.state_dataset import StateDataset
from sb3_latent.pretraining.autoencoder.losses import compute_reconstruction_loss
from sb3_latent.pretraining.autoencoder.modules import DenseNetwork, GentleNetwork, MultiscaleNetwork, SmoothNetwork
from sb3_latent.pretraining.autoencoder.recipes import RECIPES
from sb3_latent.pretraining.diagnostics import find_dead_units, reconstruct_with_pca
from sb3_latent.pretraining.pretrain import pretrain_autoencoder

parametrize_recipes = pytest.mark.parametrize("recipe", RECIPES)


@given(
    st.integers(1, 6),
    st.integers(1, 6),
    st.integers(0, 1000),
    st.sampled_from([DenseNetwork, GentleNetwork, MultiscaleNetwork, SmoothNetwork]),
)
def test_contractive_penalty_and_gradient_match_autograd(channel_count, latent_dim, seed, network_class):
    generator = np.random.default_rng(seed)
    unit_weights = generator.normal(size=(channel_count, latent_dim)), generator.normal(size=latent_dim)
    fourier_weights = (
        generator.normal(size=(latent_dim, 4)) * (generator.random((latent_dim, 4)) < 0.5),
        generator.normal(size=4),
    )
    if network_class is DenseNetwork:
        network = DenseNetwork([channel_count, 64, 64, latent_dim], th.Generator().manual_seed(seed))
    elif network_class is SmoothNetwork:
        amplitudes = dict(unit_amplitudes=generator.uniform(0.5, 2, latent_dim), amplitude=generator.uniform(0.5, 1, 4))
        network = SmoothNetwork(
            weight0=unit_weights[0],
            bias0=unit_weights[1],
            weight1=fourier_weights[0],
            bias1=fourier_weights[1],
            **amplitudes,
        )
    else:
        network = (
            GentleNetwork(*unit_weights)
            if network_class is GentleNetwork
            else MultiscaleNetwork(*unit_weights, *fourier_weights)
        )
    states = th.tensor(generator.normal(size=(5, channel_count)), dtype=th.float32)
    jacobian = th.autograd.functional.jacobian(lambda x: network.encode(x)[0].sum(0), states, create_graph=True)
    expected, penalty = jacobian.square().sum() / len(states), network.encode(states)[1]
    th.testing.assert_close(penalty, expected)
    gradients = [
        th.autograd.grad(loss, list(network.parameters()), materialize_grads=True) for loss in (penalty, expected)
    ]
    th.testing.assert_close(*gradients)


def test_reconstruction_loss_sums_channels_and_averages_rows():
    assert compute_reconstruction_loss(th.zeros(2, 2), th.tensor([[3.0, 4.0], [0.0, 1.0]])) == (25 + 1) / 2


def test_paper_recipe_hyperparameters():
    recipe, weights = RECIPES["paper"], pretrain_encoder(BOX, "paper", latent_dim=2, max_steps=0).weights
    assert [tuple(weights[f"weight{layer}"].shape) for layer in range(3)] == [(3, 64), (64, 64), (64, 2)]
    assert (recipe.noise_std, recipe.contraction, recipe.learning_rate) == (0.01, 1e-4, 1e-3)
    assert (recipe.batch_size, recipe.max_no_improvement_steps) == (64, 1000)


def test_early_stopping_restores_best_weights():
    dataset = StateDataset.from_space(BOX)
    result = pretrain_autoencoder(dataset, "paper", 1, max_no_improvement_steps=60)
    best_step = min(result.validation_losses, key=result.validation_losses.get)
    assert max(result.validation_losses) == best_step + 60
    assert result.encoder.validation_loss == result.validation_losses[best_step]
    assert result.encoder == pretrain_autoencoder(dataset, "paper", 1, max_steps=best_step).encoder


@parametrize_recipes
def test_training_reduces_loss_and_updates_encoder_weights(recipe):
    before, after = (pretrain_encoder(BOX, recipe, max_steps=steps) for steps in (0, 300))
    assert after.validation_loss < before.validation_loss / 10
    assert not th.allclose(before.weights["weight0"], after.weights["weight0"], rtol=0.05)


@parametrize_recipes
def test_contraction_reduces_latent_sensitivity(recipe):
    def compute_sensitivity(contraction):
        encoder = pretrain_encoder(BOX, recipe, contraction=contraction, max_steps=300)
        return (encoder(th.eye(3) * 1e-3) - encoder(th.zeros(3))).norm()

    assert compute_sensitivity(1.0) < 0.7 * compute_sensitivity(0.0)


@given(st.integers(1, 70), st.integers(3, 150), st.booleans())
def test_latent_depends_on_every_channel_for_any_latent_dim(channel_count, latent_dim, declared):
    space, limits = spaces.Box(-5, 5, (channel_count,)), None if declared else (-5, 5)
    encoder = pretrain_encoder(space, latent_dim=latent_dim, limits=limits, max_steps=0)
    assert encoder.latent_dim == latent_dim
    assert (encoder(th.eye(channel_count)) - encoder(th.zeros(channel_count))).abs().amax(dim=1).min() > 0.04


def test_loose_bounds_lower_only_the_coarse_gain():
    def get_gains(bound):
        return (
            pretrain_encoder(spaces.Box(-bound, bound, (1,)), "multiscale", max_steps=0).weights["weight0"][0].tolist()
        )

    assert get_gains(0.1) == pytest.approx([140, 22, 1])
    assert get_gains(3) == pytest.approx([14 / 3, 2.2 / 3, 1])
    assert get_gains(20) == pytest.approx([14 / 3, 2.2 / 20, 1])


@pytest.mark.parametrize(
    ("low", "high", "center", "half_range"),
    [
        (-0.1, 0.1, 0, 0.1),
        (-20, 20, 0, 3),
        (-np.inf, np.inf, 0, 3),
        (0, 1, 0, 1),
        (290, 310, 300, 10),
        (-99, 99, 0, 99),
    ],
)
def test_default_recipe_input_range(low, high, center, half_range):
    encoder = pretrain_encoder(spaces.Box(low, high, (1,)), max_steps=0)
    expected = [[0, 0], [5 * np.arctan(0.6), 0.6 * np.arctan(9)]]
    np.testing.assert_allclose(encoder([[center], [center + half_range]])[:, :2], expected, atol=1e-4)


def test_fourier_features_encode_channel_interactions():
    encoder = pretrain_encoder(BOX, max_steps=0)
    both, first, second, neither = encoder([[1, 1, 0], [1, 0, 0], [0, 1, 0], [0, 0, 0]])
    interaction = (both - first - second + neither).abs()
    assert interaction[:6].max() < 1e-6
    assert interaction[6:].max() > 0.1


def test_noisy_channels_get_lower_gains():
    gains = pretrain_encoder(BOX, noise_std=[0.001, 0.1, 0.001], max_steps=50).weights["weight0"].amax(dim=1)
    assert gains[1] * 0.1 < 0.3
    assert gains[0] > 1.5 * gains[1]


@parametrize_recipes
def test_deterministic_and_preserves_global_rng_state(recipe):
    def get_rng_states():
        return (
            th.get_rng_state().tolist(),
            np.random.get_state()[1].tolist(),
            np.random.get_state()[2],
            random.getstate(),
        )

    before = get_rng_states()
    first, same_seed, other_seed = (pretrain_encoder(BOX, recipe, max_steps=30, seed=seed) for seed in (0, 0, 1))
    assert first == same_seed != other_seed
    assert get_rng_states() == before


@parametrize_recipes
def test_latent_is_invariant_to_units_of_recorded_states(recipe):
    states = np.random.default_rng(0).normal(size=(500, 3))
    converted = states * [1e-3, 1, 100] + [0, 300, -4000]
    latents = [pretrain_encoder(data, recipe, max_steps=50)(data) for data in (states, converted)]
    th.testing.assert_close(*latents, atol=0.02, rtol=0)


def test_thread_count_is_restored_and_does_not_change_result():
    single_threaded = pretrain_encoder(BOX, "paper", max_steps=30)
    th.set_num_threads(3)
    try:
        assert pretrain_encoder(BOX, "paper", max_steps=30) == single_threaded
        assert th.get_num_threads() == 3
    finally:
        th.set_num_threads(1)


def test_validation_split_is_the_last_rows():
    result = pretrain_autoencoder(StateDataset.from_states(np.arange(1000.0)), max_steps=0)
    assert result.training_states.max() == 899
    assert result.validation_states.ravel().tolist() == list(range(900, 1000))


def test_large_state_arrays_are_not_copied():
    states = np.random.default_rng(0).random((2_000_000, 25), dtype=np.float32)
    tracemalloc.start()
    pretrain_encoder(states, max_steps=5)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < states.nbytes / 2


def test_env_is_not_stepped_by_default():
    env = RandomEnv()
    assert pretrain_encoder(env, max_steps=5) == pretrain_encoder(BOX, max_steps=5)
    assert env.total_steps == 0


def test_rollouts_report_env_steps(capsys):
    envs = [RandomEnv(spaces.Dict(a=BOX, b=spaces.Discrete(2))) for _ in range(3)]
    encoder = pretrain_encoder(
        DummyVecEnv([lambda env=env: env for env in envs]), rollout_steps=100, max_steps=5, verbose=1
    )
    assert encoder.env_steps == sum(env.total_steps for env in envs) == 102
    assert encoder.input_dim == 5
    assert "102 environment steps" in capsys.readouterr().out


def test_rollouts_use_the_given_policy():
    model = PPO("MlpPolicy", gym.make("CartPole-v1"), seed=0)
    by_model, by_function, by_random_policy = (
        pretrain_encoder(gym.make("CartPole-v1"), rollout_steps=50, policy=policy, max_steps=0)
        for policy in (model, lambda observation: model.predict(observation, deterministic=True)[0], None)
    )
    assert by_model == by_function != by_random_policy


def test_pca_recovers_a_plane():
    states = np.random.default_rng(0).normal(size=(300, 2)) @ [[1, 0, 50], [0, 2, 50]] + 7
    np.testing.assert_allclose(reconstruct_with_pca(states, states, 2), states, atol=1e-8)
    assert abs(reconstruct_with_pca(states, states, 1) - states).max() > 1


def test_find_dead_units():
    assert find_dead_units(pretrain_autoencoder(StateDataset.from_space(BOX), max_steps=0)) is None
    result = pretrain_autoencoder(StateDataset.from_states(np.random.default_rng(0).normal(size=(99, 3))), max_steps=0)
    encoder = Encoder("dense", {"weight0": th.tensor([[1.0, 0.0]] * 3), "bias0": th.ones(2)})
    assert find_dead_units(result) == []
    assert find_dead_units(replace(result, encoder=encoder)) == [1]


def make_states_with_value(value):
    states = np.zeros((50, 3))
    states[7, 2] = value
    return states


@pytest.mark.parametrize(
    ("source", "kwargs", "message"),
    [
        (BOX, dict(recipe="vae"), "Unknown recipe 'vae'"),
        (make_states_with_value(np.nan), {}, "row 7, column 2.*nan"),
        (make_states_with_value(1e300), {}, "row 7, column 2"),
        (np.zeros((3, 3)), {}, "at least 10"),
        ("log.csv", {}, "load_states"),
        (np.broadcast_to(0.0, (10**9, 50)), {}, "past the limit"),
        (BOX, dict(noise_std=-1), "not negative"),
        (BOX, dict(noise_std=[1, 2]), "one for each channel"),
        (BOX, dict(contraction=-1), "contraction"),
        (BOX, dict(rollout_steps=10), "need an environment"),
        (make_states_with_value(0), dict(limits=(0, 1)), "limits must be None"),
    ],
)
def test_invalid_arguments(source, kwargs, message):
    with pytest.raises(ValueError, match=message):
        pretrain_encoder(source, **kwargs)


@parametrize_recipes
@pytest.mark.parametrize("learning_rate", [1e3, 1e20])
def test_divergence_raises(recipe, learning_rate):
    with pytest.raises(RuntimeError, match="diverged"):
        pretrain_encoder(BOX, recipe, learning_rate=learning_rate, max_steps=50)
