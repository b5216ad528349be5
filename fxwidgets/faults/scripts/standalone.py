"""A script that runs in a new process, with nothing but the installed libraries."""

import dataclasses
import io
import operator
import pickle
from collections import OrderedDict, defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from types import FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
import torch
from torch import nn

from fxwidgets.compat.fx_graphs import namespace_of
from fxwidgets.compat.registrations import (
    buffer_persistence,
    custom_operator,
    written_arguments,
)
from fxwidgets.eager.models import FunctionModule, is_training
from fxwidgets.faults.scripts import classes, definitions, objects
from fxwidgets.faults.scripts.functions import copied_function
from fxwidgets.faults.scripts.layout import bracketed_compactly
from fxwidgets.faults.scripts.literals import attribute_name, literal
from fxwidgets.faults.scripts.pickles import UNPICKLED, pickled
from fxwidgets.faults.scripts.saved_values import MAX_FILE_BYTES, SavedValues
from fxwidgets.faults.scripts.stock_modules import stock_arguments
from fxwidgets.faults.scripts.tensors import tensor_source
from fxwidgets.faults.scripts.writer import Script, call_source, is_name
from fxwidgets.records.culprits import Reproducer
from fxwidgets.values.nested import ATOMS, has_data

MAX_NESTING = 40
MAX_WRITTEN_ITEMS = 1_000

# The operator namespaces that torch registers itself.
_BUILT_IN = (
    *("aten", "prims", "higher_order", "quantized", "onnx", "onnx_symbolic"),
    *("_quantized", "prim", "profiler", "mkldnn", "mkl", "onednn", "sparse"),
)
_PLAIN_TENSORS = (torch.Tensor, nn.Parameter)
_DESCRIPTORS = (staticmethod, classmethod)


