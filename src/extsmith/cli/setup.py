import gc
from argparse import ArgumentParser, Namespace

from extsmith.cli.options import add_group, add_index_options, pip_options, repeatable

USAGE = "[OPTIONS] [DIR | URL]"
EXAMPLES = """
  extsmith setup --dry-run       # show the plan for this folder
  extsmith setup --yes https://github.com/IDEA-Research/GroundingDINO
  extsmith setup --undo
"""


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "location", nargs="?", default=".", metavar="DIR | URL", help="a repository (default: this folder)"
    )
    parser.add_argument("--undo", action="store_true", help="take back the patch and the builds")
    what = add_group(
        parser,
        "what to set up",
        *("requirement", "constraint", "no-deps", "rebuild", "no-mend"),
        requirement="read this requirements file or environment.yml, and not the repository's",
        no_deps="only build, and install no requirements",
    )
    what.add_argument("--include", **repeatable("DIR"), help="also build this folder")
    what.add_argument("--exclude", **repeatable("NAME"), help="leave out this folder or requirement")
    add_index_options(parser)
    add_group(
        parser,
        "what to build for",
        *("python", "torch", "arch", "cpu-only"),
        python="the interpreter or environment (default: the active one, or .venv)",
        torch="the torch for a new .venv: 2.4, 2.4.1+cu118, 2.4.1+cpu",
    )
    tools = ("yes", "strict", "managed-tools", "notes", "offline")
    add_group(parser, "tools", *tools, yes="apply the patch and download tools without asking")
    add_group(parser, "compiling", "jobs", "plain", "audit", "no-object-cache", "shared-cache", "workers")
    add_group(parser, "output", "dry-run", "json", "verbose", "quiet")


def run(arguments: Namespace) -> int:
    from dataclasses import replace

    from extsmith.report.setup import show_setup, show_undo
    from extsmith.system.settings import load_settings

    settings = load_settings(vars(arguments))
    if arguments.undo:
        from extsmith.commands.setup.checkout import existing_folder
        from extsmith.commands.setup.undo import undo

        show_undo(undo(existing_folder(arguments.location), dry_run=settings.dry_run), as_json=settings.json)
        return 0

    from extsmith.commands.setup.command import setup
    from extsmith.commands.setup.context import SetupRequest

    gc.set_threshold(1_000_000)  # reading makes many small objects, and few of them garbage
    request = SetupRequest(
        location=arguments.location,
        requirement_files=tuple(arguments.requirement),
        included=tuple(arguments.include),
        excluded=tuple(arguments.exclude),
        torch=arguments.torch,
        no_deps=bool(arguments.no_deps),
        pip_options=pip_options(arguments),
    )
    # A lock file describes one command's builds, and `setup` runs several.
    return show_setup(setup(request, replace(settings, lock=None, fit=False)), as_json=settings.json)
