"""Every fault that can be reported: its kind, its reason and its advice.

A reason follows the culprit's name, as in "blocks.1 (Gate) branches on a tensor's
value". The advice here suits any target; ``Target.advice`` may replace it.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from fxwidgets.records.culprits import Kind


@dataclass(frozen=True)
class Fault:
    """One form of a kind of fault. Its texts are templates, filled from ``details``.

    Attributes:
        by_line: Advice that suits any target, for lines that match a pattern. The
            first that matches is given, with what it matched as ``{found}``.
    """

    kind: Kind
    reason: str
    advice: str
    by_line: tuple[tuple[str, str], ...] = ()
    details: Mapping[str, object] = field(default_factory=dict, compare=False)

    def format(self, **details: object) -> "Fault":
        """The same fault, with values for the fields of its templates."""
        return replace(self, details={**self.details, **details})


REPORT_IT = "`reproducer()` gives a script for a bug report."
AS_AN_OPTION = "(here, in `exporter_kwargs`)"
USE_OTHER_OPERATORS = "Compute this step with other operators."

# Python that an export cannot capture.

WITH_WHERE = "Compute both results and choose with `torch.where(condition, a, b)`."
_WITH_COND = (
    "`torch.cond(condition, f, g, (x,))`. Each side must return a new tensor, so write "
    "one that does nothing as `lambda x: x.clone()`."
)
_FIXED_ROUNDS = (
    "loop a fixed number of times and mask the extra rounds with `torch.where`"
)

VALUE_BRANCH = Fault(
    Kind.VALUE_BRANCH,
    "branches on a tensor's value",
    f"{WITH_WHERE} If a side is costly or can raise, use {_WITH_COND}",
    by_line=(
        (
            r"\b(allclose|equal)(?=\()",
            "`{found}` gives a Python bool. Make the condition a tensor, as in "
            "`torch.isclose(a, b).all()`. Then choose with `torch.where`, or assert "
            "with `torch._check(condition.item())`.",
        ),
        (
            r"^assert\b|^if .*:\s*raise",
            "Write the check as `torch._check(condition.item())`, with the condition "
            "that must hold.",
        ),
        (r"^while\b", f"An export has no values to stop by, so {_FIXED_ROUNDS}."),
    ),
)
DETECTS_CAUSAL_MASK = Fault(
    Kind.VALUE_BRANCH,
    "reads its mask's values, to see whether the mask is causal",
    "Tell it: pass `{keyword}=True` if the mask is causal, and `False` if not.",
)
VALIDATES_ARGUMENTS = Fault(
    Kind.VALUE_BRANCH,
    "uses a distribution, which branches on its arguments' values to validate them",
    "Build the distribution with `validate_args=False`.",
)
_BY_TENSOR = (
    "Keep it a tensor: select with `torch.stack(options).index_select(0, index)`, "
    f"or {_FIXED_ROUNDS}."
)
_ONE_HOT = (
    r"\bone_hot\(",
    "Pass `num_classes`, which `one_hot` otherwise reads from the values.",
)
VALUE_AS_SIZE = Fault(
    Kind.VALUE_AS_SIZE,
    "uses a tensor's value as a size, an index or a count",
    _BY_TENSOR,
    by_line=(_ONE_HOT,),
)
_KEEP_SIZES = "Keep sizes independent of values: mask with `torch.where`, not an index."

DATA_DEPENDENT_BRANCH = Fault(
    Kind.DATA_DEPENDENT_SIZE,
    "branches on a size that depends on values: `{condition}`",
    "If the branch only saves work on an empty selection, remove it: operators take "
    "empty tensors. If one side is always taken, state that before it with "
    f"`torch._check`. {_KEEP_SIZES}",
)
DATA_DEPENDENT_NUMBER = Fault(
    Kind.DATA_DEPENDENT_SIZE,
    "needs to know a size that depends on values",
    "If you know more of that size, state it before this line, as in "
    f"`torch._check(selected.shape[0] > 0)`. {_KEEP_SIZES}",
)
BROKEN_RUNTIME_ASSERTION = Fault(
    Kind.VALUE_AS_SIZE,
    "makes the export assume `{condition}` for a data-dependent size, which input "
    "set {input_set} breaks",
    _KEEP_SIZES,
)
ESCAPE = Fault(
    Kind.ESCAPE,
    "takes a tensor's values out of torch, to NumPy or Python",
    "An export sees only torch operators. Write the computation with those, or "
    "wrap it in a `torch.library.custom_op` that has a fake kernel.",
    by_line=(
        (
            r"""\bf["']|\.format\(|\bprint\(""",
            "If the value is only for a message, put this line under "
            "`if not torch.compiler.is_exporting():`.",
        ),
    ),
)
NO_FAKE_KERNEL = Fault(
    Kind.NO_FAKE_KERNEL,
    "calls {operator}, which has no fake kernel",
    "Tell torch the shape of its result with `torch.library.register_fake`, as in "
    "`@torch.library.register_fake(name)` on `lambda x: torch.empty_like(x)`.",
)
NO_FAKE_ATEN_KERNEL = Fault(
    Kind.NO_FAKE_KERNEL,
    "calls `{operator}`, for which torch has no fake kernel",
    f"{USE_OTHER_OPERATORS} Or wrap the call in a `torch.library.custom_op` that has "
    "a fake kernel.",
)
WRONG_SCHEMA = Fault(
    Kind.CUSTOM_OPERATOR,
    "calls `{operator}`, which does what its schema does not declare: {error}",
    "List each argument that it writes to in `mutates_args`, and return no argument "
    "and no view of one. `torch.library.opcheck` checks that.",
)
WRONG_FAKE_KERNEL = Fault(
    Kind.CUSTOM_OPERATOR,
    "calls `{operator}`, whose fake kernel disagrees with the real one: {error}",
    "Make both give the same shape, dtype and strides, as by `.contiguous()` in the "
    "real one. `torch.library.opcheck` checks that.",
)
UNTRACEABLE = Fault(
    Kind.UNTRACEABLE,
    "uses Python that Dynamo cannot trace: {error}",
    "Move this out of `forward`.",
)
UNTRACEABLE_IF_STRICT = replace(
    UNTRACEABLE, advice="Export with `strict=False`, or move this out of `forward`."
)
GRAPH_BREAK = replace(
    UNTRACEABLE, advice="Compile with `fullgraph=False`, or move this out of `forward`."
)
NO_GRAPH = Fault(
    Kind.UNTRACEABLE,
    "has no graph to search: `torch.export` raises `{error}`",
    "`fxwidgets.explore(model, inputs)` finds the line at fault.",
)
VIEW_LAYOUT = Fault(
    Kind.VIEW_LAYOUT,
    "takes a view that is impossible once the operators before it are decomposed",
    "Copy the tensor first, with `.clone(memory_format=torch.contiguous_format)`. "
    'For a transformers model, `attn_implementation="eager"` avoids it.',
)