class StandaloneScript(Script):
    """It imports only what is installed, and writes all else as source or as a pickle.

    Attributes:
        values: The tensors and pickles that its expressions read.
        operators: The custom operators that it has imported or defined, by name.
        stand_ins: For a class of fxwidgets, a small one like it, and its imports.
        settings: The statements that come first.
    """

    reserved = (
        *Script.reserved,
        *("module", "exported", "inputs", "values", "saved", "calls", "check", "run"),
        *("assemble", "unpickled", "assert_close", "numbers", "load", "onnx_function"),
        *("reference", "results", "expected", "actual", "call", "graph", "session"),
        *("example", "tensors", "originals", "Fault", "Stubbed", "torch", "copy", "io"),
        *("pytree", "Path", "Dim", "pickle", "np", "onnx", "functools", "typing"),
        *("dataclasses", "faulthandler", "onnxruntime", "tree_leaves", "random"),
    )

    def __init__(
        self,
        *,
        needs_values: bool = True,
        needs_grad: bool = False,
        room: int = MAX_FILE_BYTES,
    ) -> None:
        super().__init__(needs_grad=needs_grad)
        self.imports.add("import copy")
        self.values = SavedValues(are_needed=needs_values, room=room)
        self.operators: set[str | None] = set()
        self.stand_ins: dict[type, tuple[str, list[str]]] = {}
        self.settings = ["torch.manual_seed(0)"]
        self._variables: dict[
            int, tuple[Any, str]
        ] = {}  # Held, so no ``id`` is reused.
        self._waiting: dict[str, Any] = {}
        self._shared: set[int] = set()
        self._open: dict[int, str | None] = {}  # Being written, with any blank's name.
        self._path: list[str] = []
        self._classes_open = 0
        self._file_name = ""

    def reproducer(
        self, headline: str, statements: Iterable[str], stem: str
    ) -> Reproducer:
        """The script, and the file of values that ``stem`` names, if it needs one."""
        statements = [*statements]
        self._define_waiting(lambda value: True)
        self._file_name = f"{attribute_name(stem)[-80:]}_values.pt"
        if file := self.values.file():
            self.imports.add("from pathlib import Path")
        text = self.text(headline, statements)
        return Reproducer(text, file, self._file_name if file else None)

    def define(self, name: str, value: Any) -> None:
        """Bind one of the ``reserved`` names."""
        self._shared |= objects.shared_parts(value)
        self._assign(name, value, self.source(value))

    def named(self, value: Any, name: str) -> str:
        """As ``source``. What goes into ``values`` is kept under ``name``."""
        with self._within(name):
            return self.source(value)

    def source(self, value: Any) -> str:
        if type(value) in ATOMS:
            return literal(value)
        if known := self._variables.get(id(value)):
            return known[1]
        if id(value) in self._open:
            return self._blank(value)
        if isinstance(value, type | FunctionType | ModuleType):
            return self._through_torch(value) or self.name_of(value, "function")
        with self._opened(value):
            text = self._expression(value)
            blank = self._open[id(value)]
        if blank:
            self.blocks.append(text)
            return blank
        if id(value) in self._shared and text != "...":
            name = self._unused(attribute_name(self._name.rpartition(".")[2]), value)
            return self._assign(name, value, text)
        return text

    def callable_source(self, value: Any, fallback: str) -> str:
        if isinstance(value, type | FunctionType):
            return self.name_of(value, fallback)
        return self.bind(fallback, value)

    def bind(self, name: str, value: Any, *, later: bool = False) -> str:
        known = self._variables.get(id(value))
        if known and is_name(known[1]):
            name = known[1]
        elif not self._is_own_import(name, value):
            name = self._unused(name, value)
        if name not in self._bound:
            self._bound[name] = self._waiting[name] = value
            if isinstance(value, type | FunctionType):
                self._variables[id(value)] = value, name
        # A class or an object may refer back to the one that is being written.
        is_safe = isinstance(value, FunctionType) or self.can_import(value)
        is_due = not later or is_safe or definitions.is_constant(value)
        if name in self._waiting and is_due:
            self._define(name, self._waiting.pop(name))
        return name

    def define_operator(self, operator: Any) -> None:
        if self.has_operator(operator):
            return
        self.operators.add(operator_key(operator))
        if (found := custom_operator(operator)) is None:  # A library's, in C++.
            if definitions.is_installed(package := str(namespace_of(operator))):
                self.imports.add(f"import {package}")
            else:
                self.missing.append(f"the import that defines {operator}.")
            return
        home = getattr(found.kernel or found.fake, "__module__", "")
        if definitions.is_installed(home):
            self.imports.add(f"import {home}")
            return
        if found.kernel:
            options = {"mutates_args": written_arguments(found), "schema": found.schema}
            given = repr(found.name), self.source(found.kernel)
            lines = [self.call("torch.library.custom_op", *given, options=options)]
        else:
            lines = [f"torch.library.define({found.name!r}, {found.schema!r})"]
            if self.values.are_needed:
                self.missing.append(f"the kernel of {found.name}.")
        if found.fake:
            fake = self.source(found.fake)
            lines.append(f"torch.library.register_fake({found.name!r}, {fake})")
        self.blocks.append("\n".join(lines))

    def has_operator(self, operator: Any) -> bool:
        key = operator_key(operator)
        return key is None or key in self.operators

    def _has_module(self, name: str) -> bool:
        return definitions.is_installed(name)

    def _definitions(self) -> list[str]:
        first = [h for h in self.helpers if h in (objects.ASSEMBLE, UNPICKLED)]
        blocks = [*first, *self.blocks]
        if values := self.values.source(self._file_name):
            reading = (i for i, block in enumerate(blocks) if "values[" in block)
            blocks.insert(next(reading, len(blocks)), values)
        rest = [helper for helper in self.helpers if helper not in first]
        return ["\n".join(self.settings), *blocks, *rest]

    def _is_own_import(self, name: str, value: Any) -> bool:
        """Whether the user's code has a reserved name from the same import."""
        line = definitions.import_of(name, value)
        return line in (f"import {name}", "import numpy as np")

    def _define(self, name: str, value: Any) -> None:
        if known := self._variables.get(id(value)):
            if known[1] != name:
                self.blocks.append(f"{name} = {known[1]}")
                return
        if self._imported(name, value):
            if isinstance(value, type) and issubclass(value, nn.Module):
                self._replace_methods(value)
        elif isinstance(value, type):
            self._define_class(name, value)
        elif custom_operator(value) is None and (
            block := copied_function(self, value, name)
        ):
            self.blocks.append(block)
            self._copy_signature(name, value)
        elif isinstance(value, FunctionType | ModuleType):
            text = definitions.constant_source(value) or self._pickled(value)
            self.blocks.append(f"{name} = {text}")
        else:
            with self._within(name, alone=True):
                self.define(name, value)

    def _define_class(self, name: str, cls: type) -> None:
        if cls in self.stand_ins:
            alias = f"\n\n\n{name} = {cls.__name__}" * (name != cls.__name__)
            source, imports = self.stand_ins[cls]
            self.imports.update(imports)
            self.blocks.append(source + alias)
            return
        self._classes_open += 1
        with self._within(name, alone=True):
            self.blocks.append(classes.class_source(self, cls, name))
            if statement := classes.registration(self, cls, name):
                self.blocks.append(statement)
        self._classes_open -= 1
        if not self._classes_open:
            self._define_waiting(lambda value: isinstance(value, type))

    def _define_waiting(self, is_due: Any) -> None:
        while name := next((k for k, v in self._waiting.items() if is_due(v)), None):
            self._define(name, self._waiting.pop(name))

    def _replace_methods(self, cls: type) -> None:
        for statement in classes.replaced_methods(self, cls):
            if statement not in self.blocks:
                self.blocks.append(statement)

    def _copy_signature(self, name: str, function: Any) -> None:
        if signature := vars(function).get("__signature__"):
            self.blocks.append(f"{name}.__signature__ = {self.source(signature)}")

    def _assign(self, name: str, value: Any, text: str) -> str:
        self._bound[name] = value
        if text != name:
            self.blocks.append(f"{name} = {text}")
        if type(value) not in ATOMS:
            self._variables.setdefault(id(value), (value, name))
        if isinstance(value, nn.Module):  # The user's functions may refer to its parts.
            for getter, parts in (
                ("get_submodule", value.named_modules()),
                ("get_parameter", value.named_parameters()),
                ("get_buffer", value.named_buffers()),
            ):
                for path, part in parts:
                    source = f"{name}.{getter}({path!r})"
                    self._variables.setdefault(id(part), (part, source))
        return name

    def _through_torch(self, value: Any) -> str | None:
        """``torch.nn.Linear`` says more than ``Linear``, and needs no import."""
        name = getattr(value, "__name__", "")
        if isinstance(value, type) and vars(nn).get(name) is value:
            self._replace_methods(value)
            return f"torch.nn.{name}"
        return None

    @property
    def _name(self) -> str:
        return ".".join(self._path) or "value"

    @contextmanager
    def _within(self, step: str, *, alone: bool = False) -> Iterator[None]:
        outer = self._path
        self._path = [step] if alone else [*outer, step]
        try:
            yield
        finally:
            self._path = outer

    @contextmanager
    def _opened(self, value: Any) -> Iterator[None]:
        self._open[id(value)] = None
        try:
            yield
        finally:
            del self._open[id(value)]

    def _blank(self, value: Any) -> str:
        """A variable for an object that refers to itself. It is filled in afterwards."""
        if not (isinstance(value, nn.Module) or objects.is_plain_object(value)):
            return self._left(value)
        text = f"assemble({self._class(value)})"
        name = self._unused(attribute_name(type(value).__name__.lower()), value)
        self._open[id(value)] = name
        self.blocks.append(f"{name} = {text}")
        self._bound[name], self._variables[id(value)] = value, (value, name)
        return name

    def _expression(self, value: Any) -> str:
        if len(self._open) > MAX_NESTING:
            return self._pickled(value)
        if isinstance(value, torch.Tensor):
            return self._tensor(value)
        if isinstance(value, nn.Module):
            return self._module(value)
        if namespace_of(value) or custom_operator(value):
            self.define_operator(value)
            name = f"torch.ops.{operator_key(value)}"
            return literal(value) if namespace_of(value) else name
        if definitions.is_constant(value) and not isinstance(value, list | dict):
            return literal(value)
        return (
            self._container(value)
            or self._simple(value)
            or self._callable(value)
            or self._array(value)
            or self._instance(value)
            or self._pickled(value)
        )

    def _container(self, value: Any) -> str | None:
        cls = type(value)
        if cls not in (tuple, list, dict, OrderedDict, defaultdict, deque):
            return None
        if len(value) > MAX_WRITTEN_ITEMS:
            return self._pickled(value)
        if isinstance(value, dict):
            items = [
                f"{self.source(k)}: {self.named(v, k) if type(k) is str else self.source(v)}"
                for k, v in value.items()
            ]
            text = bracketed_compactly("{", items, "}")
        elif cls is tuple:
            text = tuple_source([*map(self.source, value)])
        else:
            text = bracketed_compactly("[", [*map(self.source, value)], "]")
        if cls in (tuple, list, dict):
            return text
        factory = [self.source(value.default_factory)] if cls is defaultdict else []
        options = {"maxlen": value.maxlen} if cls is deque else {}
        return self.call(self.source(cls), *factory, text, options=options)

    def _callable(self, value: Any) -> str | None:
        if isinstance(value, MethodType):
            owner, name = value.__self__, value.__name__
            if getattr(getattr(type(owner), name, None), "__code__", None) is getattr(
                value.__func__, "__code__", ...
            ):
                return f"{self.source(owner)}.{name}"
            parts = map(self.source, (value.__func__, owner))
            self.imports.add("import types")
            return call_source("types.MethodType", [*parts], {})
        if type(value) in _DESCRIPTORS:
            return f"{type(value).__name__}({self.source(value.__func__)})"
        if type(value) is property:
            return self.call(
                "property", options={"fget": value.fget, "fset": value.fset}
            )
        name = getattr(value, "__name__", None)
        if isinstance(name, str) and vars(torch).get(name) is value:
            return f"torch.{name}"
        if isinstance(name, str) and vars(operator).get(name) is value:
            self.imports.add("import operator")
            return f"operator.{name}"
        if self.can_import(value) or classes.undecorated(value):
            name = self._unused(attribute_name(name or "function"), value)
            self._bound[name] = value
            if self._imported(name, value):
                return name
            if block := copied_function(self, value, name):
                self.blocks.append(block)
                self._variables[id(value)] = value, name
                return name
        return None

    def _array(self, value: Any) -> str | None:
        is_array = type(value) is np.ndarray or isinstance(value, np.generic)
        if not is_array or value.dtype.kind not in "biufc":
            return None
        text = self.values.tensor(torch.from_numpy(np.array(value)), self._name)
        return f"{text}.numpy()" + "[()]" * isinstance(value, np.generic)

    def _instance(self, value: Any) -> str | None:
        cls = type(value)
        if isinstance(value, tuple) and hasattr(value, "_fields"):
            parts = dict(zip(value._fields, value, strict=True))  # type: ignore[attr-defined]
            return call_source(self.source(cls), (), self._sources(parts))
        if isinstance(value, dict) and dataclasses.is_dataclass(value):  # ModelOutput.
            return call_source(self.source(cls), (), self._sources(value))
        if objects.is_plain_object(value):
            return self._assembled(value, self._sources(objects.state_of(value)))
        with suppress(Exception):
            maker, arguments, *state = value.__reduce__()
            if not any(state) and definitions.is_constant(arguments):
                if maker is cls and self.can_import(cls):
                    return self.source(cls) + literal(arguments)
        return None

    def _class(self, value: Any) -> str:
        self.helpers[objects.ASSEMBLE] = None
        return self.source(
            nn.Module if isinstance(value, FunctionModule) else type(value)
        )

    def _assembled(self, value: Any, members: Mapping[str, str]) -> str:
        target = self._open[id(value)] or self._class(value)
        return call_source("assemble", [target], members)

    def _sources(self, members: Mapping[str, Any]) -> dict[str, str]:
        return {str(k): self.named(v, str(k)) for k, v in members.items()}

    def _module(self, module: nn.Module) -> str:
        if isinstance(module, torch.jit.ScriptModule):
            return self._scripted(module)
        members, cls = objects.state_of(module), type(module)
        is_native = any(isinstance(v, torch.ScriptObject) for v in members.values())
        if is_native or isinstance(module, torch.fx.GraphModule):
            return self._pickled(module)
        mode = {"training": "True"} if is_training(module) else {}
        if cls in (nn.Sequential, nn.ModuleList) and not mode:
            if [*members] == [*map(str, range(len(module)))]:  # type: ignore[arg-type]
                parts = [*self._sources(members).values()]
                if not self._open[id(module)]:
                    brackets = ("(", ")") if cls is nn.Sequential else ("([", "])")
                    opening = self.source(cls) + brackets[0]
                    return bracketed_compactly(opening, parts, brackets[1]) + ".eval()"
        if (stock := stock_arguments(module)) is None:
            if not (members or mode) and cls.__init__ is nn.Module.__init__:
                return f"{self.source(cls)}().eval()"
            return self._assembled(module, mode | self._members(module, members))
        arguments, built = stock
        own = {k: v for k, v in members.items() if not self._will_do(built, k, v)}
        sources = self._members(module, own)
        if self._open[id(module)]:
            return self._assembled(module, mode | self._members(module, members))
        text = self.call(self.source(cls), options=arguments) + ".eval()" * (not mode)
        devices = {v.device for v in members.values() if isinstance(v, torch.Tensor)}
        if device := next((d for d in devices if d.type not in ("cpu", "meta")), None):
            text += f'.to("{device}")'
        if sources:
            self.helpers[objects.ASSEMBLE] = None
        return call_source("assemble", [text], sources) if sources else text

    def _will_do(self, built: Mapping[str, Any], name: str, value: Any) -> bool:
        """Whether the member that a stock layer is built with can stand for ``value``."""
        if name not in built:
            return False
        new = built[name]
        if not isinstance(value, torch.Tensor):
            return bool(definitions.is_constant(value) and new == value)
        is_like = isinstance(new, torch.Tensor) and all(
            getattr(new, aspect) == getattr(value, aspect)
            for aspect in ("shape", "dtype", "layout", "requires_grad")
        )
        is_plain = type(value) in _PLAIN_TENSORS or not has_data(value)
        is_tied = id(value) in self._shared
        return is_like and is_plain and not (is_tied or self.values.keeps(value))

    def _members(self, module: nn.Module, members: Mapping[str, Any]) -> dict[str, str]:
        sources = self._sources(members)
        for name, is_persistent in buffer_persistence(module).items():
            if members.get(name) is not None:
                option = {} if is_persistent else {"persistent": "False"}
                sources[name] = call_source("torch.nn.Buffer", [sources[name]], option)
        return sources

    def _scripted(self, module: torch.jit.ScriptModule) -> str:
        content = io.BytesIO()
        try:
            torch.jit.save(module, content)
        except RuntimeError:  # It calls back into Python.
            return self._left(module)
        self.imports.add("import io")
        data = self.values.data(content.getvalue(), self._name)
        return f"torch.jit.load(io.BytesIO({data}))"

    def _tensor(self, tensor: torch.Tensor) -> str:
        if tensor.is_nested:
            return tensor_source(tensor, MAX_WRITTEN_ITEMS)
        is_special = type(tensor) not in _PLAIN_TENSORS or tensor.is_quantized
        if has_data(tensor) and is_special:
            return self._pickled(tensor)
        if has_data(tensor) and tensor.layout != torch.strided:
            if tensor.numel() > MAX_WRITTEN_ITEMS or tensor.is_mkldnn:
                return self._pickled(tensor)
            dense = tensor_source(tensor.detach().to_dense(), MAX_WRITTEN_ITEMS)
            text = f"{dense}.to_sparse(layout={tensor.layout})"
        else:
            text = self.values.tensor(tensor, self._name)
        if isinstance(tensor, nn.Parameter):
            option = {} if tensor.requires_grad else {"requires_grad": "False"}
            return call_source("torch.nn.Parameter", [text], option)
        return text + ".requires_grad_()" * (tensor.requires_grad and tensor.is_leaf)

    def _pickled(self, value: Any) -> str:
        def variable(part: Any) -> str | None:
            name = self._variables.get(id(part), (None, ""))[1]
            is_defined = any(
                block.startswith((f"{name} = ", f"def {name}(", f"class {name}"))
                for block in (self.blocks if is_name(name) else ())
            )
            return name if is_defined else None

        try:
            content = pickled(value, variable, self.values.room)
        except (Exception, pickle.PickleError):
            return self._left(value)
        self.imports |= {"import io", "import pickle"}
        self.helpers[UNPICKLED] = None
        return f"unpickled({self.values.data(content, self._name)})"


def operator_key(operator: Any) -> str | None:
    """The name of a custom operator, less its overload; ``None`` for torch's own."""
    if namespace_of(operator) in _BUILT_IN:
        return None
    if namespace_of(operator):
        return ".".join(str(operator).split(".")[:2])
    found = custom_operator(operator)
    return found and found.name.replace("::", ".")


def tuple_source(items: list[str]) -> str:
    text = bracketed_compactly("(", items, ")")
    return f"({items[0]},)" if len(items) == 1 and "\n" not in text else text
