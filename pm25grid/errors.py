"""The one error that users are meant to see."""

import difflib
from collections.abc import Iterable


class InputError(ValueError):
    """A file or setting cannot be used. The message names it and says why."""


def suggest(word: str, choices: Iterable[str]) -> str:
    """The end of a message about an unknown name: the likely one, or all of them."""
    choices = sorted(choices)
    close = difflib.get_close_matches(word, choices, n=1)
    return f"did you mean '{close[0]}'?" if close else f"choose from {', '.join(choices)}"
