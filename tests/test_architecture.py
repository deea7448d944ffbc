"""The layout rules that import-linter cannot express."""

import ast

from helpers import ROOT

PACKAGE = ROOT / "sb3_latent"
ALGORITHM_MODULES = ("base_class", "off_policy_algorithm", "on_policy_algorithm")


def iterate_nodes(directory):
    for path in sorted(directory.rglob("*.py")):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            yield path.relative_to(PACKAGE).as_posix(), node


def test_features_import_no_algorithm():
    modules = {node.module for _, node in iterate_nodes(PACKAGE / "features") if isinstance(node, ast.ImportFrom)}
    sb3_modules = {module for module in modules if module.startswith("stable_baselines3")}
    assert sb3_modules
    assert all(module.startswith("stable_baselines3.common.") for module in sb3_modules)
    assert not any(module.endswith(ALGORITHM_MODULES) for module in sb3_modules)


def test_only_the_adapter_inspects_frames_or_calls_private_methods_of_other_objects():
    paths = set()
    for path, node in iterate_nodes(PACKAGE):
        if isinstance(node, ast.Call) and isinstance(method := node.func, ast.Attribute):
            is_private = method.attr.startswith("_") and not method.attr.endswith("__")
            if method.attr == "currentframe" or (
                is_private and ast.unparse(method.value) not in ("self", "super()", "os")
            ):
                paths.add(path)
    assert {path.split("/")[0] for path in paths} == {"sb3_adapter"}, paths
