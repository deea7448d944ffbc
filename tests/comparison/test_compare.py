import json
import os
import shutil
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import toy_envs
from gymnasium import spaces
from helpers import (
    BIN_DIRECTORY,
    BOX,
    ROOT,
    TOY_STUDY,
    RandomEnv,
    get_extractors,
    get_run_results,
    make_model,
    predict_actions,
    run_command,
    run_onnx_policy,
)
from matplotlib.figure import Figure
from sb3_contrib import ARS
from stable_baselines3 import A2C, DQN
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.torch_layers import CombinedExtractor
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

from sb3_latent import GaussianNoiseWrapper, compare, policies, pretrain_encoder
from sb3_latent.cli import main
from sb3_latent.comparison.builders.arms import Arm
from sb3_latent.comparison.builders.dry_run import build_arm_plan
from sb3_latent.comparison.builders.model_builder import FunctionBuilder
from sb3_latent.comparison.builders.zoo_builder import ZooBuilder
from sb3_latent.comparison.jobs import evaluation_callback as evaluation
from sb3_latent.comparison.jobs.evaluation_callback import EvaluationCallback, EvaluationConfig, StopTraining
from sb3_latent.comparison.results import report
from sb3_latent.comparison.results.plots import plot_curves
from sb3_latent.comparison.results.study_store import Study
from sb3_latent.comparison.results.summary import summarize_study
from sb3_latent.comparison.seeding import check_seeds_independent, get_evaluation_seed


def build_resources(arm, algo="dqn", env="LunarLander-v3", conf_file=None, noise=None):
    builder = ZooBuilder.from_arm(Arm.parse(arm), algo, env, conf_file and str(conf_file), {}, {}, None, noise)
    return builder.build_resources(0, ".")


@pytest.mark.parametrize(("conf_file", "raw", "latent"), [(None, 8, 40), (ROOT / "hyperparams/dqn.yml", 64, 56)])
def test_arms_differ_only_in_the_extractor(conf_file, raw, latent):
    pretrain_encoder(gym.make("LunarLander-v3"), latent_dim=10, max_steps=1).save("encoder.pt")
    feature_dims = {"baseline": raw, "latent": raw + latent, "untrained": raw + latent, "scaled": 2 * raw}
    feature_dims |= {"latent-only": latent, "encoder.pt": raw + 10}
    models = {arm: build_resources(arm, conf_file=conf_file).model for arm in feature_dims}
    assert {arm: model.q_net.features_dim for arm, model in models.items()} == feature_dims
    assert (
        len(
            {
                (str(model.policy.net_arch), model.policy_class, model.batch_size, model.n_steps)
                for model in models.values()
            }
        )
        == 1
    )
    assert get_extractors(models["untrained"])[0].encoder != get_extractors(models["latent"])[0].encoder


def test_extractor_kwargs_apply_only_to_the_same_recipe():
    def get_extractor_kwargs(arm):
        builder = ZooBuilder.from_arm(Arm.parse(arm), "dqn", "LunarLander-v3", None, {}, {}, None, None)
        return builder.hyperparams["policy_kwargs"].get("features_extractor_kwargs")

    paper = ROOT / "hyperparams/dqn_paper.yml"
    assert get_extractor_kwargs(f"{paper}:paper:8") == {**get_extractor_kwargs(str(paper)), "latent_dim": 8}
    assert get_extractor_kwargs(f"{paper}:latent") == {}
    assert get_extractor_kwargs(f"{paper}:baseline") is None


def test_untrained_arm_uses_default_network_under_normalization():
    latent, untrained = (
        get_extractors(build_resources(arm, "ppo", "Acrobot-v1").model)[0].encoder for arm in ("latent", "untrained")
    )
    assert (latent.network, latent.latent_dim) == (untrained.network, untrained.latent_dim) == ("smooth", 36)
    assert latent != untrained


def test_ars_arms():
    assert [build_resources(arm, "ars", "CartPole-v1").model.policy.features_dim for arm in ("baseline", "latent")] == [
        4,
        36,
    ]


