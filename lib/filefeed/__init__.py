"""Small Unix commands that move files into databases and archives."""

from collections.abc import Callable

__version__ = "0.2.0"


def interpreter[Function](name: str) -> Callable[[Function], Function]:
    """Return a decorator that registers a function as the bc-watch interpreter `name`.

    The function takes the text of a record and returns a dict of fields, or None.
    """
    if not isinstance(name, str):
        raise TypeError('the decorator needs a name, as in @interpreter("name")')

    def register_function(function: Function) -> Function:
        vars(function).setdefault("interpreter_names", []).append(name)
        return function

    return register_function
