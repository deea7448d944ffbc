"""
Static analysis of a wrapper's methods: whether they forward actions and observations unchanged.

Running a wrapper would have side effects, and would miss a change that applies only to some steps. The analysis is
conservative: a method whose source is unavailable, or has an unrecognized form, counts as a change. It does not follow
calls, so it cannot detect a helper function that modifies its argument in place.
"""

import ast
import inspect
import re
import textwrap
from collections.abc import Callable, Iterator
from functools import lru_cache
from tokenize import TokenError
from typing import Any

import gymnasium as gym

# Their wrappers only log, check or render, or delegate to ``action()`` and ``observation()``.
_TRUSTED_MODULES = (
    "gymnasium.core",
    "gymnasium.wrappers.common",
    "gymnasium.wrappers.rendering",
    "stable_baselines3.common.monitor",
    "stable_baselines3.common.vec_env.base_vec_env",
    "stable_baselines3.common.vec_env.vec_check_nan",
    "stable_baselines3.common.vec_env.vec_monitor",
    "stable_baselines3.common.vec_env.vec_video_recorder",
)
_MUTATING_METHODS = ("clear", "fill", "pop", "put", "setdefault", "sort", "update")
_LOOP_NODES = (ast.For, ast.While, ast.comprehension)


def may_change_actions(wrapper_class: type, base_class: type = object) -> bool:
    """Return whether the methods that ``wrapper_class`` adds to ``base_class`` may modify or repeat an action."""
    checks = {"step": _forwards_action, "step_async": _forwards_action}
    if issubclass(wrapper_class, gym.ActionWrapper):
        checks["action"] = _returns_argument
    return not all(_run_checks(wrapper_class, base_class, checks))


def may_change_observations(wrapper_class: type, base_class: type = object) -> bool:
    """Return whether the methods that ``wrapper_class`` adds to ``base_class`` may modify an observation."""
    checks = dict.fromkeys(("reset", "step", "step_wait"), _forwards_observation)
    if issubclass(wrapper_class, gym.ObservationWrapper):
        checks["observation"] = _returns_argument
    return not all(_run_checks(wrapper_class, base_class, checks))


def _run_checks(wrapper_class: type, base_class: type, checks: dict[str, Callable[..., bool]]) -> Iterator[bool]:
    for owner in wrapper_class.__mro__:
        if owner not in base_class.__mro__ and owner.__module__ not in _TRUSTED_MODULES:
            for name in checks.keys() & vars(owner).keys():
                method = _parse_method(vars(owner)[name])
                yield method is not None and checks[name](method)


@lru_cache(maxsize=256)
def _parse_method(method: Any) -> ast.FunctionDef | None:
    try:
        node = ast.parse(textwrap.dedent(inspect.getsource(method))).body[0]
    except (OSError, TypeError, SyntaxError, TokenError):
        return None
    return node if isinstance(node, ast.FunctionDef) else None


def _returns_argument(method: ast.FunctionDef) -> bool:
    name = _get_parameter_name(method)
    return _get_returned_expressions(method) == {name} and not _count_writes(method, name)


def _forwards_action(method: ast.FunctionDef) -> bool:
    """Return whether ``method`` passes its argument to the wrapped environment exactly once."""
    name, calls = _get_parameter_name(method), _find_inner_calls(method, method.name)
    loops = [node for node in ast.walk(method) if isinstance(node, _LOOP_NODES)]
    if len(calls) != 1 or any(_find_inner_calls(loop, method.name) for loop in loops):
        return False
    arguments = [*calls[0].args, *(keyword.value for keyword in calls[0].keywords)]
    return list(map(ast.unparse, arguments[:1])) == [name] and not _count_writes(method, name)


def _forwards_observation(method: ast.FunctionDef) -> bool:
    """Return whether ``method`` returns the wrapped environment's result, or a tuple that starts like it."""
    calls = _find_inner_calls(method, method.name)
    unchanged_expressions = set(map(ast.unparse, calls))
    for node in ast.walk(method):
        if isinstance(node, ast.Assign) and node.value in calls:
            name = ast.unparse(_get_first_element(node.targets[0]))
            if _count_writes(method, name) == 1:
                unchanged_expressions.add(name)
    return _get_returned_expressions(method) <= unchanged_expressions


def _get_parameter_name(method: ast.FunctionDef) -> str:
    """Return the first parameter after ``self``, as it would be written in a call."""
    names = [parameter.arg for parameter in (*method.args.posonlyargs, *method.args.args)][1:]
    return names[0] if names else f"*{method.args.vararg and method.args.vararg.arg}"


def _find_inner_calls(tree: ast.AST, method_name: str) -> list[ast.Call]:
    pattern = rf"(self\.v?env|super\(.*\))\.{method_name}"
    return [
        node for node in ast.walk(tree) if isinstance(node, ast.Call) and re.fullmatch(pattern, ast.unparse(node.func))
    ]


def _get_returned_expressions(method: ast.FunctionDef) -> set[str]:
    values = [node.value for node in ast.walk(method) if isinstance(node, ast.Return) and node.value]
    return {ast.unparse(_get_first_element(value)) for value in values}


def _get_first_element(node: ast.expr) -> ast.expr:
    return node.elts[0] if isinstance(node, ast.Tuple) and node.elts else node


def _count_writes(method: ast.FunctionDef, name: str) -> int:
    """Count the assignments to the variable ``name`` or to its items, its in-place operations, and its aliases."""
    targets: list[ast.AST] = []
    for node in ast.walk(method):
        if isinstance(getattr(node, "ctx", None), ast.Store | ast.Del):
            targets.append(node)
        elif (
            (isinstance(node, ast.keyword) and node.arg == "out")
            or (isinstance(node, ast.Attribute) and node.attr in _MUTATING_METHODS)
            or (isinstance(node, ast.Assign) and all(isinstance(n, ast.Name) for n in (node.value, *node.targets)))
        ):
            targets.append(node.value)
    return sum(bool(re.match(rf"{re.escape(name)}($|[.\[])", ast.unparse(target))) for target in targets)
