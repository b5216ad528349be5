"""Interrupting runs at random moments, for the test and for its long form."""

import builtins
import logging
import math
import random
import signal
import sys
import time
import warnings
from contextlib import contextmanager
from functools import partial
from itertools import product

import numpy as np
import torch

import fxwidgets
from tests import export_cases as cases
from tests.exploring import fingerprint

aten = torch.ops.aten
_DECOMPOSED = aten.linear.default, aten.layer_norm.default, aten.dropout.default


def global_state():
    """What torch and fxwidgets change while they work, read without their help."""
    owners = (builtins, math, torch, torch.export, torch.Tensor, torch.nn.Module)
    owners += (torch.fx.Graph, torch.fx.proxy.TracerBase, logging.Logger)
    owners += (torch.export._trace, torch.export.exported_program)
    owners += (torch.fx.graph_module, torch.fx.experimental.symbolic_shapes.ShapeEnv)
    return {
        **{
            f"{owner.__name__}.{name}": value
            for owner in owners
            for name, value in vars(owner).items()
            if callable(value)
        },
        "exporting": (torch.compiler.is_exporting(), torch.compiler.is_compiling()),
        "fx tracing": torch.fx._symbolic_trace.is_fx_symbolic_tracing(),
        "node meta": torch.fx.traceback.has_preserved_node_meta(),
        "grad": torch.is_grad_enabled(),
        "modes": (
            torch._C._len_torch_function_stack(),
            torch._C._len_torch_dispatch_stack(),
            torch._ops._len_torch_dispatch_stack_pre_dispatch(),
            torch._C._is_torch_function_enabled(),
        ),
        "keys": (
            str(torch._C._dispatch_tls_local_include_set()),
            str(torch._C._dispatch_tls_local_exclude_set()),
        ),
        "context": torch._guards.TracingContext.try_get(),
        "backends": (torch.backends.mkldnn.enabled, torch.backends.cudnn.enabled),
        "dynamo": torch._dynamo.config.get_config_copy(),
        "kernels": [dict(operator.py_kernels) for operator in _DECOMPOSED],
        "warnings": (warnings.filters[:], warnings.showwarning),
        "process": (sys.stdout, sys.stderr, sys.gettrace(), sys.getprofile()),
        "handler": signal.getsignal(signal.SIGINT),
        "random": (random.getstate(), np.random.get_state()[1].tolist()),
    }


def by_sigint(_, frame):
    """``os.kill`` would have the handler see this frame, not the interrupted one."""
    signal.getsignal(signal.SIGINT)(signal.SIGINT, frame)


def by_two_sigints(_, frame):
    """The second stops torch almost anywhere, even halfway through its patching."""
    handler = signal.getsignal(signal.SIGINT)
    handler(signal.SIGINT, frame)
    handler(signal.SIGINT, frame)


def interrupted_runs(count, seed=0, exporter="fx"):
    """Interrupt ``count`` runs in each way.

    Yields the way, whether the interrupt landed, and the names of what the run changed.
    """
    explore = partial(fxwidgets.explore, exporter=exporter, progress=False)
    mixers = cases.NoisyNorm, cases.FadeIn, cases.PeakLimiter
    builds = [
        cases.seeded(lambda: cases.Net(*(m() for m in mixers)), training=True),
        cases.seeded(lambda: cases.Net(cases.NoisyNorm()), training=True),
    ]
    explore(*builds[-1]())  # The first run imports much of torch.
    runs = []
    for build in builds:
        model, inputs = build()
        start = time.process_time()
        outcome = explore(model, inputs).outcome
        runs.append((model, inputs, time.process_time() - start, outcome))
    moments = random.Random(seed)
    for way, number in product((by_sigint, by_two_sigints), range(count)):
        model, inputs, seconds, _ = runs[number % len(runs)]
        with receiving_sigint(), _handled(signal.SIGPROF, way):
            before = global_state() | {"model": fingerprint(model)}
            landed = _stopped_after(
                moments.uniform(0.001, 0.8 * seconds), partial(explore, model, inputs)
            )
            after = global_state() | {"model": fingerprint(model)}
        yield way, landed, [k for k in before if after.get(k) != before[k]]
    for model, inputs, _, outcome in runs:
        assert explore(model, inputs).outcome == outcome


def receiving_sigint():
    """A shell starts a background job with SIGINT ignored."""
    return _handled(signal.SIGINT, signal.default_int_handler)


@contextmanager
def _handled(number, handler):
    before = signal.signal(number, handler)
    try:
        yield
    finally:
        signal.signal(number, before)


def _stopped_after(seconds, work):
    try:
        try:
            signal.setitimer(signal.ITIMER_PROF, seconds)
            work()
        finally:
            signal.setitimer(signal.ITIMER_PROF, 0)
    except KeyboardInterrupt:
        return True
    return False
