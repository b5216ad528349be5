"""Large models, deep models and many runs. Name some of the parts to run only those."""

import cProfile
import multiprocessing
import resource
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import Any

import psutil
import torch
import transformers
from jupyter_client.manager import start_new_kernel

import fxwidgets
from benchmarks.blame import bare, explored
from benchmarks.measuring import seconds, show
from tests import tiny_models
from tests.interrupting import interrupted_runs

MEGABYTE = 1 << 20


def llama_7b() -> tuple[torch.nn.Module, list[Any]]:
    with torch.device("meta"):
        model = transformers.LlamaForCausalLM(transformers.LlamaConfig()).eval()
    sets = tiny_models.token_sets()
    return model, [{"input_ids": each["input_ids"].to("meta")} for each in sets]


def gpt2() -> tuple[torch.nn.Module, list[Any]]:
    model = transformers.AutoModelForCausalLM.from_pretrained("openai-community/gpt2")
    return model, tiny_models.token_sets(((2, 32), (3, 64)))


def generated(model: Any, _: object) -> None:
    prompt, steps = torch.ones(1, 8, dtype=torch.long), 300
    model.generate(prompt, min_new_tokens=steps, max_new_tokens=steps, pad_token_id=0)


def recorded(model: Any, inputs: object) -> None:
    with fxwidgets.record_calls(model):
        generated(model, inputs)


def peak_after(work: Callable[..., None], build: Callable[[], Any]) -> float:
    transformers.logging.disable_progress_bar()
    work(*build())
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def peak(work: Callable[..., None], build: Callable[[], Any]) -> float:
    """The peak memory in MB of a fresh process that does ``work``."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(peak_after, work, build).result()


def own_seconds(layers: int) -> float:
    """The time that a run spends in fxwidgets' own functions, by cProfile."""
    model, inputs = tiny_models.llama(layers), tiny_models.token_sets()
    with cProfile.Profile(time.process_time, builtins=False) as profile:
        explored(model, inputs)
    package = str(Path(fxwidgets.__file__).parent)
    return sum(
        entry.inlinetime
        for entry in profile.getstats()
        if getattr(entry.code, "co_filename", "").startswith(package)
    )


def kernel_memory(runs: int) -> list[float]:
    """A kernel's memory in MB after each time that one cell shows an explorer."""
    manager, client = start_new_kernel(cwd=Path(__file__).parents[1])
    process = psutil.Process(manager.provisioner.pid)

    def run_cell(code: str) -> float:
        request = client.session.msg("execute_request", {"code": code, "silent": False})
        request["metadata"] = {"cellId": "the-cell"}
        client.shell_channel.send(request)
        reply = client.get_shell_msg(timeout=600)["content"]
        assert reply["status"] == "ok", reply
        return process.memory_info().rss / MEGABYTE

    try:
        run_cell(
            "import gc, fxwidgets\nfrom tests.tiny_models import llama, token_sets"
        )
        cell = "display(fxwidgets.ExportExplorer(llama(1), token_sets())); gc.collect()"
        return [run_cell(cell) for _ in range(runs)]
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)


def meta() -> None:
    built = llama_7b()
    times = seconds(lambda: explored(*built), lambda: bare(*built), repeats=3)
    show("explore / bare export, 6.7B Llama on meta", *times, at_most=1.5)


def memory() -> None:
    used = peak(explored, llama_7b)
    show("peak memory, 6.7B Llama on meta / 1 GB", used, 1024, unit="MB", at_most=1)
    peaks = peak(explored, gpt2), peak(bare, gpt2)
    show("peak memory, pretrained GPT-2", *peaks, unit="MB", at_most=1.3)


def recording() -> None:
    peaks = peak(recorded, gpt2), peak(generated, gpt2)
    what = "peak memory, record_calls / bare, GPT-2 generating 300 tokens"
    show(what, *peaks, unit="MB", at_most=1.3)


def depth() -> None:
    _, few, many = map(own_seconds, (1, 12, 120))
    show("own time, 120 layers / 12 layers", many, few, at_most=15)


def kernel() -> None:
    used = kernel_memory(55)
    show("a kernel's memory after 55 runs / after 5", used[-1], used[4], unit="MB")


def interrupts() -> None:
    for way, group in groupby(interrupted_runs(240), key=itemgetter(0)):
        _, landed, changes = zip(*group, strict=True)
        traces = [changed for changed in changes if changed]
        print(f"{way.__name__}: {sum(landed)} landed; traces: {traces}", flush=True)


if __name__ == "__main__":
    every = meta, memory, recording, depth, kernel, interrupts
    parts = {part.__name__: part for part in every}
    for name in sys.argv[1:] or parts:
        parts[name]()