# Parts of torch that an exporter does not take. `failure` says how the export fails.

MISUSED_CONTROL_FLOW = Fault(
    Kind.CONTROL_FLOW,
    "breaks a rule of `torch.{name}`: {failure}",
    "The functions must return new tensors, so write `x.clone()` for `x`. They must "
    "agree in their results' number, rank and dtype, and write to nothing outside.",
)
TRACED_CONTROL_FLOW = Fault(
    Kind.CONTROL_FLOW,
    "uses `torch.{name}`, which a tracer cannot record",
    f"{WITH_WHERE} Or export with `torch.export`, or an exporter that is built on it.",
    by_line=((r"while_loop|scan|map", f"Instead, {_FIXED_ROUNDS}."),),
)
_FAILS = "which the export does not handle: {failure}"

CHECKPOINT = Fault(
    Kind.AUTOGRAD,
    f"uses activation checkpointing, {_FAILS}",
    "It only saves memory in training. Call the function directly unless "
    "`self.training`; for a transformers model, `gradient_checkpointing_disable()`.",
)
DIFFERENTIATES = Fault(
    Kind.AUTOGRAD,
    f"computes gradients in `forward`, {_FAILS}",
    "Write the derivative with ordinary operators.",
)
ONLY_WITHOUT_GRAD = Fault(
    Kind.AUTOGRAD,
    "exports only with autograd off: {failure}",
    "Export, and explore, inside `with torch.no_grad():`.",
)
VMAP = Fault(
    Kind.AUTOGRAD,
    f"uses `torch.vmap`, {_FAILS}",
    "Write the function for a whole batch, with broadcasting.",
)
AUTOGRAD_FUNCTION = Fault(
    Kind.AUTOGRAD,
    f"applies the `autograd.Function` `{{name}}`, {_FAILS}",
    "An export needs no backward. Call the operators of its `forward` directly.",
)
WRONG_SYMBOLIC = Fault(
    Kind.AUTOGRAD,
    "applies `{name}`, whose `symbolic` does not compute what its `forward` does",
    "Correct `{name}.symbolic`, or call the operators of its `forward` directly.",
)
PACKED_SEQUENCE = Fault(
    Kind.TENSOR_TYPE,
    f"uses a packed sequence, {_FAILS}",
    "Keep the batch padded, and mask the results with "
    "`torch.arange(length) < lengths[:, None]`. A recurrent layer then gives the same "
    "outputs if it is not bidirectional; take its last state from them by `lengths`.",
)
SPARSE_TENSOR = Fault(
    Kind.TENSOR_TYPE,
    f"uses a sparse tensor, {_FAILS}",
    "Use a dense tensor: call `.to_dense()` on a weight before exporting, and "
    "multiply with `@`.",
)
NESTED_TENSOR = Fault(
    Kind.TENSOR_TYPE,
    f"uses a nested tensor, {_FAILS}",
    "Use a padded tensor, with a mask for the padding.",
)
QUANTISED_TENSOR = Fault(
    Kind.TENSOR_TYPE,
    f"is quantised in eager mode, {_FAILS}",
    "Export the float layers, and quantise the exported graph.",
)
TENSOR_SUBCLASS = Fault(
    Kind.TENSOR_TYPE,
    f"uses `{{name}}`, a tensor subclass that handles operators itself, {_FAILS}",
    "Compute on the plain tensors that it holds.",
)
COMPLEX_TENSOR = Fault(
    Kind.TENSOR_TYPE,
    f"uses a complex tensor, {_FAILS}",
    "Compute on the real and imaginary parts as two tensors.",
)
UNREGISTERED_MODULE = Fault(
    Kind.UNREGISTERED,
    f"calls a `{{name}}` that is not one of the model's submodules, {_FAILS}",
    "Make it in `__init__` and keep it as an attribute, or in an `nn.ModuleList` or "
    "`nn.ModuleDict` in place of a plain list or dict.",
)
UNREGISTERED_TENSOR = Fault(
    Kind.UNREGISTERED,
    f"uses a tensor that requires gradients and is not a parameter, {_FAILS}",
    "Make it in `__init__`, and keep it as an `nn.Parameter` attribute, in an "
    "`nn.ParameterList`, or with `register_buffer`.",
)
UNTRACKED_ALIAS = Fault(
    Kind.UNREGISTERED,
    f"makes a tensor with `{{name}}`, outside any operator, {_FAILS}",
    "Use `{instead}` in place of `{name}`.",
)

