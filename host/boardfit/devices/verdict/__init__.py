"""The fallback verdict: what the runtime's evidence says about where, and in which precision, a model really ran."""

from boardfit.devices.verdict.changes import newly_fallen, unaccepted
from boardfit.devices.verdict.placement import judge
from boardfit.devices.verdict.wording import describe, describe_int8, provider_name

__all__ = ["describe", "describe_int8", "judge", "newly_fallen", "provider_name", "unaccepted"]
