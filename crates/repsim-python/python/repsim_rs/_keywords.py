"""Checks the keywords of a public function, and passes them on to the function that does the work."""

import difflib
import functools
import inspect
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any

from ._argument_types import Arguments, Returned, checks_types

#: The least similarity, by difflib's ratio, at which a keyword is suggested. "axis" and "axes" just reach it.
LEAST_SIMILARITY = 0.75


def keywords_except(arguments: Mapping[str, Any], *used_here: str) -> dict[str, Any]:
    """A function's arguments by name, to pass on, without those that it uses itself.

    A function calls this with `locals()` in its first statement, where the locals are exactly its arguments. So its
    keywords need no second list, in which one could be forgotten.
    """
    keywords = dict(arguments)
    for name in used_here:
        del keywords[name]
    return keywords


def keywords_of(function: Callable[..., Any]) -> list[str]:
    """The names of the arguments that a function or a method can be given by keyword."""
    names = []
    for parameter in inspect.signature(function).parameters.values():
        if parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY) and parameter.name != "self":
            names.append(parameter.name)
    return names


def reject_unknown(
    function_name: str, given: Iterable[str], known: Collection[str], matplotlib_keywords: Collection[str] = ()
) -> None:
    """Raises a TypeError for the first unknown keyword. It suggests a near one, or else lists the known ones."""
    accepted = [*known, *matplotlib_keywords]
    for keyword in given:
        if keyword in accepted:
            continue

        if nearest := _nearest_keyword(keyword, accepted):
            hint = f"did you mean {nearest!r}?"
        elif matplotlib_keywords:
            hint = f"it takes {', '.join(known)}, and Matplotlib's keywords"
        else:
            hint = f"it takes {', '.join(known) or 'none'}"
        raise TypeError(f"{function_name}() got an unexpected keyword argument {keyword!r}; {hint}")


def _nearest_keyword(keyword: str, known: Collection[str]) -> str | None:
    """The known keyword of which this one may be a misspelling, if there is one."""
    by_normalised = {_normalised(name): name for name in known}
    matches = difflib.get_close_matches(_normalised(keyword), by_normalised, n=1, cutoff=LEAST_SIMILARITY)
    return by_normalised[matches[0]] if matches else None


def _normalised(keyword: str) -> str:
    """A keyword without its case and underscores, so that `x` finds `X`."""
    return keyword.lower().replace("_", "")


def checks_keywords(function: Callable[Arguments, Returned]) -> Callable[Arguments, Returned]:
    """Makes a function check its arguments' types, and answer a misspelled keyword with the nearest right one."""
    known = keywords_of(function)
    known_set = set(known)
    with_type_check = checks_types(function)

    @functools.wraps(function)
    def checked(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Returned:
        if not known_set.issuperset(kwargs):
            reject_unknown(function.__qualname__, kwargs, known)
        return with_type_check(*args, **kwargs)

    return checked
