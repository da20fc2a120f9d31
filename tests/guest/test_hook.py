"""What the child processes of a build script get."""

import json
import os
import subprocess
import sys

from extsmith.guest import hook

SCRIPT = """
import json, os, subprocess
from extsmith.guest import hook
from extsmith.guest.jit.startup._extsmith_startup import export_to_children

hook._patch_popen(export_to_children({"TORCH_CUDA_ARCH_LIST": "8.6"}))
show = ["/bin/sh", "-c", 'echo "$TORCH_CUDA_ARCH_LIST|$PYTHONPATH"']
choices = [None, {**os.environ, "PYTHONPATH": "own"}, {}, {"TORCH_CUDA_ARCH_LIST": "9.0"}]
seen = [subprocess.check_output(show, env=env, text=True).strip() for env in choices]
print(json.dumps([os.environ.get("TORCH_CUDA_ARCH_LIST"), *seen]))
"""


def test_children_get_the_hook_and_the_arch_list_that_the_script_does_not_see():
    output = subprocess.check_output([sys.executable, "-c", SCRIPT], env={hook.SETTINGS_VARIABLE: "{}"})
    folder = os.path.dirname(hook.__file__)
    assert json.loads(output) == [None, f"8.6|{folder}", f"8.6|{folder}:own", "8.6|", "9.0|"]
