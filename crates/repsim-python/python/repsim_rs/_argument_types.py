"""Checks a public function's arguments against its annotations, so that an error names the keyword and what it takes.

The modules of the public functions have `from __future__ import annotations`, so each annotation is a string such as
"Seed | None". `ARGUMENT_TYPES` has an entry for each member of such a union.
"""

import functools
import inspect
import reprlib
from collections.abc import Callable, Collection, Iterable, Mapping
from numbers import Integral, Number, Real
from os import PathLike
from typing import Any, NamedTuple, ParamSpec, TypeVar

import numpy as np

Arguments = ParamSpec("Arguments")
Returned = TypeVar("Returned")

#: This keyword is annotated as `str`, but may also be a `torch.device`. Its value is checked where it is parsed.
UNCHECKED_KEYWORD = "device"


class WrongTypeError(TypeError, ValueError):
    """An argument has the wrong type. It is a ValueError too, so that one `except` catches all bad input."""


class ArgumentType(NamedTuple):
    #: What to give, in the words of an error message.
    description: str
    accepts: Callable[[Any], bool]


def _as_python_scalar(value: Any) -> Any:
    """The Python value of a NumPy scalar, or of an array or tensor without axes. Any other value stays as it is."""
    return value.item() if getattr(value, "ndim", None) == 0 else value


def _is_bool(value: Any) -> bool:
    """0 and 1 count as False and True."""
    return isinstance(value, int | float) and value in (0, 1)


def _is_int(value: Any) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool)


def _is_float(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool)


def _is_text(value: Any) -> bool:
    return isinstance(value, str)


def _is_path(value: Any) -> bool:
    return isinstance(value, str | PathLike)


def _may_be_data(value: Any) -> bool:
    """Arrays and labels come in many classes, and are checked as they are read. Only a lone number is surely wrong."""
    return not isinstance(value, Number)


def _is_text_or_texts(value: Any) -> bool:
    """Whether this is a text or holds only texts. An iterator passes unchecked, since a check would use it up."""
    if _is_text(value):
        return True
    if isinstance(value, Collection):
        return all(_is_text(item) for item in value)
    return isinstance(value, Iterable)


def _is_dict_of_texts(value: Any) -> bool:
    return isinstance(value, Mapping) and _is_text_or_texts(value.keys()) and _is_text_or_texts(value.values())


def _is_axes(value: Any) -> bool:
    if isinstance(value, Mapping):
        return all(_is_text_or_texts(names) for names in value.values())
    return _is_text_or_texts(value)


def _is_pool(value: Any) -> bool:
    return _is_dict_of_texts(value) if isinstance(value, Mapping) else _is_text_or_texts(value)


def _is_seed(value: Any) -> bool:
    return _is_int(value) or isinstance(value, np.random.Generator)


def _is_size(value: Any) -> bool:
    return _is_int(value) or _is_text(value)


def _is_list_of_ints(value: Any) -> bool:
    is_list = isinstance(value, Collection) and np.ndim(np.asarray(value, object)) == 1
    return is_list and all(_is_int(_as_python_scalar(item)) for item in value)


def _is_pair_of_floats(value: Any) -> bool:
    if not isinstance(value, Collection) or len(value) != 2:
        return False
    return all(_is_float(_as_python_scalar(item)) for item in value)


ARGUMENT_TYPES = {
    "Any": ArgumentType("anything", lambda _: True),
    "bool": ArgumentType("True or False", _is_bool),
    "int": ArgumentType("a whole number", _is_int),
    "float": ArgumentType("a number", _is_float),
    "str": ArgumentType("a text", _is_text),
    "tuple[float, float]": ArgumentType("a pair of numbers", _is_pair_of_floats),
    "Callable[..., Any]": ArgumentType("a function", callable),
    "Iterable[Any]": ArgumentType("a list or an array", _may_be_data),
    "Iterable[str]": ArgumentType("a list of texts", _is_text_or_texts),
    "Mapping[str, str]": ArgumentType("a dict of texts", _is_dict_of_texts),
    "PathLike[str]": ArgumentType("a path", _is_path),
    "Sequence[int]": ArgumentType("a list of whole numbers", _is_list_of_ints),
    "Sequence[str]": ArgumentType("a list of texts", _is_text_or_texts),
    "Axes": ArgumentType("names such as 'sample,feature', or a dict of those by glob", _is_axes),
    "Globs": ArgumentType("a glob or a list of globs", _is_text_or_texts),
    "Path": ArgumentType("a path", _is_path),
    "Pool": ArgumentType("a rule such as 'mean', or a dict of rules by glob", _is_pool),
    "SampleLabels": ArgumentType("one label for each sample, a file or a name", _may_be_data),
    "Seed": ArgumentType("a whole number or a NumPy Generator", _is_seed),
    "Side": ArgumentType("a side: 'x' or 'y' for a pair, 'zoo' or 'against' for a zoo, or 'both'", _is_text),
    "Size": ArgumentType("a whole number of bytes or a text such as '16GiB'", _is_size),
    "Zoo": ArgumentType("a dict of arrays, or paths", _may_be_data),
}


def _types_by_keyword(signature: inspect.Signature) -> dict[str, list[ArgumentType]]:
    types = {}
    for keyword, parameter in signature.parameters.items():
        if keyword not in ("self", UNCHECKED_KEYWORD):
            names = parameter.annotation.split(" | ")
            types[keyword] = [ARGUMENT_TYPES[name] for name in names if name != "None"]
    return types


def _require_type(keyword: str, value: Any, types: list[ArgumentType]) -> None:
    scalar_or_value = _as_python_scalar(value)
    if not any(argument_type.accepts(scalar_or_value) for argument_type in types):
        descriptions = ", or ".join(argument_type.description for argument_type in types)
        raise WrongTypeError(f"{keyword} is {reprlib.repr(value)}; give {descriptions}")


def checks_types(function: Callable[Arguments, Returned]) -> Callable[Arguments, Returned]:
    """Makes a function raise a TypeError for an argument of the wrong type. None passes, as it asks for the default."""
    signature = inspect.signature(function)
    types = _types_by_keyword(signature)

    @functools.wraps(function)
    def checked(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Returned:
        given = dict(zip(signature.parameters, args, strict=False)) | kwargs
        for keyword, value in given.items():
            if keyword in types and value is not None:
                _require_type(keyword, value, types[keyword])
        return function(*args, **kwargs)

    return checked
