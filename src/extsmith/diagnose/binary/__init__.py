"""Rules that say whether a wheel or library will load and run on this machine."""

from extsmith.diagnose.binary.verdict import BinaryVerdict, Inspection, check_package

__all__ = ["BinaryVerdict", "Inspection", "check_package"]
