"""A script that runs in a new process, with nothing but the installed libraries."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from types import FunctionType, ModuleType
from typing import Any

from torch import nn

from fxwidgets.compat.fx_graphs import namespace_of
from fxwidgets.faults.scripts import classes, definitions, objects, operators
from fxwidgets.faults.scripts.functions import copied_function, undecorated
from fxwidgets.faults.scripts.layout import is_name
from fxwidgets.faults.scripts.literals import attribute_name, literal
from fxwidgets.faults.scripts.modules import module_source
from fxwidgets.faults.scripts.pickles import UNPICKLED, pickled
from fxwidgets.faults.scripts.saved_values import MAX_FILE_BYTES, SavedValues
from fxwidgets.faults.scripts.writer import Script
from fxwidgets.records.culprits import Reproducer
from fxwidgets.values.nested import ATOMS

MAX_NESTING = 40

_FOR_DEFINITIONS = objects.ASSEMBLE, objects.RESTORED, UNPICKLED


class StandaloneScript(Script):
    """It imports only what is installed, and writes all else as source or as a pickle.

    An object that is referred to twice gets a variable, so that it is still one.

    Attributes:
        values: The tensors and pickles that its expressions read.
        settings: The statements that come first.
        operators: The custom operators that it has imported or defined, by key.
        stand_ins: For a class of fxwidgets, a small one like it, and its imports.
        path: Where in a value the writing has got to, such as ``proj.weight``.
    """

    reserved = (
        *Script.reserved,
        *("module", "exported", "inputs", "values", "saved", "calls", "call", "run"),
        *("assemble", "unpickled", "assert_close", "numbers", "load", "onnx_function"),
        *("reference", "results", "actual", "graph", "example", "tensors", "originals"),
        *("Fault", "Stubbed", "torch", "copy", "io", "pytree", "Path", "Dim", "pickle"),
        *("onnx", "functools", "typing", "types", "operator", "dataclasses"),
        *("faulthandler", "restored", "Unboxed", "template", "tree_leaves"),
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
        self.settings = ["torch.manual_seed(0)"]
        self.operators: set[str | None] = {None}
        self.stand_ins: dict[type, tuple[str, list[str]]] = {}
        self.path = ""
        self._known: dict[int, tuple[Any, str]] = {}  # Held, so no ``id`` is reused.
        self._shared: set[int] = set()
        self._waiting: dict[str, Any] = {}  # Named, and not yet defined.
        self._defined: set[str] = set()
        self._open: dict[int, str | None] = {}  # Being written, with any blank's name.
        self._open_classes = 0
        self._library_classes: set[type] = set()
        self._file_name = ""

    def reproducer(
        self, headline: str, statements: Iterable[str], stem: str
    ) -> Reproducer:
        """The script, and the file of values that ``stem`` names, if it needs one."""
        statements = [*statements]
        self._define_waiting(object)
        self._file_name = f"{attribute_name(stem)[-80:]}_values.pt"
        if file := self.values.file():
            self.imports.add("from pathlib import Path")
        text = self.text(headline, statements)
        return Reproducer(text, file, self._file_name if file else None)

    def define(self, name: str, value: Any) -> None:
        """Bind a name to a value. Whatever refers to that later uses the name."""
        self._shared |= objects.shared_parts(value) - {id(value)}
        self._assign(name, value, self.source(value))

    def named(self, value: Any, name: str) -> str:
        """As ``source``, for a part that has a name."""
        with self._at(f"{self.path}.{name}".lstrip(".")):
            return self.source(value)

    def source(self, value: Any) -> str:
        if type(value) in ATOMS:
            return literal(value)
        if id(value) in self._known and not isinstance(value, type | FunctionType):
            return self._known[id(value)][1]
        if id(value) in self._open:
            return self._blank(value)
        if isinstance(value, type) and vars(nn).get(name := value.__name__) is value:
            self._replace_methods(value)
            return f"torch.nn.{name}"
        if self._has_definition(value):
            return self.name_of(value, "function")
        self._open[id(value)] = None
        try:
            text = self._expression(value)
        finally:
            blank = self._open.pop(id(value))
        if blank:
            self.blocks.append(text)
            return blank
        if self.is_shared(value) and text != "...":
            name = attribute_name(self.path.rpartition(".")[2] or "shared")
            return self._assign(self._unused(name, value), value, text)
        return text

    def callable_source(self, value: Any, fallback: str) -> str:
        is_named = self._has_definition(value)
        return self.name_of(value, fallback) if is_named else self.bind(fallback, value)

    def bind(self, name: str, value: Any, *, later: bool = False) -> str:
        known = self._known.get(id(value), (None, ""))[1]
        if is_name(known):
            name = known
        elif definitions.import_of(name, value) != f"import {name}":
            name = self._unused(name, value)
        if name not in self._bound:
            self._bound[name] = self._waiting[name] = value
            if self._has_definition(value) and not self.can_import(value):
                self._known[id(value)] = value, name
        # A class or an object may refer back to the one that is being written.
        is_safe = isinstance(value, FunctionType) or self.can_import(value)
        if name in self._waiting and (
            not later or is_safe or definitions.is_constant(value)
        ):
            self._define(name, self._waiting.pop(name))
        return name

    def define_operator(self, operator: Any) -> None:
        if not self.has_operator(operator):
            self.operators.add(operators.operator_key(operator))
            operators.define_operator(self, operator)

    def has_operator(self, operator: Any) -> bool:
        return operators.operator_key(operator) in self.operators

    def is_shared(self, value: Any) -> bool:
        return id(value) in self._shared

    def blank_of(self, value: Any) -> str | None:
        """The variable that stands for it while it is written, if a part needed one."""
        return self._open.get(id(value))

    def _has_module(self, name: str) -> bool:
        return definitions.is_installed(name)

    def _has_definition(self, value: Any) -> bool:
        """Whether an import, a ``def`` or a ``class`` would give it its name."""
        if isinstance(value, type | FunctionType | ModuleType):
            return True
        if isinstance(value, nn.Module) or not callable(value) or namespace_of(value):
            return False
        is_decorated = (
            "__wrapped__" in (own := getattr(value, "__dict__", {}))
            or "function" in own
        )
        is_bound = hasattr(value, "__func__")
        return self.can_import(value) or bool(
            is_decorated and not is_bound and undecorated(value)
        )

    def _definitions(self) -> list[str]:
        first = [h for h in self.helpers if h in _FOR_DEFINITIONS]
        blocks = [*first, *self.blocks]
        if values := self.values.source(self._file_name):
            reading = (i for i, block in enumerate(blocks) if "values[" in block)
            blocks.insert(next(reading, len(blocks)), values)
        rest = [helper for helper in self.helpers if helper not in first]
        return ["\n".join(self.settings), *blocks, *rest]

    def _define(self, name: str, value: Any) -> None:
        with self._at(name):
            if self._imported(name, value):
                self._replace_methods(value)
            elif isinstance(value, type):
                self._define_class(name, value)
            elif self._has_definition(value):
                self._define_function(name, value)
            else:
                self.define(name, value)
        self._defined.add(name)

    def _define_class(self, name: str, cls: type) -> None:
        if cls in self.stand_ins:
            source, imports = self.stand_ins[cls]
            self.imports.update(imports)
            self.blocks.append(source.replace(f"class {cls.__name__}", f"class {name}"))
            return
        self._open_classes += 1
        self.blocks.append(classes.class_source(self, cls, name))
        if statement := classes.registration(self, cls, name):
            self.blocks.append(statement)
        self._open_classes -= 1
        if not self._open_classes:
            self._define_waiting(type)

    def _define_function(self, name: str, value: Any) -> None:
        block = copied_function(self, value, name)
        if block and (signature := vars(value).get("__signature__")):
            block += f"\n{name}.__signature__ = {self.source(signature)}"
        if block is None:
            text = definitions.constant_source(value) or self._pickled(value)
            block = f"{name} = {text}"
        self.blocks.append(block)

    def _define_waiting(self, kind: type) -> None:
        while due := [k for k, v in self._waiting.items() if isinstance(v, kind)]:
            self._define(due[0], self._waiting.pop(due[0]))

    def _replace_methods(self, cls: Any) -> None:
        if isinstance(cls, type) and issubclass(cls, nn.Module):
            for base in (b for b in cls.__mro__ if b not in self._library_classes):
                self._library_classes.add(base)
                for statement in [*classes.replaced_methods(self, base)]:
                    self.blocks.append(statement)

    def _assign(self, name: str, value: Any, text: str) -> str:
        self._bound[name] = value
        self._defined.add(name)
        if text != name:
            self.blocks.append(f"{name} = {text}")
        if type(value) not in ATOMS:
            self._known.setdefault(id(value), (value, name))
        if isinstance(value, nn.Module):  # The user's functions may refer to its parts.
            for getter, parts in (
                ("get_submodule", value.named_modules()),
                ("get_parameter", value.named_parameters()),
                ("get_buffer", value.named_buffers()),
            ):
                for path, part in parts:
                    self._known.setdefault(
                        id(part), (part, f"{name}.{getter}({path!r})")
                    )
        return name

    @contextmanager
    def _at(self, path: str) -> Iterator[None]:
        outer, self.path = self.path, path
        try:
            yield
        finally:
            self.path = outer

    def _blank(self, value: Any) -> str:
        """A variable for an object that refers to itself. It is filled in later."""
        if not (isinstance(value, nn.Module) or objects.is_plain_object(value)):
            return self._left(value)
        name = self._unused(attribute_name(type(value).__name__.lower()), value)
        self.blocks.append(f"{name} = {objects.assembled(self, value, {})}")
        self._open[id(value)] = name
        self._bound[name], self._known[id(value)] = value, (value, name)
        return name

    def _expression(self, value: Any) -> str:
        if len(self._open) > MAX_NESTING:
            return self._pickled(value)
        if isinstance(value, nn.Module):
            return module_source(self, value) or self._pickled(value)
        if key := operators.operator_key(value):
            self.define_operator(value)
            return literal(value) if namespace_of(value) else f"torch.ops.{key}"
        if definitions.is_constant(value) and not isinstance(value, list | dict):
            return literal(value)
        text = self._simple(value) or objects.object_source(self, value)
        return text or self._pickled(value)

    def _pickled(self, value: Any) -> str:
        def variable(part: Any) -> str | None:
            name = self._known.get(id(part), (None, ""))[1]
            return name if name in self._defined else None

        try:
            content = pickled(value, variable, self.values.room)
        except Exception:
            return self._left(value)
        self.imports |= {"import io", "import pickle"}
        self.helpers[UNPICKLED] = None
        return f"unpickled({self.values.data(content, self.path)})"
