"""``trace_modules`` against ``torchinfo.summary``."""

import torchinfo

from benchmarks.measuring import seconds, show
from fxwidgets import trace_modules
from tests import tiny_models


def main() -> None:
    model, inputs = tiny_models.llama(12), tiny_models.token_sets()[0]
    ours, theirs, eager = seconds(
        lambda: trace_modules(model, inputs),
        lambda: torchinfo.summary(model, input_data=inputs, verbose=0),
        lambda: model(**inputs),
        repeats=30,
    )
    show("trace_modules / torchinfo.summary, 12-layer Llama", ours, theirs, at_most=1)
    show("trace_modules / an eager call", ours, eager)


if __name__ == "__main__":
    main()
