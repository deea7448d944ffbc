"""
The extractor specs that a model or a bare policy stores as an attribute.

An extractor's constructor needs its spec to compute ``features_dim``, before any state dict is loaded.
"""

from collections import OrderedDict
from typing import Any

from sb3_latent.features.serialization import FORMAT_VERSION
from sb3_latent.features.spec import ExtractorSpec
from sb3_latent.file_io import check_version
from sb3_latent.sb3_adapter.stack_inspection import ConstructionContext
from sb3_latent.vec_env.wrapper_description import describe_wrappers

STORE_ATTRIBUTE = "sb3_latent"


def record_wrappers(model: Any) -> None:
    """Store the wrappers of ``model.env`` with the model, for an export from its zip."""
    getattr(model, STORE_ATTRIBUTE)["wrappers"] = describe_wrappers(model.env)


class ExtractorSpecStore:
    """The initial spec of each extractor of a policy, indexed by the extractor's ``request``."""

    def __init__(self, context: ConstructionContext) -> None:
        model, policy = context.model, context.policy
        extractor_kwargs = policy.features_extractor_kwargs if policy is not None else {}
        # SB3 restores a model's attributes, and a policy's extractor kwargs, before it constructs the extractors.
        record = getattr(extractor_kwargs if model is None else model, STORE_ATTRIBUTE, None)
        if record is None or "version" not in record:
            version_1_entry = {"version_1": record or {}} if context.is_loading else {}
            record = {"version": FORMAT_VERSION, "specs": [], **version_1_entry}
        check_version("This model", record["version"], FORMAT_VERSION)
        self._entries: list[dict[str, Any]] = record["specs"]
        self.version_1_record: dict[str, Any] | None = record.get("version_1") if context.is_loading else None

        if model is not None:
            setattr(model, STORE_ATTRIBUTE, record)
            if model.env is not None and not context.is_loading and "wrappers" not in record:
                record_wrappers(model)
        if policy is not None:
            policy.features_extractor_kwargs = OrderedDict(extractor_kwargs)  # unlike dict, it accepts attributes
            setattr(policy.features_extractor_kwargs, STORE_ATTRIBUTE, record)

    def find_spec(self, request: dict[str, Any]) -> ExtractorSpec | None:
        matches = (entry["spec"] for entry in self._entries if entry["request"] == request)
        return next(map(ExtractorSpec.from_record, matches), None)

    def add_spec(self, request: dict[str, Any], spec: ExtractorSpec) -> None:
        self._entries.append({"request": request, "spec": spec.to_record()})
