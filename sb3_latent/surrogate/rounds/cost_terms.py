"""The terms of which control costs usually consist, and the selection of those that explain a recorded reward."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from sb3_latent.surrogate.ensemble import RELATIVE_PRECISION

_MAX_TERM_COUNT, _MAX_ROW_COUNT = 12, 3_000
_MAX_PAIRED_VARIABLE_COUNT = 48  # with more variables, there are no terms of two
_LOG_RESOLUTIONS = (0.01, 0.1)  # in mean absolute differences

_UNARY_FUNCTIONS = (np.positive, np.abs, np.square)
_BINARY_FUNCTIONS: tuple[Callable[..., np.ndarray], ...] = (
    lambda x, y: np.abs(x - y),
    lambda x, y: np.square(x - y),
    np.hypot,
)


@dataclass(frozen=True)
class CostTerm:
    """
    :param columns: The variables that ``function`` takes.
    :param previous_columns: If not empty, the term is the change of ``function``, as in a potential-based reward.
    """

    function: Callable[..., np.ndarray]
    columns: tuple[int, ...]
    previous_columns: tuple[int, ...] = ()

    def compute_values(self, variables: np.ndarray) -> np.ndarray:
        values = self.function(*variables.T[list(self.columns)])
        return values - self.function(*variables.T[list(self.previous_columns)]) if self.previous_columns else values


def _create_log_distance(resolution: float) -> Callable[..., np.ndarray]:
    return lambda x, y: np.log1p(np.abs(x - y) / resolution)


def _list_terms(variables: np.ndarray, state_size: int) -> list[CostTerm]:
    columns = range(variables.shape[1])
    terms = [CostTerm(function, (column,)) for function in _UNARY_FUNCTIONS for column in columns]
    for pair in combinations(columns, 2) if len(columns) <= _MAX_PAIRED_VARIABLE_COUNT else ():
        distance = np.abs(np.diff(variables[:, pair])).mean() or 1
        functions = (*_BINARY_FUNCTIONS, *(_create_log_distance(factor * distance) for factor in _LOG_RESOLUTIONS))
        terms += [CostTerm(function, pair) for function in functions]
    return terms + [
        CostTerm(term.function, term.columns, tuple(column + state_size for column in term.columns))
        for term in terms
        if max(term.columns) < state_size
    ]


def select_cost_terms(variables: np.ndarray, state_size: int, rewards: np.ndarray) -> list[CostTerm]:
    """
    Add terms one at a time, while one lowers the squared error by more than the best of as many random terms would.

    :param variables: Each row has the next state, then the state, each of ``state_size`` values, and then the action.
    """
    stride = -(-len(rewards) // _MAX_ROW_COUNT)
    variables, residuals = variables[::stride].astype(float), rewards[::stride] - rewards[::stride].mean()
    terms = _list_terms(variables, state_size)
    candidates = np.array([term.compute_values(variables) for term in terms])
    min_norms = 1e-10 * np.square(candidates).sum(axis=1) + 1e-30
    candidates -= candidates.mean(axis=1, keepdims=True)
    # A term of two variables can imitate a term of one, so it must be clearly better.
    priorities = np.array([1 if len(term.columns) == 1 else 0.95 for term in terms])
    selected_terms: list[CostTerm] = []
    min_error = RELATIVE_PRECISION**2 * (residuals @ residuals)
    while len(selected_terms) < _MAX_TERM_COUNT and (error := residuals @ residuals) > min_error:
        norms = np.einsum("ij,ij->i", candidates, candidates)
        gains = np.square(candidates @ residuals) / np.where(norms > min_norms, norms, np.inf)
        index = int((gains * priorities).argmax())
        if gains[index] < 4 * np.log(len(terms)) * error / len(residuals):
            break
        direction = candidates[index] / np.sqrt(norms[index])
        residuals = residuals - (residuals @ direction) * direction
        candidates -= np.outer(candidates @ direction, direction)
        selected_terms.append(terms[index])
    return selected_terms
