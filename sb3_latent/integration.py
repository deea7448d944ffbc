"""
Migration of extractors that were pickled as plain attributes, by SB3's ``actor.save()`` and ``q_net.save()``.

Those pickles name classes in the former package ``sb3_latent.integration``, so unpickling one imports this module.
The import resolves every former name to a placeholder, and ``migrate_extractor_state`` converts the placeholders.
"""

import sys
from typing import Any

from sb3_latent import networks
from sb3_latent.vec_env import normalization


class _Placeholder:
    """Receives the pickled constructor arguments and attributes of a former class."""

    def __init__(self, *args: Any) -> None:
        self.args = args


Arguments = EncoderInputs = Link = Moments = Scaling = Spec = _Placeholder
sys.modules.update({f"{__name__}.{name}": sys.modules[__name__] for name in ("inputs", "link", "scaling", "spec")})
# The pickles name Arguments first, so these aliases exist before they are looked up.
vars(networks).update(networks.NETWORKS)
vars(normalization).update(Stage=normalization.NormalizerStatistics)

_FORMER_ATTRIBUTES = (
    *("arguments", "check_range", "link", "located", "parts", "request", "spec"),
    *("_as_it_is", "_buffer_names", "_encode", "_inputs", "_shown", "_signature"),
)


def migrate_extractor_state(state: dict[str, Any]) -> dict[str, Any]:
    """Return the state with a record of format version 2, whose keys equal the former attribute names."""
    spec: dict[str, Any] = {
        name: vars(value) if isinstance(value, _Placeholder) else value for name, value in vars(state["spec"]).items()
    }
    statistics = vars(state["link"].args[1])
    record = {
        "version": 2,
        "spec": {**spec, "encoder": spec["encoder"].to_record()},
        "normalization": {**statistics, "stages": [stage.to_record() for stage in statistics["stages"]]},
        "arguments": vars(state["arguments"]),
        "request": state["request"],
        "check_range": state["check_range"],
        "model_keys": state["located"] and list(state["located"]),
    }
    return {**{name: value for name, value in state.items() if name not in _FORMER_ATTRIBUTES}, "record": record}