@pytest.mark.parametrize("std", [0.05, [0.05] * 6 + [0, 0]])
def test_noise_overrides_hyperparameter_file(std):
    resources = build_resources("baseline", conf_file=ROOT / "hyperparams/dqn.yml", noise=std)
    for env in (resources.model.env, resources.eval_env):
        wrappers = [wrapper for wrapper in env.get_attr("spec")[0].additional_wrappers if "Noise" in wrapper.name]
        assert [wrapper.kwargs for wrapper in wrappers] == [{"std": std, "clip": False}]


@pytest.mark.parametrize("algorithm", [A2C, ARS])
def test_solved_requires_confirmation_and_includes_pretraining_steps(algorithm, monkeypatch):
    # Three evaluations: below the threshold, above but unconfirmed, and confirmed by the mean of all 30 episodes.
    scripted_returns = iter([9] * 10 + [12] * 10 + [8] * 20 + [12] * 10 + [9] * 20)
    monkeypatch.setattr(
        evaluation.evaluation, "evaluate_policy", lambda *args, **kwargs: ([next(scripted_returns)], [1])
    )
    callback = EvaluationCallback(
        DummyVecEnv([RandomEnv]), EvaluationConfig(10, 10, True), n_timesteps=100, pretraining_steps=500
    )
    with pytest.raises(StopTraining):
        make_model(algorithm).learn(100, callback)
    assert (callback.timesteps, callback.solved_at, callback.solved_return) == ([510, 520, 530], 530, 10)


def test_summary_of_known_runs():
    task = dict(algo="dqn", env="Example-v0", eval_freq=50, threshold=1.0, stop_when_solved=False)
    markdown_arm = "a|b <i>$\\x$"
    study = Study("study", task, {markdown_arm: {"n_timesteps": 100}, "baseline": {"n_timesteps": 200}})
    for arm, solved, budget in (("baseline", [None, None, 200, 100], 200), (markdown_arm, [50, 50, None, 50], 100)):
        for seed, solved_step in enumerate(solved):
            arrays = dict(timesteps=[50, 100], results=[[0, 2], [4, 6]], ep_lengths=[[1, 1]] * 2)
            timings = dict(seconds=1, seconds_to_solve=1)
            study.save_result(
                arm, seed, dict(solved_at=solved_step, budget=budget, final_return=3, **timings, **arrays)
            )
    summary = summarize_study(study)
    arm = summary["arms"][markdown_arm]
    assert [run["steps_to_solve"] for run in arm["runs"]] == [50, 50, 200, 50]
    assert (arm["solved"], arm["ratio"]["value"], arm["area_under_curve"]["value"]) == (3, 4, (1 + 5 + 5 + 5) / 4)
    report.write_report(summary, study.directory)
    report_text = Path("study/report.md").read_text(encoding="utf-8")
    assert (arm["steps_to_reference"]["value"], arm["reference_ratio"]["value"]) == (100, 1)
    assert "≥4.00" in report_text
    assert r"a\|b \<i\>" in report_text


def test_study_is_deterministic_extensible_and_rejects_changed_settings():
    pretrain_encoder(RandomEnv(), rollout_steps=30, max_steps=1).save("encoder.pt")
    summary = compare(**TOY_STUDY, arms=["baseline", "encoder.pt"], seeds=2, workers=2, out="full")
    assert summary == json.loads(Path("full/summary.json").read_text())
    assert len(set(map(str, get_run_results(summary).values()))) > 1
    assert summary["arms"]["encoder.pt"]["runs"][0]["timesteps"] == [50, 70]
    assert np.load("full/runs/baseline/a2c/Controlled-v0_1/evaluations.npz")["results"].shape == (2, 10)

    compare(**TOY_STUDY, arms=["baseline"], seeds=2, workers=1, out="incremental")
    assert get_run_results(
        compare(**TOY_STUDY, arms=["encoder.pt"], seeds=[1, 0], workers=1, out="incremental")
    ) == get_run_results(summary)

    stored_summary = Path("full/summary.json").read_text()
    pretrain_encoder(BOX, max_steps=2).save("encoder.pt")
    for change in (dict(noise=0.1), dict(tag="v2"), dict(hyperparams={"gamma": 0.5}), dict(arms=["encoder.pt"])):
        with pytest.raises(ValueError, match="other settings"):
            compare(**{**TOY_STUDY, "arms": ["baseline"], "out": "full", **change})
    assert Path("full/summary.json").read_text() == stored_summary

    output = run_command(
        BIN_DIRECTORY / "rl_zoo3",
        "all_plots",
        "-a",
        "a2c",
        "-e",
        "Controlled",
        "-f",
        "full/runs/baseline",
        "--no-display",
    )
    assert "Controlled" in output


