"""Will this wheel or library load and run here?"""

from extsmith.diagnose.binary.verdict import BinaryVerdict, Inspection, judge

__all__ = ["BinaryVerdict", "Inspection", "judge"]