_UNSCRIPTED = "the `nn.Module` that it was scripted or traced from"

SCRIPTED_MODEL = Fault(
    Kind.UNTRACEABLE,
    "is a TorchScript module, which {exporter} does not take",
    f'Pass {_UNSCRIPTED}, or use `exporter="torch_script"`.',
)
SCRIPTED_PART = Fault(
    Kind.UNTRACEABLE,
    "is a TorchScript module, which {exporter} does not take inside a Python one",
    f"Put {_UNSCRIPTED} in its place. Or script the whole model, and use "
    '`exporter="torch_script"`.',
)
INSIDE_SCRIPT = Fault(
    Kind.OTHER,
    "fails somewhere in its TorchScript code. {failure}",
    f"To find the module and the line, explore {_UNSCRIPTED}.",
)

# The model's inputs and outputs.

_REGISTER = (
    "tensors in tuples, lists, dicts or named tuples. Or register the class as a "
    "pytree, with `torch.export.register_dataclass` if it is a dataclass."
)
_FROM_NUMPY = "Use a tensor for the array: `torch.from_numpy(array)`."
_UPGRADE = (
    "Caches need transformers 5.13 or later. Upgrade it, or pass `use_cache=False`."
)
_TAKES = "takes {value}, which the exporter cannot flatten into tensors"
_RETURNS = "returns {value}, which the exporter cannot flatten into tensors"

INPUT_CLASS = Fault(Kind.INPUT_CLASS, _TAKES, f"Pass {_REGISTER}")
INPUT_ARRAY = Fault(Kind.INPUT_CLASS, _TAKES, _FROM_NUMPY)
INPUT_CACHE = Fault(Kind.INPUT_CLASS, _TAKES, _UPGRADE)
OUTPUT_CLASS = Fault(Kind.OUTPUT_CLASS, _RETURNS, f"Return {_REGISTER}")
OUTPUT_ARRAY = Fault(Kind.OUTPUT_CLASS, _RETURNS, _FROM_NUMPY)
OUTPUT_CACHE = Fault(Kind.OUTPUT_CLASS, _RETURNS, _UPGRADE)
OUTPUT_STRING = Fault(
    Kind.OUTPUT_CLASS,
    "returns a string, which this exporter cannot make an output",
    "Leave it out, or return an index as a tensor and look the text up outside.",
)

# Dynamic sizes.

_KEEP_THE_GUARD = (
    "If that must hold, keep it true in every input set. If not, do this step in "
    "another way, or export once for each range of sizes."
)

_OR_FIXED = "If the size really is fixed, keep it the same in every input set."

_ALL_STEPS = (
    "An export unrolls a loop. Compute all its steps at once, with operators over that "
    f"axis. {_OR_FIXED}"
)
_FUNCTIONS_OF_SIZES = (
    (
        r"\b(math|np|numpy)\.log\w*",
        "A symbolic size has no `{found}`. Take it of a tensor, "
        "`torch.full((), x.shape[i]).log()`. To round a size up, use a multiple: "
        f"`(n + k - 1) // k * k`. {_OR_FIXED}",
    ),
    (
        r"\b(math|np|numpy)\.\w+",
        "Write `{found}` with plain arithmetic on the sizes, such as `a * b`, "
        f"`n ** 0.5` or `(n + k - 1) // k`. {_OR_FIXED}",
    ),
)

