"""Source that rebuilds a module, with its submodules and weights."""

import io
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import torch
from torch import nn

from fxwidgets.compat.registrations import buffer_persistence
from fxwidgets.eager.models import is_training
from fxwidgets.faults.scripts import objects
from fxwidgets.faults.scripts.definitions import is_constant
from fxwidgets.faults.scripts.layout import bracketed_compactly, call_source
from fxwidgets.faults.scripts.stock_modules import stock_arguments
from fxwidgets.values.nested import has_data

if TYPE_CHECKING:
    from fxwidgets.faults.scripts.standalone import StandaloneScript


def module_source(script: "StandaloneScript", module: nn.Module) -> str | None:
    """An expression for it; ``None`` if it can only be pickled."""
    if isinstance(module, torch.jit.ScriptModule):
        return _scripted(script, module)
    members, cls = objects.state_of(module), type(module)
    is_native = any(isinstance(v, torch.ScriptObject) for v in members.values())
    if is_native or isinstance(module, torch.fx.GraphModule):
        return None
    if cls.__reduce__ is not nn.Module.__reduce__:
        return objects.reduced(script, module)
    is_listed = [*members] == [*map(str, range(len(members)))]
    built = None
    if cls in (nn.Sequential, nn.ModuleList) and is_listed:
        built = _container(script, module, members)
    elif stock := stock_arguments(module):
        built = _stock(script, module, members, *stock)
    elif not members and cls.__init__ is nn.Module.__init__:
        built = f"{script.source(cls)}()" + ".eval()" * (not is_training(module))
    # If a member refers back to the module, it has been given a blank one to fill.
    if built and not script.blank_of(module):
        return built
    mode = {"training": "True"} if is_training(module) else {}
    return objects.assembled(script, module, mode | _sources(script, module, members))


def _container(
    script: "StandaloneScript", module: nn.Module, members: Mapping[str, Any]
) -> str | None:
    if not is_training(module) and any(map(is_training, module.modules())):
        return None  # ``eval()`` would reach its layers too.
    opening, closing = ("(", ")") if isinstance(module, nn.Sequential) else ("([", "])")
    parts = [*objects.member_sources(script, members).values()]
    text = bracketed_compactly(script.source(type(module)) + opening, parts, closing)
    return text + ".eval()" * (not is_training(module))


def _stock(
    script: "StandaloneScript",
    module: nn.Module,
    members: Mapping[str, Any],
    arguments: Mapping[str, Any],
    built: Mapping[str, Any],
) -> str:
    """The constructor's call, and then any member that it would not get right."""
    text = script.call(script.source(type(module)), options=arguments)
    text += ".eval()" * (not is_training(module))
    devices = (v.device for v in members.values() if isinstance(v, torch.Tensor))
    if device := next((d for d in devices if d.type not in ("cpu", "meta")), None):
        text += f'.to("{device}")'
    own = {
        name: value
        for name, value in members.items()
        if name not in built or not _will_do(script, built[name], value)
    }
    if not own:
        return text
    script.helpers[objects.ASSEMBLE] = None
    return call_source("assemble", [text], _sources(script, module, own))


def _will_do(script: "StandaloneScript", new: Any, real: Any) -> bool:
    """Whether the member that a layer is built with can stand for the real one."""
    if not (isinstance(real, torch.Tensor) and isinstance(new, torch.Tensor)):
        return is_constant(real) and is_constant(new) and new == real
    aspects = "shape", "dtype", "layout", "requires_grad"
    is_like = all(getattr(new, each) == getattr(real, each) for each in aspects)
    is_plain = type(real) in objects.PLAIN_TENSORS or not has_data(real)
    is_wanted = script.is_shared(real) or script.values.keeps(real)
    return is_like and is_plain and not is_wanted


def _sources(
    script: "StandaloneScript", module: nn.Module, members: Mapping[str, Any]
) -> dict[str, str]:
    sources = objects.member_sources(script, members)
    for name, is_persistent in buffer_persistence(module).items():
        if members.get(name) is not None:
            option = {} if is_persistent else {"persistent": "False"}
            sources[name] = call_source("torch.nn.Buffer", [sources[name]], option)
    return sources


def _scripted(script: "StandaloneScript", module: torch.jit.ScriptModule) -> str | None:
    content = io.BytesIO()
    try:
        torch.jit.save(module, content)
    except RuntimeError:  # It calls back into Python.
        return None
    script.imports.add("import io")
    data = script.values.data(content.getvalue(), script.path)
    loaded = f"torch.jit.load(io.BytesIO({data}))"
    # A scripted container keeps Python methods, which an export sees and a file lacks.
    if "__iter__" in vars(module) and module.original_name == "Sequential":
        return f"torch.jit.script(torch.nn.Sequential(*{loaded}.children()))"
    return loaded
