"""A list of candidates as source, and that source as a patch.

A check runs the very text that the export script holds, so the two cannot differ.
"""

import linecache
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from functools import cached_property
from itertools import count
from types import ModuleType
from typing import Any

from torch import nn

from fxwidgets.checking.patches import FixPatch
from fxwidgets.compat.registrations import registered_for_now
from fxwidgets.eager.models import FunctionModule
from fxwidgets.faults.scripts.layout import bracketed_compactly, comment, indented
from fxwidgets.fixes.candidates import Candidate
from fxwidgets.fixes.patching import rewritten
from fxwidgets.fixes.source.functions import Function, Origin, lines_of
from fxwidgets.fixes.source.helpers import helper_source

FILE_PREFIX = "<fixes "

_MODULES = "contextlib", "math", "sys", "torch"  # All that a helper may use.
_numbers = count(1)


@dataclass(frozen=True, eq=False)
class Changes:
    """Candidates that apply together. A later rewrite builds on an earlier one."""

    model: nn.Module
    candidates: tuple[Candidate, ...] = ()

    @cached_property
    def functions(self) -> dict[Origin, Function]:
        edited = (each.function for each in self.candidates if each.function)
        return {function.origin: function for function in edited}

    @property
    def options(self) -> dict[str, Any]:
        """The options that they change. ``exporter_kwargs`` has only the new ones."""
        merged: dict[str, Any] = {"exporter_kwargs": {}}
        for each in self.candidates:
            kwargs = merged["exporter_kwargs"] | each.options.get("exporter_kwargs", {})
            merged |= {**each.options, "exporter_kwargs": kwargs}
        return merged

    @cached_property
    def patch(self) -> FixPatch | None:
        if not self._definitions:
            return None
        text, given = "\n\n\n".join(self._definitions.values()), self._parameters
        imports = [f"import {m}" for m in _MODULES if re.search(rf"\b{m}\b", text)]
        return FixPatch(
            self._applied,
            imports,
            text,
            f"register({given})" if "register" in self._definitions else "",
            f"fixes({given})" if "fixes" in self._definitions else "",
        )

    @cached_property
    def file(self) -> str:
        """The name under which their code runs, as a traceback shows it."""
        return f"{FILE_PREFIX}{next(_numbers)}>"

    def function_at(self, line: int) -> tuple[Function, int] | None:
        """The function at a line of ``file``, and how far above its end that is."""
        start = 1
        for name, text in self._definitions.items():
            lines = lines_of(text)
            if start <= line < start + len(lines) and name in self._names:
                function = self._names[name]
                closing = 4 if function.origin.code.co_freevars else 0
                return function, start + len(lines) - 1 - closing - line
            start += len(lines) + 2
        return None

    def registered(self) -> AbstractContextManager[None]:
        """A context with their registrations, which a script makes for good."""
        if "register" not in self._definitions:
            return nullcontext()
        return registered_for_now(lambda: self._call("register"))

    @contextmanager
    def _applied(self) -> Iterator[None]:
        state = vars(self)
        if state.get("is_applied") or "fixes" not in self._definitions:
            yield
            return
        try:
            state["is_applied"] = True
            with self._call("fixes"):
                yield
        finally:
            state["is_applied"] = False

    def _call(self, name: str) -> Any:
        own = [self.model.forward] if isinstance(self.model, FunctionModule) else []
        return self._namespace[name](self.model, *own)

    @cached_property
    def _namespace(self) -> dict[str, Any]:
        assert self.patch is not None
        text = self.patch.definitions + "\n"
        linecache.cache[self.file] = len(text), None, lines_of(text), self.file
        namespace = {name: __import__(name) for name in _MODULES}
        exec(compile(text, self.file, "exec", dont_inherit=True), namespace)
        return namespace

    @property
    def _parameters(self) -> str:
        return "model, function" if isinstance(self.model, FunctionModule) else "model"

    @cached_property
    def _names(self) -> dict[str, Function]:
        names: dict[str, Function] = {}
        for origin, function in self.functions.items():
            name = "fixed_" + re.sub(r"\W+", "_", origin.name).strip("_")
            while name in names:
                name += "_"
            names[name] = function
        return names

    @cached_property
    def _definitions(self) -> Mapping[str, str]:
        """The source of each top-level name, in the order of the script."""
        contexts = [(c.summary, code) for c in self.candidates for code in c.contexts]
        registrations = [
            (c.summary, c.registration) for c in self.candidates if c.registration
        ]
        helpers = [h for _, code in (*contexts, *registrations) for h in code.helpers]
        helpers += [rewritten] * bool(self.functions)
        for function in self.functions.values():
            needs = function.needs.values()
            helpers += [each for each in needs if not isinstance(each, ModuleType)]
        found = {each.__name__: helper_source(each) for each in helpers}
        found |= {name: each.definition(name) for name, each in self._names.items()}
        steps = [self._rewriting(name, each) for name, each in self._names.items()]
        steps += [_entering([summary], [code.text]) for summary, code in contexts]
        if registrations:
            body = "\n\n".join(
                f"{comment(s + '.')}\n{c.text}" for s, c in registrations
            )
            found["register"] = f"def register({self._parameters}):\n{indented(body)}"
        if steps:
            body = indented("\n".join([*steps, "yield"]))
            body = indented(f"with contextlib.ExitStack() as stack:\n{body}")
            header = f"@contextlib.contextmanager\ndef fixes({self._parameters}):"
            found["fixes"] = f"{header}\n{body}"
        return found

    def _rewriting(self, name: str, function: Function) -> str:
        summaries = [
            each.summary
            for each in self.candidates
            if each.function and each.function.origin == function.origin
        ]
        names = [f"{each}={each}" for each in function.needs]
        calls = [
            bracketed_compactly("rewritten(", [route, name, *names], ")")
            for route in function.origin.copies
        ]
        return _entering(summaries, calls)


def _entering(summaries: Sequence[str], contexts: Sequence[str]) -> str:
    lines = [comment(f"{each}.") for each in summaries]
    lines += [f"stack.enter_context({each})" for each in contexts]
    return "\n".join(lines)
