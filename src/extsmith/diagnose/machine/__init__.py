"""Checks whether a tool can be used in a build, and whether the requested GPU targets can be built."""

from extsmith.diagnose.machine import incompatibilities
from extsmith.diagnose.machine.targets import (
    RequestedTargets,
    check_targets,
    unknown_target,
    unsupported_by_torch,
)

__all__ = ["RequestedTargets", "check_targets", "incompatibilities", "unknown_target", "unsupported_by_torch"]
