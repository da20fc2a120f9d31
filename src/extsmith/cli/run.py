from argparse import REMAINDER, ArgumentParser, Namespace

from extsmith.cli.options import add_target_options, add_toolchain_options

USAGE = "[OPTIONS] -- COMMAND..."
EXAMPLES = """
  extsmith run -- python train.py    # load and load_inline use extsmith
  extsmith run -- pip install .      # so do pip and uv, for torch extensions
  extsmith run --arch 8.6 -- make    # the exit status is make's
"""


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("words", nargs=REMAINDER, metavar="COMMAND", help="the command and its arguments")
    add_target_options(parser)
    add_toolchain_options(parser)


def run(arguments: Namespace) -> int:
    from extsmith.commands.run import preview, run_command
    from extsmith.model.errors import UsageError
    from extsmith.report.shell import show_preview, show_run_result
    from extsmith.system.settings import load_settings

    settings = load_settings(vars(arguments))
    command = arguments.words[1:] if arguments.words[:1] == ["--"] else arguments.words
    if not command:
        raise UsageError("no command was given", "For example: extsmith run -- python train.py")
    if settings.dry_run:
        show_preview(*preview(settings), as_json=settings.json)
        return 0
    machine, status, failure = run_command(command, settings)
    show_run_result(machine, status, failure, as_json=settings.json)
    return status
