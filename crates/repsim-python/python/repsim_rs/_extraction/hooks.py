"""Looks at the outputs of many modules for the length of a `with` block."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import torch


@contextmanager
def observing_outputs(modules: Iterable[Any], observe: Callable[[Any], object]) -> Iterator[None]:
    """Calls `observe` with each output of these modules that is a tensor."""

    def hook(_module: Any, _arguments: Any, output: Any) -> None:
        if torch.is_tensor(output):
            observe(output)

    with ExitStack() as hooks:
        for module in modules:
            # TorchScript takes no hooks.
            with suppress(RuntimeError):
                hooks.enter_context(module.register_forward_hook(hook))
        yield