SCRIPT = """
import sys
import gymnasium as gym, helpers, stable_baselines3
from sb3_latent import compare
from sb3_latent.policies import LatentActorCriticPolicy

GAIN = 1.0

class Plant(helpers.RandomEnv):
    def step(self, action):
        observation, reward, *rest = super().step(action)
        return observation, reward * GAIN, *rest

gym.register("Custom-v0", Plant)

def build_model(policy_kwargs, seed):
    return stable_baselines3.A2C(LatentActorCriticPolicy, gym.make("Custom-v0"), policy_kwargs=policy_kwargs, seed=seed)

options = dict(seeds=1, n_timesteps=40, eval_freq=20, workers=1, gym_packages=["toy_envs"])
summary = compare(build_model, **options)
assert [bool(arm["settings"]["encoder"]) for arm in summary["arms"].values()] == [False, True]
assert summary["arms"]["latent"]["decided_by"] == "area_under_curve"
assert compare(lambda policy_kwargs, seed: build_model(policy_kwargs, seed), **options) == summary
GAIN = 1.01
try:
    compare(build_model, **options)
except ValueError as error:
    print(error)
"""


def test_detects_changed_environment_defined_in_script():
    Path("script.py").write_text(SCRIPT)
    assert (
        "different outputs for the same seeds and actions" in run_command(sys.executable, "script.py").splitlines()[-1]
    )


def test_settings_reflect_changed_schedule_network_or_wrapper():
    def get_settings(learning_rate=1e-3, width=8, clip=10.0, std=0.1):
        def build_model(policy_kwargs, seed):
            env = VecNormalize(make_vec_env(lambda: GaussianNoiseWrapper(gym.make("CartPole-v1"), std)), clip_obs=clip)
            return A2C(
                "MlpPolicy",
                env,
                lambda progress_remaining: learning_rate * progress_remaining,
                policy_kwargs=dict(net_arch=[width]),
                seed=seed,
            )

        return build_arm_plan(Arm.parse("baseline"), FunctionBuilder(build_model, {}, 40)).settings

    assert get_settings() == get_settings()
    assert all(
        get_settings(**change) != get_settings()
        for change in (dict(learning_rate=0.1), dict(width=9), dict(clip=5), dict(std=1))
    )
    with pytest.raises(ValueError, match="pass its policy_kwargs"):
        compare(lambda policy_kwargs, seed: DQN("MlpPolicy", "CartPole-v1", seed=seed), n_timesteps=40)


class CustomPolicy(policies.LatentActorCriticPolicy):
    pass


def test_baseline_of_policy_subclass_uses_stock_extractor_and_keeps_cnn_output_dim():
    space = spaces.Dict(speed=BOX, camera=spaces.Box(0, 255, (1, 36, 36), np.uint8))
    overrides = dict(
        policy=f"{__name__}.CustomPolicy", policy_kwargs="dict(features_extractor_kwargs=dict(cnn_output_dim=7))"
    )
    gym.register("Camera-v0", lambda: RandomEnv(space))
    builder = ZooBuilder.from_arm(Arm.parse("baseline"), "a2c", "Camera-v0", None, overrides, {}, 40, None)
    policy = builder.build_resources(0, ".").model.policy
    assert (type(policy.features_extractor), policy.features_dim) == (CombinedExtractor, 3 + 7)


