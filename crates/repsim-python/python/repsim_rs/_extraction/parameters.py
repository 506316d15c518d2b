"""Finds the parameters of a model, also through wrappers that take *args and **kwargs."""

import inspect
from dataclasses import dataclass
from inspect import Parameter
from typing import Any

import torch

from .masks import is_mask_name
from .models import is_transformers_class


@dataclass(frozen=True)
class Parameters:
    """The names of the arguments that a function takes."""

    names: list[str]
    required: list[str]
    #: The names whose arguments are passed by position: usually the required ones, or the first if none is required.
    positional: list[str]


#: The parameters that are assumed for a model that names none, such as a traced module.
ONE_INPUT = Parameters(names=["input"], required=["input"], positional=["input"])


def parameters_of(function_or_module: Any) -> Parameters:
    """The parameters of a function or a module. There is at least one."""
    parameters = _declared_or_passed_on(function_or_module)
    return parameters if parameters.names else ONE_INPUT


def _declared_or_passed_on(function_or_module: Any) -> Parameters:
    """A wrapper's parameters include those that it passes on to the wrapped model."""
    if not isinstance(function_or_module, torch.nn.Module):
        return _declared(function_or_module)

    outer = _declared(function_or_module.forward)
    kinds = {parameter.kind for parameter in _signature(function_or_module.forward)}
    takes_args = Parameter.VAR_POSITIONAL in kinds
    takes_kwargs = Parameter.VAR_KEYWORD in kinds
    # Hugging Face's models take **kwargs too, and are no wrappers.
    is_wrapper = (takes_args or takes_kwargs) and not (is_transformers_class(function_or_module) and outer.names)
    wrapped = _wrapped_module(function_or_module) if is_wrapper else None
    if wrapped is None:
        return outer

    inner = _declared(wrapped.forward)
    if outer.names:
        # As in forward(x, **kwargs), where x stands for the wrapped model's first parameter.
        passed_on = [name for name in inner.names[1:] if name not in outer.names] if takes_kwargs else []
        return Parameters(outer.names + passed_on, outer.required, outer.positional)

    # The wrapper names no parameter itself, as in forward(*args, **kwargs).
    leading = inner.names[: max(1, len(inner.required))]
    return Parameters(
        names=inner.names if takes_kwargs else leading,
        required=inner.required,
        positional=leading if takes_args else [],
    )


def _wrapped_module(wrapper: Any) -> Any:
    """The module that a wrapper most likely hands its further arguments to, or None."""
    submodules = [module for module in wrapper.modules() if module is not wrapper]
    # The surest sign is tried first, on all submodules.
    for is_candidate in (is_transformers_class, _takes_mask, _has_named_parameters):
        for module in submodules:
            if is_candidate(module):
                return module
    return None


def _takes_mask(module: Any) -> bool:
    return any(is_mask_name(name) for name in _declared(module.forward).names)


def _has_named_parameters(module: Any) -> bool:
    return bool(_declared(module.forward).names)


def _signature(function: Any) -> list[Parameter]:
    try:
        return list(inspect.signature(function).parameters.values())
    except ValueError:
        # A traced module has no signature.
        return []


def _declared(function: Any) -> Parameters:
    """The parameters that a function names itself, without *args and **kwargs."""
    variadic = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)
    named = [parameter for parameter in _signature(function) if parameter.kind not in variadic]
    required = [parameter for parameter in named if parameter.default is Parameter.empty]
    leading = named[: max(1, len(required))]
    return Parameters(
        names=[parameter.name for parameter in named],
        required=[parameter.name for parameter in required],
        positional=[parameter.name for parameter in leading if parameter.kind is not Parameter.KEYWORD_ONLY],
    )
