"""Interrupting runs at random moments, for the test and for its long form."""

import builtins
import logging
import math
import os
import random
import signal
import sys
import time
import warnings

import numpy as np
import torch

import fxwidgets
from tests import export_cases as cases
from tests.exploring import fingerprint


def global_state():
    """What torch and fxwidgets change while they work, read without their help."""
    owners = (builtins, math, torch, torch.export, torch.Tensor, torch.nn.Module)
    owners += (torch.fx.Graph, torch.fx.proxy.TracerBase, logging.Logger)
    owners += (torch.export._trace, torch.export.exported_program)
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
        "kernels": dict(torch.ops.aten.linear.default.py_kernels),
        "warnings": (warnings.filters[:], warnings.showwarning),
        "process": (sys.stdout, sys.stderr, sys.gettrace(), sys.getprofile()),
        "handler": signal.getsignal(signal.SIGINT),
        "random": (random.getstate(), np.random.get_state()[1].tolist()),
    }


def by_sigint(*_):
    os.kill(os.getpid(), signal.SIGINT)


def by_raising(*_):
    """At the very statement that is running, as a second Ctrl-C does."""
    raise KeyboardInterrupt


def interrupted_runs(count, interrupt, seed=0):
    """For each run: whether it was interrupted, and the names of what it changed."""
    mixers = cases.NoisyNorm, cases.FadeIn, cases.PeakLimiter
    builds = [
        cases.seeded(lambda: cases.Net(*(m() for m in mixers)), training=True),
        cases.seeded(lambda: cases.Net(cases.NoisyNorm()), training=True),
    ]
    runs = []
    for build in builds:
        model, inputs = build()
        for _ in range(2):  # The first run imports much of torch.
            start = time.process_time()
            outcome = fxwidgets.explore(model, inputs, progress=False).outcome
        runs.append((model, inputs, time.process_time() - start, outcome))
    moments = random.Random(seed)
    handler = signal.signal(signal.SIGPROF, interrupt)
    # A shell starts a background job with SIGINT ignored.
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        for number in range(count):
            model, inputs, seconds, _ = runs[number % len(runs)]
            before = global_state() | {"model": fingerprint(model)}
            try:
                signal.setitimer(
                    signal.ITIMER_PROF, moments.uniform(0.001, 0.8 * seconds)
                )
                fxwidgets.explore(model, inputs, progress=False)
                signal.setitimer(signal.ITIMER_PROF, 0)
                was_interrupted = False
            except KeyboardInterrupt:
                was_interrupted = True
            after = global_state() | {"model": fingerprint(model)}
            yield was_interrupted, [k for k in before if after.get(k) != before[k]]
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.signal(signal.SIGPROF, handler)
        signal.signal(signal.SIGINT, inherited)
    for model, inputs, _, outcome in runs:
        assert fxwidgets.explore(model, inputs, progress=False).outcome == outcome