@pytest.fixture(scope="module")
def controller_study(tmp_path_factory):
    """A study with a controller, no reward_threshold, and a VecNormalize added through vec_env_wrapper."""
    directory = tmp_path_factory.mktemp("controller_study")
    options = dict(
        TOY_STUDY,
        env="Unthresholded-v0",
        env_kwargs={"control_directory": str(directory)},
        out=directory / "study",
        seeds=2,
    )
    options["hyperparams"] = dict(n_envs=2, vec_env_wrapper="stable_baselines3.common.vec_env.VecNormalize")
    return (
        compare(**options, controller=toy_envs.FirstThreeStepsController(), threshold="controller"),
        directory,
        options,
    )


def test_seeds_are_disjoint_between_runs_and_shared_between_arms(controller_study):
    seeds = np.array((controller_study[1] / "seeds").read_text().split(), int)
    for run_seed in (0, 1):
        block_seeds, counts = np.unique(seeds[seeds >> 16 == run_seed], return_counts=True)
        is_final = (block_seeds >= get_evaluation_seed(run_seed, 0)) & (block_seeds < get_evaluation_seed(run_seed, 1))
        assert counts[is_final].tolist() == [3] * 30  # the two arms and the controller
        assert (block_seeds[:2] - (run_seed << 16)).tolist() == [0, 1]
        assert (counts[:2].tolist(), counts[~is_final].max()) == ([2, 2], 2)
    with pytest.raises(ValueError, match="same run"):
        check_seeds_independent([5, 5 + 2**15])


def test_controller_is_reported_plotted_and_sets_threshold(controller_study):
    summary, directory, options = controller_study
    env, returns = RandomEnv(), []
    for episode in range(30):
        env.reset(seed=get_evaluation_seed(1, 0) + episode)
        returns.append(3 + sum(env.step(0)[1] for _ in range(8)))
    assert summary["controller"]["returns"]["1"] == pytest.approx(np.mean(returns))
    assert summary["task"]["threshold"] == summary["controller"]["return"]["value"]
    assert "| controller: FirstThreeStepsController" in (directory / "study/report.md").read_text(encoding="utf-8")

    figure = Figure(layout="constrained")
    plot_curves(summary, ax := figure.subplots())
    figure.draw_without_rendering()
    assert "controller: FirstThreeStepsController" in [text.get_text() for text in ax.get_legend().get_texts()]
    assert not ax.get_legend().get_window_extent().overlaps(ax.get_window_extent())

    options = dict(options, seeds=[2], arms=["baseline"], out="extended", save_models=False)
    options["out"] = shutil.copytree(directory / "study", "extended")
    extended = compare(**options, controller="toy_envs:FirstThreeStepsController", threshold="controller")
    assert (extended["task"], len(extended["controller"]["returns"])) == (summary["task"], 3)
    assert ["model" in run for run in extended["arms"]["baseline"]["runs"]] == [True, True, False]


@pytest.mark.parametrize("arm", ["baseline", "latent"])
def test_best_model_exports_without_extra_files(controller_study, arm):
    summary, directory, _ = controller_study
    best = summary["arms"][arm]["best_model"]
    assert best["return"] == max(max(run["curve"]) for run in summary["arms"][arm]["runs"])
    assert best["path"] in (directory / "study/report.md").read_text(encoding="utf-8")
    path = directory / "study" / best["path"]
    assert main(["export", shutil.copy(path, ".")]) == 0
    env = VecNormalize.load(path.with_name("vecnormalize.pkl"), DummyVecEnv([RandomEnv]))
    raw = np.float32(np.random.default_rng(0).normal(size=(99, 3)))
    np.testing.assert_array_equal(
        run_onnx_policy(observation=raw), predict_actions(A2C.load(path), env.normalize_obs(raw))
    )