SPECIALISED = Fault(
    Kind.SPECIALISED,
    "specialises a dynamic dimension to the example's size",
    "This line needs the size as a Python number. Pass `x.shape[i]` only to torch's "
    f"operators and to plain arithmetic. {_OR_FIXED}",
    by_line=(
        (r"\bfor\b(?!.* in \S*\.(shape|size\(\))(?![\[\w]))", _ALL_STEPS),
        (r"\blen\(", f"Write `x.shape[0]` in place of `len(x)`. {_OR_FIXED}"),
        (
            r"\b(int|float)(?=\()",
            f"Use `x.shape[i]` as it is, with no `{{found}}()` around it. {_OR_FIXED}",
        ),
        (
            r"(?<![\w)\]])\[\w+\] ?\*",
            f"Repeat a tensor with `expand` or `repeat`, not in a list. {_OR_FIXED}",
        ),
        *_FUNCTIONS_OF_SIZES,
    ),
)
UNROLLED_LOOP = replace(SPECIALISED, advice=_ALL_STEPS, by_line=())
SIZE_AS_KEY = Fault(
    Kind.SPECIALISED,
    "uses a dynamic size as the key of a dict or a cache",
    "A symbolic size cannot be hashed. Compute the value from the size on every call, "
    "with no `lru_cache` or lookup.",
)
ONLY_STATIC = Fault(
    Kind.SPECIALISED,
    "exports only if its sizes are static: {failure}",
    "A dynamic size is not an `int` in an export. Do not test its type, and pass it "
    f"only to operators that take a symbolic size. {_OR_FIXED}",
    by_line=_FUNCTIONS_OF_SIZES,
)
SPECIALISED_BY_OPERATOR = Fault(
    Kind.SPECIALISED,
    "calls an operator that specialises a dynamic size: `{condition}`",
    _KEEP_THE_GUARD,
)
SPECIALISED_IN_LOWERING = Fault(
    Kind.SPECIALISED,
    "uses `{operator}`, whose lowering assumes `{condition}`",
    "Compute this step with other operators, or export once for each size.",
)
SPECIALISED_BY_VERIFIER = replace(
    SPECIALISED_IN_LOWERING,
    reason="uses `{operator}`, for which ExecuTorch's verifier assumes `{condition}`",
    advice="Turn the verifier off, with `compile_config=EdgeCompileConfig("
    f"_check_ir_validity=False)` {AS_AN_OPTION}.",
)
_ONE_EXPORT_EACH = "Or leave the int static, to get a program for each value."

SPECIALISED_INT = Fault(
    Kind.SPECIALISED,
    "specialises a dynamic int to the example's value",
    f"Use it with no `int()` or `range()` around it. {_ONE_EXPORT_EACH}",
)
DROPPED_INT = replace(
    SPECIALISED_INT,
    reason="has a dynamic int among its inputs, and a package takes only tensors",
    advice="Pass the int as a tensor. If it is a size, read it with `.item()`. Or keep "
    "it static, and export once for each value.",
)
INT_BRANCH = Fault(
    Kind.SIZE_BRANCH,
    "branches on a dynamic int",
    "An export keeps only the branch that its example took. Use `torch.cond`. "
    + _ONE_EXPORT_EACH,
)
OTHER_STRIDES = Fault(
    Kind.SPECIALISED,
    "reads `{name}` with the example's strides, and input set {input_set} has others",
    "Give each input the same layout at export and in every call, as `.contiguous()` "
    "does. Do that before the call: inside the model, the export leaves it out.",
)
STATIC_BY_OPTION = Fault(
    Kind.SPECIALISED,
    "was exported with axis {axis} of `{name}` fixed at {size}, as `{option}` asks",
    "Make that axis dynamic, or leave out `{option}` to have the axes inferred.",
)
SIZE_BRANCH = Fault(
    Kind.SIZE_BRANCH,
    "branches on a dynamic size",
    "An export keeps only the branch that its example took. Export once for each "
    f"range of sizes, or use {_WITH_COND}",
)
CACHED_BY_SIZE = Fault(
    Kind.SIZE_BRANCH,
    "rebuilds a cached value only when a dynamic size changes",
    "An export keeps the value that its example found. Compute it from the size on "
    "every call.",
)
DIM_CONSTRAINT = Fault(
    Kind.DIM_CONSTRAINT,
    "needs `{condition}`, which the declared `Dim`s do not guarantee",
    "Declare only what the model can take: narrow the range, give equal axes one "
    "`Dim`, or write a multiple as `2 * Dim(...)`. `Dim.DYNAMIC` leaves that to torch.",
)
DIM_CONSTRAINT_WITH_FIX = replace(
    DIM_CONSTRAINT,
    advice="Declare only what the model can take. Torch suggests: {fixes}. Or change "
    "this line so that it takes every declared size.",
)
SIZE_BRANCH_IN_OPERATOR = Fault(
    Kind.SIZE_BRANCH,
    "calls an operator that branches on a dynamic size: `{condition}`",
    _KEEP_THE_GUARD,
)

