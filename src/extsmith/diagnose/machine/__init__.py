"""Checks whether a tool can be used in a build, and whether the requested GPU targets can be built."""

from extsmith.diagnose.machine import objections
from extsmith.diagnose.machine.targets import Asked, beyond_torch, to_targets, unknown_target

__all__ = ["Asked", "beyond_torch", "objections", "to_targets", "unknown_target"]
