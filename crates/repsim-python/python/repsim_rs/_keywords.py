"""Checks the keywords of a public function, and passes them on to the function that does the work."""

import difflib
import functools
import inspect
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any, ParamSpec, TypeVar

Arguments = ParamSpec("Arguments")
Returned = TypeVar("Returned")


def keywords_except(arguments: Mapping[str, Any], *used_here: str) -> dict[str, Any]:
    """The arguments that a function passes on, by name.

    A function calls this with `locals()` in its first statement, where those are exactly its arguments. Its signature
    is then the only list of its keywords, and none can be forgotten on the way.
    """
    return {name: value for name, value in arguments.items() if name not in used_here}


def keywords_of(function: Callable[..., Any]) -> list[str]:
    """The names of the arguments that a function or a method can be given by keyword."""
    names = []
    for parameter in inspect.signature(function).parameters.values():
        if parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY) and parameter.name != "self":
            names.append(parameter.name)
    return names


def reject_unknown(function_name: str, given: Iterable[str], known: Collection[str]) -> None:
    """Raises a TypeError for the first keyword that is not known, with the nearest one that is."""
    for keyword in given:
        if keyword not in known:
            raise TypeError(
                f"{function_name}() got an unexpected keyword argument {keyword!r}; {_hint(keyword, known)}"
            )


def _hint(keyword: str, known: Collection[str]) -> str:
    # Case is ignored, so that `x` finds `X`.
    by_lower_case = {name.lower(): name for name in known}
    nearest = difflib.get_close_matches(keyword.lower(), by_lower_case, n=1)
    if nearest:
        return f"did you mean {by_lower_case[nearest[0]]!r}?"
    return f"it takes {', '.join(known) or 'none'}"


def checks_keywords(function: Callable[Arguments, Returned]) -> Callable[Arguments, Returned]:
    """Makes a function answer a misspelled keyword with the nearest right one, as Python itself does from 3.13."""
    known = keywords_of(function)

    @functools.wraps(function)
    def checked(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Returned:
        reject_unknown(function.__qualname__, kwargs, known)
        return function(*args, **kwargs)

    return checked