# State and writes.

PYTHON_STATE = Fault(
    Kind.PYTHON_STATE,
    "changes Python state between calls, which an export freezes",
    "Keep the state in a buffer (`register_buffer`) and update it in place, or "
    "pass it in and return it. Draw random numbers with torch.",
)
UNREPEATABLE_NUMBER = Fault(
    Kind.PYTHON_STATE,
    "uses a Python number that differs from call to call, which an export freezes",
    "Work it out before the call, and pass it in as a tensor.",
)
CONVERTS_MODULE = Fault(
    Kind.PYTHON_STATE,
    f"converts a layer in `forward`, as with `.to()`, {_FAILS}",
    "Convert it before exporting, and put this line under "
    "`if not torch.compiler.is_exporting():`.",
)
OWN_GENERATOR = Fault(
    Kind.PYTHON_STATE,
    f"draws from a `torch.Generator` of its own, {_FAILS}",
    "Draw the numbers outside the model, and pass them in or keep them in a buffer.",
)
TRACED_CONSTANT = Fault(
    Kind.TRACED_CONSTANT,
    "turns a tensor into a Python value, which the trace keeps as a constant",
    "Keep it a tensor, and compute with torch's operators.",
    by_line=(
        (
            r"\.numpy\(\)|\b(np|numpy)\.",
            "A trace sees only torch operators. Write the computation with those.",
        ),
        (r"\brange\(|[\w\])]\[(int\(|[^][]*\.item\(\)\])", _BY_TENSOR),
        (
            r"torch\.tensor\(.*\.(item|tolist)\(\)",
            "Use the tensor itself, and do not make another from its values.",
        ),
        (
            r"\.(item|tolist)\(\)|\b(float|int|bool|torch\.tensor)(?=\()",
            "Keep it a tensor: drop `{found}`, and compute with torch's operators.",
        ),
    ),
)
SIZE_AS_TENSOR = Fault(
    Kind.SIZE_AS_TENSOR,
    "needs a size to be an `int`, and the tracer makes each a tensor: {failure}",
    "Compute with a size only by `+`, `-`, `*`, `//` and torch's operators, and do not "
    "test its type. If it is the same for every input, write `int(size)`.",
)
SIZE_WRITTEN_IN_PLACE = Fault(
    Kind.SIZE_AS_TENSOR,
    "updates a size in place. The tracer makes each size a tensor, so every other name "
    "for it changes too",
    "Write `n = n + k` in place of `n += k`, and likewise for other operators.",
)
LOST_WRITE = Fault(
    Kind.LOST_WRITE,
    "makes an in-place write that the export loses",
    "Compute a new tensor and return it. Do not write through `.data` or a view, "
    "and pass state in and out instead of keeping it.",
)
LOST_TENSOR_STATE = replace(
    LOST_WRITE,
    reason="keeps state in a tensor, which the program does not carry between calls",
)
UNSAVED_BUFFER = Fault(
    Kind.LOST_WRITE,
    "keeps state in the buffer `{name}`, whose first value the program does not hold",
    "Save it, with `config=ExecutorchBackendConfig(passes=["
    f"InitializedMutableBufferPass([{{pattern!r}}])])` {AS_AN_OPTION}.",
)
LOST_ARGUMENT_UPDATE = Fault(
    Kind.LOST_WRITE,
    "updates an argument of the model, which the export does not",
    "Return the updated object as part of the model's output.",
)

# Code that only eager mode runs.

EXPORT_ONLY_BRANCH = Fault(
    Kind.EXPORT_BRANCH,
    "runs different code from here on while it is exported",
    "Make both paths compute the same thing.",
    by_line=(
        (
            r"\b(isinstance|type)\(",
            "In an export, sizes are not `int`s and tensors have other classes. Do "
            "not test their types, or make both paths compute the same thing.",
        ),
    ),
)
FAST_PATH = Fault(
    Kind.FAST_PATH,
    "takes a fast path in eager mode, whose results differ from the exported code's",
    "`has_torch_function` is true during an export. Make both paths compute the same.",
)
ATTENTION_FAST_PATH = replace(
    FAST_PATH,
    advice="Make sure that the mask leaves each query a key to attend to. Or call "
    "`torch.backends.mha.set_fastpath_enabled(False)`, so that eager mode computes "
    "what is exported.",
)
NESTED_FAST_PATH = Fault(
    Kind.FAST_PATH,
    "skips padded positions in eager mode, on a fast path that no export takes",
    "Build it with `enable_nested_tensor=False`, so that eager mode computes them too. "
    "Or zero them in its result: `out.masked_fill(padding_mask[..., None], 0)`.",
)

# Operators. `uses` names them, as in "uses `aten.sin`", and `backend` the back end.

