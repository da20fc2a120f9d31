"""Can this tool serve in the build, and can these GPU targets be built for?"""

from extsmith.diagnose.machine import objections
from extsmith.diagnose.machine.targets import Asked, beyond_torch, to_targets, unknown_target

__all__ = ["Asked", "beyond_torch", "objections", "to_targets", "unknown_target"]
