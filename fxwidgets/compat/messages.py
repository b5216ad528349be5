"""The part of an error's message that explains it, without torch's boilerplate."""

import re

_COLOUR = re.compile(r"\x1b\[[\d;]*m")
# From any of these on, a message only quotes stacks, graphs or values.
_APPENDIX = re.compile(
    r"^\s*(Developer debug context|from user code|User code traceback|While executing"
    r"|Original traceback|Usage of this operation|Exception raised from|Tensor:$"
    r"|Traceback \(most|C\+\+ CapturedTraceback|Set TORCHDYNAMO_VERBOSE|args\[0\]:)"
    r"|\[Caused by the value",
    re.MULTILINE,
)
_STACK = re.compile(
    r"^ *(The following call raised this error:|Caused by: .*|File \".*(\n {4}.*)*)$",
    re.MULTILINE,
)
_CPP_PLACE = re.compile(
    r"\[ONNXRuntimeError\] : \d+ : \w+ : |Status Message: "
    r"|/\S+\.(h|cc|cpp):\d+ .*?\)( const)?( \[with .*?\])? (.* was false\. )?"
)
_ASIDES = re.compile(
    r"\(unhinted: .*?\)\.(?=\s|$)|\(Size-like symbols: .*?\)"
    r"|Found in <bound method .*>>|Higher Order Operator: .*|Explanation: "
    r"|This higher order operator doesn't work unless .*"
    r"|RuntimeError when making fake tensor call"
)
# Dynamo quotes the ``repr`` of an operator's error.
_WRAPPED = re.compile(
    r"Dynamo failed to run FX node with fake tensors: .*?\): got \w+\((['\"])(.*)\1\)"
)
# Inductor quotes the compiler's command, and then all of its output.
_COMPILER_OUTPUT = re.compile(
    r"(C\+\+ compile error)\s.*? error(: [^\n]*).*", re.DOTALL
)
_SENTENCE_END = re.compile(r"(?<=[.!?])\s+(?=[A-Z(])|\s*\n\s*")
_BOILERPLATE = re.compile(
    r"TORCH_LOGS|TORCHDYNAMO_|https?://|draft_export|error above occurred"
    r"|[Pp]lease (file|open|report|feel free|double check)|data-dependent friendly"
    r"|debug context|removing the `torch.compile` call|may result in an error when"
    r"|Dynamo (bug|developers)|report an issue|graph break is fundamental"
    r"|possible to write Dynamo tracing rules|This is likely to be a Dynamo|Caffe2"
)
_SUGGESTIONS = re.compile(r"^Suggested fixes:\n((?: +\S.*\n?)+)", re.MULTILINE)


def without_appendix(error: BaseException) -> str:
    """The message, up to where it only quotes stacks, graphs or values."""
    text = _APPENDIX.split(_COLOUR.sub("", str(error)).strip(), maxsplit=1)[0]
    return _COMPILER_OUTPUT.sub(r"\1\2", text)


def explanation(error: BaseException) -> str:
    """The sentences of the message that say what is wrong, on one line.

    >>> explanation(ValueError("Too long! For more, run with TORCH_LOGS=1.\\n  max=16"))
    'Too long! max=16'
    """
    text = _WRAPPED.sub(r"\2", without_appendix(error))
    text = _ASIDES.sub("", _CPP_PLACE.sub("", _STACK.sub("", text)))
    text = "Hint: ".join(text.split("Hint: ")[:2])  # The later ones are general.
    sentences = [" ".join(each.split()) for each in _SENTENCE_END.split(text.strip())]
    kept = sentences[:1] + [
        s for s in sentences[1:] if s and not _BOILERPLATE.search(s)
    ]
    return " ".join([*(s + "." * s[-1].isalnum() for s in kept[:-1]), kept[-1]])


def suggested_dims(error: BaseException | None) -> list[str]:
    """The statements that torch suggests when it refuses the declared ``Dim``s."""
    found = _SUGGESTIONS.search(_COLOUR.sub("", str(error)))
    return [line.strip() for line in found[1].splitlines()] if found else []