_AVOID_OR_FIX = (
    f"Compute this step with other operators, or fix the back end. {REPORT_IT}"
)

NO_TRANSLATION = Fault(
    Kind.NO_TRANSLATION,
    "{uses}, which has no {backend} translation{inputs}",
    USE_OTHER_OPERATORS,
)
TRANSLATION_RAISES = replace(
    NO_TRANSLATION, reason="{uses}, whose {backend} translation raises `{error}`"
)
UNSUPPORTED_BY_EXPORTER = Fault(
    Kind.NO_TRANSLATION,
    "calls `{operator}`, which this exporter cannot translate to {backend}: {error}",
    'Write it with other operators. Or explore with `exporter="{alternative}"`, which '
    "has translations of its own.",
)
OPSET_TOO_OLD = Fault(
    Kind.OPSET,
    "calls `{operator}`, which needs a later opset: {error}",
    'Export with `exporter_kwargs={{"opset_version": {opset}}}` or later. If the '
    "runtime cannot take that, compute this step with other operators.",
)
NO_KERNEL = Fault(
    Kind.NO_RUNTIME_KERNEL,
    "{uses}, for which {backend} has no `{kernel}` kernel",
    USE_OTHER_OPERATORS,
)
NO_KERNEL_FOR_DTYPE = Fault(
    Kind.NO_RUNTIME_KERNEL,
    "{uses}, for which {backend} has no `{kernel}` kernel in `{lacking}`",
    "Cast its `{lacking}` inputs with `.to(torch.{working})`, and the result back: "
    "{backend} has a kernel for `{working}`.",
)
NOT_CORE = Fault(
    Kind.NO_TRANSLATION,
    "{uses}, which is not in Core ATen, the operators that {backend} takes",
    f"{USE_OTHER_OPERATORS} The exception list that the error suggests does not help, "
    "since the runtime has no kernel for it.",
)
NOT_CORE_WITH_KERNEL = replace(
    NOT_CORE,
    advice="The runtime has a kernel for it, so allow it with `compile_config="
    "EdgeCompileConfig(_core_aten_ops_exception_list=[torch.ops.{overload}])` "
    f"{AS_AN_OPTION}.",
)
NO_OUT_VARIANT = Fault(
    Kind.NO_RUNTIME_KERNEL,
    "{uses}, which has no `out` variant, and so no kernel in {backend}",
    f"{USE_OTHER_OPERATORS} An operator of your own also works with an `out` overload, "
    "and a kernel for that which is linked into the runtime.",
)
REFUSED_DTYPES = Fault(
    Kind.NO_RUNTIME_KERNEL,
    "{uses}, which {backend} does not take with {dtypes}",
    "Compute this step in `float32`, `int64` or `bool`, and keep the two parts of a "
    "complex number in real tensors.",
)
OPERATOR_CRASH = Fault(
    Kind.OPERATOR_CRASH, "{uses}, on which {backend} raises `{error}`", _AVOID_OR_FIX
)
TRANSLATION_REFUSED = Fault(
    Kind.OPERATOR_CRASH,
    "{uses}, whose translation {backend} refuses: `{error}`",
    USE_OTHER_OPERATORS,
)
WRONG_OPERATOR = Fault(
    Kind.WRONG_OPERATOR,
    "{uses}, for which {backend} gives different results from eager",
    _AVOID_OR_FIX,
)
WRONG_IN_DELEGATE = Fault(
    Kind.WRONG_OPERATOR,
    "{uses}, for which the delegate gives different results from eager",
    "Leave it to the runtime's own kernels, with `partitioner={partitioner}` "
    f"{AS_AN_OPTION}. {REPORT_IT}",
)
FAILS_IN_DELEGATE = replace(
    WRONG_IN_DELEGATE,
    kind=Kind.OPERATOR_CRASH,
    reason="{uses}, on which the delegate raises `{error}`",
)
WRONG_OUTPUT_TYPE = replace(
    WRONG_OPERATOR, reason="{uses}, which in {backend} gives {problem}"
)
AMPLIFIED_ERROR = replace(
    WRONG_OPERATOR,
    reason="{uses}, which is slightly off in {backend}, by an error that later nodes "
    "amplify",
)
INHERITED_MISMATCH = Fault(
    Kind.WRONG_OPERATOR,
    "fails under {backend} only with the error that it inherits",
    "Look at the nodes before it. `accumulate_error=False` tries each slice on its "
    "own error.",
)
INHERITED_CRASH = replace(INHERITED_MISMATCH, kind=Kind.OPERATOR_CRASH)
LOWERED_FOR_EXAMPLE = Fault(
    Kind.SPECIALISED,
    "{uses}, whose decomposition holds for the example's sizes and not for those of "
    "input set {input_set}",
    "Export once for each size, or compute this step with other operators.",
)
BROKEN_LOWERING = replace(
    LOWERED_FOR_EXAMPLE,
    reason="{uses}, whose decomposition assumes `{condition}` of its input `x`. Input "
    "set {input_set} breaks that, and the exported model does not check it",
)
FAILS_ON_OTHERS = Fault(
    Kind.SPECIALISED,
    "{uses} that runs on the example, and on which {backend} raises for input set "
    "{input_set}: `{error}`",
    "The trace has kept something of the example. Compute the sizes that this step "
    "uses from `x.shape[i]`, with no `int()` or `len()`, keep none between calls, and "
    "do not split or loop over a dynamic axis. If a layer of torch's own does that, "
    'use `exporter="onnx_dynamo"`.',
)
CHANGING_RANK = Fault(
    Kind.SIZE_BRANCH,
    "{uses}, whose result has rank {traced} on the example and rank {rank} on input "
    "set {input_set}",
    "An export fixes every tensor's rank. Squeeze only axes whose size is always 1, by "
    "naming them, as in `x.squeeze(-1)`. If there is none, remove the `squeeze`.",
)
WRONG_ONCE_OPTIMISED = Fault(
    Kind.RUNTIME_OPTIMISER,
    "{uses}, which is wrong only once {backend} has optimised the graph",
    "Turn the runtime's graph optimisation off, or compute this step with other "
    f"operators. {REPORT_IT}",
)
FAILS_ONCE_OPTIMISED = replace(
    WRONG_ONCE_OPTIMISED,
    reason="{uses}, on which {backend}'s optimiser fails: `{error}`",
)
TIE = Fault(
    Kind.TIE,
    "{uses} on equal values, among which {backend} chooses in another order than eager",
    "Both answers are right. {remedy}",
)
TIE_EVIDENCE = "Its indices select the same values as eager's."
ROUNDING = Fault(
    Kind.ROUNDING,
    "differs only by rounding, which adds up or which the model amplifies",
    "If errors of this size do no harm, raise `atol` and `rtol`. Otherwise compute "
    "in a wider dtype.",
)
SKIPPED_ROUNDING = Fault(
    Kind.ROUNDING,
    "has values that eager mode rounds to 16 bits, and Inductor keeps in float32",
    'Compile with `options={{"emulate_precision_casts": True}}` '
    f"{AS_AN_OPTION}, so that Inductor rounds as eager mode does.",
)

