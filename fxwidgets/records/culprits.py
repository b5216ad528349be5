"""Culprits: what is at fault, why, and what to change."""

import os
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

from fxwidgets.records.atomic import write_atomically
from fxwidgets.records.differences import Difference
from fxwidgets.records.display import Displayable
from fxwidgets.records.live import live
from fxwidgets.records.noise import QuantizedTensor
from fxwidgets.records.source import Excerpt, Location, excerpt_text, label, located


class Kind(StrEnum):
    """The kinds of fault. Each has a section of the same name in ``docs/faults.md``."""

    VALUE_BRANCH = "value-branch"
    VALUE_AS_SIZE = "value-as-size"
    DATA_DEPENDENT_SIZE = "data-dependent-size"
    ESCAPE = "escape"
    INPUT_CLASS = "input-class"
    OUTPUT_CLASS = "output-class"
    SPECIALISED = "specialised"
    SIZE_BRANCH = "size-branch"
    DIM_CONSTRAINT = "dim-constraint"
    CONTROL_FLOW = "control-flow"
    AUTOGRAD = "autograd"
    TENSOR_TYPE = "tensor-type"
    UNREGISTERED = "unregistered"
    PYTHON_STATE = "python-state"
    TRACED_CONSTANT = "traced-constant"
    SIZE_AS_TENSOR = "size-as-tensor"
    LOST_WRITE = "lost-write"
    FAST_PATH = "fast-path"
    EXPORT_BRANCH = "export-branch"
    NO_FAKE_KERNEL = "no-fake-kernel"
    CUSTOM_OPERATOR = "custom-operator"
    UNTRACEABLE = "untraceable"
    VIEW_LAYOUT = "view-layout"
    NO_TRANSLATION = "no-translation"
    OPSET = "opset"
    NO_RUNTIME_KERNEL = "no-runtime-kernel"
    OPERATOR_CRASH = "operator-crash"
    WRONG_OPERATOR = "wrong-operator"
    TIE = "tie"
    CHANGED_WEIGHTS = "changed-weights"
    WRONG_PASS = "wrong-pass"
    FAILED_PASS = "failed-pass"
    RUNTIME_OPTIMISER = "runtime-optimiser"
    ROUNDING = "rounding"
    PRECISION = "precision"
    PIPELINE = "pipeline"
    EAGER_ERROR = "eager-error"
    CRASH = "crash"
    OTHER = "other"


@dataclass(frozen=True, slots=True)
class Reproducer:
    """A script that shows a fault, and the values too large to write into it.

    Attributes:
        values: The content of the file that the script looks for beside itself.
        values_name: That file's name.
    """

    script: str
    values: bytes | None = live(picklable=True)
    values_name: str | None = None


@dataclass(frozen=True, repr=False, kw_only=True)
class Culprit(Displayable):
    """One cause of a failure. A field is ``None`` where it does not apply.

    Attributes:
        reason: What it does, worded to follow its name: "branches on a tensor's value".
        module: A ``named_modules()`` path; the root is ``""``.
        line: In ``file``, the model's code. ``None`` if none could be established.
        caller: The innermost line of the user's own code, if ``file`` is in a library.
        op: The operator, without its overload, such as ``aten.cummax``.
        node: The FX node; the last of ``nodes`` if it takes several together.
        pass_index: The index of ``pass_name`` in the report's passes.
        layer: For ``precision``, the name by which it can be left in float.
        quantized: For ``precision``, the tensor whose range explains it.
        evidence: How it was found and confirmed, in a sentence.
        traceback: The original exception as text.
        exception: The original exception. It is not saved.
    """

    kind: Kind
    reason: str
    advice: str | None = None
    module: str | None = None
    module_type: str | None = None
    file: str | None = None
    line: int | None = None
    excerpt: Excerpt | None = None
    caller: Location | None = None
    op: str | None = None
    node: str | None = None
    nodes: tuple[str, ...] = ()
    onnx_nodes: tuple[str, ...] = ()
    pass_name: str | None = None
    pass_index: int | None = None
    difference: Difference | None = None
    layer: str | None = None
    quantized: QuantizedTensor | None = None
    evidence: str | None = None
    traceback: str | None = None
    script: Reproducer | None = None
    exception: BaseException | None = live()

    @property
    def title(self) -> str:
        """What is at fault, worded to come before ``reason``."""
        if self.pass_name is not None:
            return f"The pass {self.pass_name}"
        if self.module is None:
            return f"Node {self.node}" if self.node else "The export"
        if not self.module:
            return f"{self.module_type or 'The model'} itself"
        return self.module + (f" ({self.module_type})" if self.module_type else "")

    @property
    def where(self) -> str | None:
        """The short form of ``file`` and ``line``."""
        at = located(self.file, self.line, self.excerpt)
        return label(at) if at else None

    def reproducer(self) -> str:
        """The text of a script that shows this fault."""
        return self.script.script if self.script else ""

    def save_reproducer(self, path: str | os.PathLike[str]) -> list[Path]:
        """Write the script to ``path`` and any large values beside it.

        Returns:
            The files that were written, the script first.
        """
        if self.script is None:
            raise ValueError(f"There is no reproducer to save for: {self.title}.")
        written = [Path(path).expanduser()]
        write_atomically(written[0], self.script.script)
        if self.script.values and self.script.values_name:
            written.append(written[0].with_name(self.script.values_name))
            write_atomically(written[1], self.script.values)
        return written

    def __str__(self) -> str:
        at = located(self.file, self.line, self.excerpt)
        details = [label(at, full=True) if at else "No line was established."]
        details += excerpt_text(self.excerpt, self.line)
        if caller := self.caller:
            text = caller.text and f": {caller.text}"
            details.append(f"Called from {label(caller, full=True)}{text}")
        details += (self.advice or "").splitlines()
        return "\n  ".join([f"{self.title} {self.reason}", *details])
