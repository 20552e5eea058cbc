"""The command line, run in this process."""

import pytest

from axfuse.cli.main import main


def axfuse(*arguments):
    """The exit status: 0, or the error's line."""
    with pytest.raises(SystemExit) as exit:
        main([str(argument) for argument in arguments])
    return exit.value.code
