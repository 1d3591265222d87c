"""Taking a @triton.jit function from torch.compile's tracer, which will not call it a constant.

If a release moves what this leans on, compiling with a user's own activation says so.
"""

from typing import Any

_noted: list[Any] = []


def _note(context: Any) -> None:
    try:
        variable = context.get_local("function")._i_will_not_complain_if_bc_breaks_VariableTracker()
        variable = variable.realize()
        _noted.append(variable.kernel if hasattr(variable, "kernel") else variable.value)
    except AttributeError as error:
        raise NotImplementedError(
            "With this PyTorch, torch.compile cannot take a @triton.jit activation. Pass one by "
            "name, or call the op outside the compiled function."
        ) from error


def note_while_tracing(function: Any) -> None:
    """Only for code that torch.compile is tracing."""
    from torch._dynamo.comptime import comptime

    comptime(_note)


def take_noted() -> tuple[Any, ...]:
    functions = tuple(_noted)
    _noted.clear()
    return functions
