"""The application with every command, for `spec27 --help` and the generated reference."""

from spec27_host.cli.commands import COMMANDS, make_app

app = make_app(COMMANDS)