def test_evaluation_freezes_normalizers_and_rejects_nan_weights():
    training_env, eval_env = (VecNormalize(VecNormalize(DummyVecEnv([RandomEnv]))) for _ in range(2))
    callback = EvaluationCallback(eval_env, EvaluationConfig(None, 10, False), n_timesteps=100, pretraining_steps=0)
    model = make_model(A2C, training_env).learn(10, callback)
    assert [env.obs_rms.count for env in (eval_env, eval_env.venv)] == [training_env.obs_rms.count] * 2
    model.policy.value_net.bias.data[0] = np.nan
    with pytest.raises(FloatingPointError, match="weights are not finite"):
        callback.run_episodes(0, 1)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("learning_rate: 1e-3", r"'learning_rate': YAML parses 1e-3 as a string\. Write it as 0\.001\."),
        ("n_timesteps: 2e2", r"'n_timesteps': YAML parses 2e2 as a string\. Write it as 200\."),
        ("policy:", "'policy'"),
        ("policy: MlpPolcy", "'policy'"),
        ("policy_kwargs: dict(net_arch=[8]", "'policy_kwargs'.*SyntaxError"),
        ("policy_kwargs: dict(net_arc=[8])", "'policy_kwargs'.*net_arc"),
        ("gamma: 0,99", "'gamma'.*expected a number"),
        ("gamma:", "'gamma'.*got None"),
        ("ent_coef: auto", "'ent_coef'.*expected a number"),
        ("ent_coef: lin_0.01", "'ent_coef'.*expected a number"),
        ("use_sde: flase", "'use_sde'.*boolean, got 'flase'"),
        ("n_timesteps: 0", "'n_timesteps'.*positive"),
        ("n_steps: 2.5", "'n_steps'.*expected an integer"),
        ("Gamma: 0.9", "'Gamma'.*Did you mean 'gamma'"),
        ("env_wrapper: sb3_latent.Gone", "'env_wrapper'.*Gone"),
    ],
)
def test_invalid_hyperparameter_error_names_file_and_key(line, message):
    Path("custom.yml").write_text(f"default:\n  policy: MlpPolicy\n  n_timesteps: 40\n  {line}\n")
    with pytest.raises(ValueError, match=rf"custom\.yml, key {message}"):
        compare("a2c", "CartPole-v1", conf_file="custom.yml")
    Path("custom.yml").write_text("default:\n  n_timesteps: 40\n")
    with pytest.raises(ValueError, match=r"custom\.yml, key 'policy': missing"):
        compare("a2c", "CartPole-v1", conf_file="custom.yml")


@pytest.mark.parametrize("name", ["result.json", "evaluations.npz", "study.json"])
def test_corrupt_file_error_names_path(name):
    stored = json.loads((ROOT / "tests/fixtures/study/study.json").read_text())
    corrupt_path = next(Path(shutil.copytree(ROOT / "tests/fixtures/study", "study")).rglob(name))
    corrupt_path.write_text("")
    with pytest.raises(ValueError, match=f"{corrupt_path} is corrupt"):
        summarize_study(Study("study", stored["task"], {}))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--algo dnq", "Unknown algorithm"),
        ("--env CartPol-v1", "CartPole-v1"),
        ("--arms baseline latnet", "neither an arm nor a file"),
        ("--conf-file gone.yml", "gone.yml"),
        ("--gym-packages gone", "gone"),
        ("--algo sac", "cannot be built"),
        ("--env Blackjack-v1", "FlattenObservation"),
        ("--noise -1", "not negative"),
        ("--hyperparams gama:1", "gama"),
        ("--algo sac --env Pendulum-v1 --stop-when-solved", "--threshold"),
        ("--threshold controller", "requires a controller"),
        ("--controller toy_envs:gone", "module:function"),
        ("--noise 0.1 0.2", "one for each channel"),
        ("--timeout 0", "positive"),
        ("--env LunarLander-v3 --arms baseline {}/hyperparams/dqn.yml", "different tasks: noise"),
        ("--out .", "contains other files"),
    ],
)
def test_invalid_arguments_fail_before_training(arguments, message, capsys):
    Path("notes.txt").touch()
    assert (
        main(
            [
                "compare",
                "--algo",
                "dqn",
                "--env",
                "CartPole-v1",
                *(argument.format(ROOT) for argument in arguments.split()),
            ]
        )
        == 2
    )
    assert message in capsys.readouterr().err
    assert os.listdir() == ["notes.txt"]
