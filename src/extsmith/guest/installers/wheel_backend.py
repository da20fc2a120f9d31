"""A PEP 517 backend that hands over the result of extsmith's build. For pip, it is copied next to that result.

It has no hook for metadata alone, so the installer reads the metadata of the wheel itself.
"""

import json
import os
import shutil
import sys
from typing import Any, Dict

RESULT_FILE = "result.json"


def hand_over(result: Dict[str, str], wheel_directory: str) -> str:
    if "error" in result:
        sys.exit(result["error"])
    return os.path.basename(shutil.copy(result["wheel"], wheel_directory))


def build_wheel(wheel_directory: str, config_settings: Any = None, metadata_directory: Any = None) -> str:
    with open(os.path.join(os.path.dirname(__file__), RESULT_FILE)) as file:
        return hand_over(json.load(file), wheel_directory)


build_editable = build_wheel
