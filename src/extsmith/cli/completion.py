from argparse import ArgumentParser, Namespace

from extsmith.cli.parser import overview

USAGE = "{bash,zsh,fish}"
EXAMPLES = """
  eval "$(extsmith completion bash)"    # in ~/.bashrc
  eval "$(extsmith completion zsh)"     # in ~/.zshrc, after compinit
  extsmith completion fish | source     # in ~/.config/fish/config.fish
"""
_FILES = ("FILE", "LOG", "PATH", "PLACE", "SPEC", "WHAT", "COMMAND")


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("shell", choices=("bash", "zsh", "fish"), help="the shell that will read it")


def run(arguments: Namespace) -> int:
    import shtab

    from extsmith.report.console import show_code

    paths = {"DIR": shtab.DIRECTORY, **dict.fromkeys(_FILES, shtab.FILE)}
    parser = overview(with_options=True)
    commands = parser._get_positional_actions()[0].choices
    assert isinstance(commands, dict)
    for action in (action for command in commands.values() for action in command._actions):
        if action.metavar in paths and not action.choices:
            action.complete = paths[action.metavar]
    show_code(shtab.complete(parser, arguments.shell))
    return 0
