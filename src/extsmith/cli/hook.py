from argparse import ArgumentParser, Namespace

from extsmith.cli.options import accept_shared_options, add_group

USAGE = "[status|install|remove] [OPTIONS]"
EXAMPLES = """
  extsmith hook install --python ComfyUI/venv    # its pip now builds extensions with extsmith
  extsmith hook remove --python ComfyUI/venv
"""
_MESSAGES = {
    "installed": "the hook is installed: {file}",
    "absent": "the hook is not installed in {prefix}",
    "stale": "the hook in {prefix} does nothing, since extsmith or the environment has moved. Install it again",
}


def add_arguments(parser: ArgumentParser) -> None:
    actions = ("status", "install", "remove")
    parser.add_argument("action", nargs="?", choices=actions, default="status", help="(default: status)")
    add_group(parser, "environment", "python")
    add_group(parser, "output", "dry-run", "json")
    accept_shared_options(parser)


def run(arguments: Namespace) -> int:
    from extsmith.commands.installers.hook import change_hook
    from extsmith.model.environment import Environment
    from extsmith.report.console import show_json, show_result
    from extsmith.report.documents import common_keys
    from extsmith.system.settings import load_settings

    settings = load_settings(vars(arguments))
    status = change_hook(arguments.action, settings)
    if settings.json:
        show_json(
            {
                **common_keys(Environment(python=status.python)),
                "hook": status.state,
                "file": status.file,
                "dry_run": settings.dry_run,
            }
        )
    elif settings.dry_run and arguments.action != "status":
        show_result(f"would {'write' if arguments.action == 'install' else 'remove'} {status.file}")
    else:
        show_result(_MESSAGES[status.state].format(file=status.file, prefix=status.python.prefix))
    return 0