CHANGED_WEIGHTS = Fault(
    Kind.CHANGED_WEIGHTS,
    "has weights that the export changes, such as `{name}`",
    "If that is meant, as in quantisation, raise `atol` and `rtol` to the error that "
    "you accept. If not, stop the exporter or back end from writing to them.",
)

# A file that was exported earlier.

_EXPORT_AGAIN = (
    "If its code, settings or weights have changed since the file was made, export "
    "again. If not, explore with `exporter` in place of `artifact`, which tries the "
    "export itself."
)

OTHER_WEIGHTS_IN_FILE = Fault(
    Kind.CHANGED_WEIGHTS,
    "has weights that differ from the file's, such as `{name}`",
    "Export again from these weights, or load the checkpoint that the file was made "
    "from.",
)
DIFFERS_IN_FILE = Fault(
    Kind.WRONG_OPERATOR, "gives different results in the file", _EXPORT_AGAIN
)
MERGED_IN_FILE = Fault(
    Kind.WRONG_OPERATOR,
    "gives different results in the file, together with {others}",
    "Any of them may be at fault, since the file has no separate nodes for {absent}. "
    f"Exporters merge a batch norm with its convolution, for one. {_EXPORT_AGAIN}",
)
NOISY_IN_FILE = Fault(
    Kind.PRECISION,
    "has an SQNR of {sqnr} in the file, even on exact inputs",
    "Quantise again with this layer left in float. If that does not help, check that "
    "the file was made from these weights.",
)
MISSING_FROM_FILE = Fault(
    Kind.WRONG_OPERATOR,
    "has no nodes in the file, whose results differ from there on",
    _EXPORT_AGAIN,
)

# Passes: the exporter's, then the user's.

_WITHOUT_THE_PASS = f"Leave the pass out. {REPORT_IT}"

WRONG_EXPORTER_PASS = Fault(
    Kind.WRONG_PASS, "changes the results{where}", _WITHOUT_THE_PASS
)
BREAKING_EXPORTER_PASS = Fault(
    Kind.FAILED_PASS, "leaves a model that does not run: `{error}`", _WITHOUT_THE_PASS
)
WRONG_PASS = Fault(
    Kind.WRONG_PASS,
    "changes the results{how}: {difference}",
    "Check that its rewrite holds for these inputs. If it is meant to approximate, "
    "raise `atol` and `rtol`.",
)
PASS_RAISES = Fault(
    Kind.FAILED_PASS,
    "raises {error}",
    "Fix the pass, or leave it out of `passes`. See `culprit.exception`.",
)
INVALID_GRAPH = Fault(
    Kind.FAILED_PASS,
    "leaves an invalid graph: {error}",
    "Insert each node after the nodes that it reads, as with `graph.inserting_after`, "
    "and erase a node only once nothing reads it.",
)
UNRUNNABLE_GRAPH = Fault(
    Kind.FAILED_PASS,
    "leaves a graph that fails to run: {error}",
    "Check the arguments, shapes and dtypes of the nodes that the pass rewrote.",
)

# Quantisation, and lower precision.

_LEAVE_IN_FLOAT = (
    "Leave it in float: `repair` does, and its `export_script()` has the code."
)

OUTLIERS = Fault(
    Kind.PRECISION,
    "must stay in float: its {role} has outliers of up to {peak}{where}, which widen "
    "the step to {step}, so its other values ({bulk}) keep an SQNR of only {sqnr}",
    f"{_LEAVE_IN_FLOAT} To quantise it too, scale the outliers down in the model.",
)
CLIPPED = Fault(
    Kind.PRECISION,
    "must stay in float: its {role} reaches {peak}{where}, and is clipped to {grid}",
    f"{_LEAVE_IN_FLOAT} Or give a `quantizer` whose observer keeps the whole range, "
    "such as `MinMaxObserver`.",
)
NOISY_LAYER = Fault(
    Kind.PRECISION,
    "must stay in float: rounding its {role} leaves an SQNR of {sqnr}, and the results "
    "are sensitive to that",
    f"{_LEAVE_IN_FLOAT} If this much noise does no harm, lower `min_sqnr`.",
)
NOISIER_THAN_REFERENCE = Fault(
    Kind.PRECISION,
    "differs too much from the reference's: on the same inputs, its outputs have an "
    "SQNR of {sqnr}",
    "Compute it as the reference does: keep its wider dtype and cast its inputs and "
    "outputs, or leave it out with the `filter_fn` of `quantize_`.",
)
QUANTIZATION_RAISES = Fault(
    Kind.FAILED_PASS,
    "raises {error}",
    "The model exports in float, so the quantizer or torchao is at fault. Try another "
    f"`quantizer`. {REPORT_IT}",
)

# Failures that need no export.

EAGER_ERROR = Fault(
    Kind.EAGER_ERROR,
    "raises {error}",
    "The model fails on these inputs with no export involved. Compare the shapes "
    "that reached this module with those that it expects.",
)
LIST_AS_INPUT_SETS = replace(
    EAGER_ERROR,
    advice="A list means several input sets, so the model was given each tensor alone. "
    "It runs on the list as one argument, which is written `inputs=([a, b],)`.",
)
REFERENCE_RAISES = Fault(
    Kind.EAGER_ERROR,
    "raises `{error}` in eager mode, so there is nothing to compare with",
    "Pass inputs on which the graph runs.",
)
CRASH = Fault(
    Kind.CRASH,
    "was running when the process {cause}",
    "Run the model on these inputs in a script of its own, under "
    "`python -X faulthandler`.",
)
TIMEOUT = replace(
    CRASH,
    advice="If it is only slow, raise `timeout`. If not, look for an endless loop.",
)

# Faults of no known kind.

FAILS_ALONE = Fault(
    Kind.OTHER,
    "makes the export fail: {failure}",
    "No known kind of fault fits. Start from the reproducer, which shows it in this "
    "module alone.",
)
RAISES_IN_EXPORT = replace(FAILS_ALONE, reason="raises while it is exported: {error}")
NODE_RAISES = replace(FAILS_ALONE, reason="calls `{operator}`, which fails: {error}")
WRONG_ONCE_EXPORTED = replace(
    FAILS_ALONE, reason="differs from eager once exported. {failure}"
)
WRONG_PATCH = Fault(
    Kind.OTHER,
    "gives different results with your patches than without them",
    "Fix the patch, so that it computes what the module does.",
)
CYCLIC_MODULES = Fault(
    Kind.OTHER,
    "holds one of its ancestors as its submodule `{name}`",
    "Keep the reference where torch does not look: "
    "`object.__setattr__(self, {name!r}, module)`.",
)
FAILS_AT_BOUNDARY = Fault(
    Kind.OTHER,
    "fails at the model's inputs or outputs. {failure}",
    "Check `dynamic_shapes`, `exporter_kwargs` and `patches` against the inputs, and "
    "what the model takes and returns.",
)
BROKEN_PIPELINE = Fault(
    Kind.PIPELINE,
    "fails whatever the model: {failure}",
    "Check the exporter and its tools, `exporter_kwargs`, `patches` and `passes`.",
)
STATIC_PIPELINE = Fault(
    Kind.PIPELINE,
    "takes only the example's sizes, whatever the model: {failure}",
    "Have the exporter pass `dynamic_shapes` on. If the back end has only fixed "
    "sizes, explore input sets of one size at a time.",
)
UNEXPLAINED = Fault(
    Kind.OTHER,
    "fails for a reason that was not traced to a module. {failure}",
    "Start from the original exception, and see the diagnostics.",
)
