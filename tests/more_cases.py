"""Each kind of fault in other forms and other surroundings than in ``export_cases``.

As there, each culprit's line has a trailing fault marker.
"""

import itertools
import math
import random
from collections.abc import Callable
from dataclasses import dataclass, field
from types import SimpleNamespace

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

from tests.export_cases import (
    WIDTH,
    Classifier,
    FadeIn,
    GroupMean,
    LongInputDamper,
    MedianCentre,
    Mlp,
    Net,
    PeakLimiter,
    PreciseSmoother,
    RunningPeak,
    ShiftRight,
    seeded,
)


@dataclass(frozen=True)
class Case:
    name: str
    build: Callable
    outcome: str
    culprits: dict[str, str] = field(default_factory=dict)  # Path to kind.
    options: dict = field(default_factory=dict)


def normalised(x):
    if x.abs().max() > 1:  # <- fault
        return x / x.abs().max()
    return x


class UsesHelper(nn.Module):
    def forward(self, x):
        return normalised(x)


class Converges(nn.Module):
    def forward(self, x):
        while x.norm() > 1:  # <- fault
            x = x / 2
        return x


class Ternary(nn.Module):
    def forward(self, x):
        return x if torch.equal(x, x.relu()) else -x  # <- fault


class Codebook(nn.Module):
    def __init__(self):
        super().__init__()
        self.proj = nn.Linear(WIDTH, WIDTH)

    def forward(self, x):
        return self.proj(x)

    def snap(self, x):
        if (x > 100).any():  # <- fault
            return x.clamp(max=100)
        return x


class UsesMethod(nn.Module):
    def __init__(self):
        super().__init__()
        self.codebook = Codebook()

    def forward(self, x):
        return self.codebook.snap(self.codebook(x))


def checking_hook(module, args, output):
    assert not output.isnan().any()  # <- fault


def hooked():
    net = Net(None, None)
    net.blocks[1].mlp.register_forward_hook(checking_hook)
    return net


class Guarded(nn.Module):
    """At fault itself, and so is its child, which it calls afterwards."""

    def __init__(self):
        super().__init__()
        self.inner = MedianCentre()

    def forward(self, x):
        if x.mean() < 100:  # <- fault
            x = self.inner(x)
        return x


class Optional(nn.Module):
    def __init__(self, checks):
        super().__init__()
        self.checks = checks

    def forward(self, x):
        if self.checks and x.min() < -100:  # <- fault
            raise ValueError
        return x.sin()


class RootBranch(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = Net(None)

    def forward(self, x):
        y = self.body(x)
        return y if y.sum() > 0 else -y  # <- fault


class PerRow(nn.Module):
    def forward(self, x):
        return torch.stack([row.cumsum(0) for row in x])  # <- fault


class PerStep(nn.Module):
    def forward(self, x):
        steps = []
        for t in range(x.shape[1]):  # <- fault
            steps.append(x[:, t] * t)
        return torch.stack(steps, 1)


class ParityPad(nn.Module):
    def forward(self, x):
        if x.shape[0] % 2:  # <- fault
            return x + 1
        return x


class ToList(nn.Module):
    def forward(self, x):
        order = sorted(x.mean((0, 1)).tolist())  # <- fault
        return x + order[0]


class AsArray(nn.Module):
    def forward(self, x):
        return torch.as_tensor(np.tanh(np.asarray(x.detach())))  # <- fault


class Logarithm(nn.Module):
    def forward(self, x):
        return x * math.log(x.abs().sum().item())  # <- fault


class Jitter(nn.Module):
    def forward(self, x):
        shift = random.random()  # <- fault
        return x + shift


class OwnGenerator(nn.Module):
    def __init__(self):
        super().__init__()
        self.rng = np.random.default_rng(0)

    def forward(self, x):
        shift = float(self.rng.normal())  # <- fault
        return x + shift


class History(nn.Module):
    def __init__(self):
        super().__init__()
        self.seen = []

    def forward(self, x):
        x = x.tanh()
        self.seen.append(1)  # <- fault
        return x * len(self.seen)


TICKS = itertools.count(1)


class GlobalClock(nn.Module):
    def forward(self, x):
        tick = next(TICKS)  # <- fault
        return x * (1 + tick % 7)


class Scale(nn.Module):
    def forward(self, x, factor):
        return x * factor


class Scheduler(nn.Module):
    def __init__(self):
        super().__init__()
        self.step = 0
        self.scale = Scale()

    def forward(self, x):
        self.step += 1  # <- fault
        return self.scale(x, self.step)


class RunningSum(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.zeros(WIDTH))

    def forward(self, x):
        self.total += x.detach().mean((0, 1))  # <- fault
        return x + self.total


class Shortcut(nn.Module):
    def forward(self, x):
        if torch.compiler.is_exporting():  # <- fault
            return x
        return x.tanh()


class Box:
    def __init__(self, value):
        self.value = value


class Boxes(nn.Module):
    def forward(self, x):
        return {"boxed": [Box(x + 1)]}  # <- fault


class Namespaced(nn.Module):
    def forward(self, x):
        return SimpleNamespace(x=x + 1)  # <- fault


class TakesBox(nn.Module):
    def __init__(self, body):
        super().__init__()
        self.body = body

    def forward(self, box):  # <- fault
        return self.body(box.value)


def boxed(batch, length):
    return (Box(torch.randn(batch, length, WIDTH)),), {}


class Unpacks(nn.Module):
    def __init__(self):
        super().__init__()
        self.classifier = Classifier()

    def forward(self, x):
        return x * self.classifier(x).confidence[..., None]


class Remembers(nn.Module):
    def forward(self, x, memory):
        memory["last"] = x * 2  # <- fault
        return x + 1


def with_memory(batch, length):
    return (torch.randn(batch, length, WIDTH), {"last": torch.zeros(1)}), {}


class Packs(nn.Module):
    def __init__(self):
        super().__init__()
        self.rnn = nn.GRU(WIDTH, WIDTH, batch_first=True)

    def forward(self, x):
        return self.rnn(x)[0]  # <- fault


class Pools(nn.Module):
    def __init__(self):
        super().__init__()
        self.pool = nn.AvgPool2d(3, 1, 1, divisor_override=1)

    def forward(self, x):
        return self.pool(x.unsqueeze(1)).squeeze(1)  # <- fault


class WritesData(nn.Module):
    def forward(self, x):
        y = x.clone()
        y.data.mul_(3)  # <- fault
        return y


class WritesView(nn.Module):
    def forward(self, x):
        y = x.clone()
        y.narrow(2, 0, 2).mul_(3)  # <- fault
        return y


class SignFlip(nn.Module):
    def forward(self, x):
        if x.numel() > 0 and x.abs().sum() > 100:  # <- fault
            return -x
        return x


class Prints(nn.Module):
    def forward(self, x):
        torch._dynamo.graph_break()  # <- fault
        return x + 1


class Broadcasts(nn.Module):
    """Eager broadcasts the one peak. The export asserts that both sizes are equal."""

    def forward(self, x):
        positive, peak = x[x > 0], x[x == x.max()]
        return x + (positive / peak).mean()  # <- fault


class IsLoud(nn.Module):
    def forward(self, x):
        return bool(x.abs().sum() > 100)  # <- fault


class Steered(nn.Module):
    """Only the second input set is loud, and so reaches ``loud``."""

    def __init__(self, loud=nn.Tanh):
        super().__init__()
        self.test, self.loud, self.quiet = IsLoud(), loud(), nn.ReLU()

    def forward(self, x):
        return self.loud(x) if self.test(x) else self.quiet(x)


class Decays(nn.Module):
    def forward(self, x, rounds):
        for _ in range(rounds):
            x = x * 0.9
        return x


class PicksRounds(nn.Module):
    """The rounds that it picks equal the batch size, by chance."""

    def __init__(self):
        super().__init__()
        self.decay = Decays()

    def forward(self, x):
        return self.decay(x, 3 if x.abs().sum() > 100 else 2)  # <- fault


class PassesLength(nn.Module):
    def __init__(self):
        super().__init__()
        self.scale = Scale()

    def forward(self, x):
        return self.scale(x, len(x))  # <- fault


class Balanced(PeakLimiter):
    def forward(self, x):
        self.balance = x.mean(-1, keepdim=True)
        return super().forward(x)


class ReadsBalance(nn.Module):
    def __init__(self):
        super().__init__()
        self.inner = Balanced()

    def forward(self, x):
        y = self.inner(x) + self.inner.balance
        return y * float(y.detach().numpy().max())  # <- fault


class Rewraps(nn.Module):
    def __init__(self):
        super().__init__()
        self.inner = PeakLimiter()

    def forward(self, x):
        try:
            return self.inner(x)
        except RuntimeError as error:
            raise ValueError("the limiter failed") from error


class BadBranch(nn.Module):
    def __init__(self):
        super().__init__()
        self.left, self.right = Mlp(), PeakLimiter()

    def forward(self, x):
        return torch.cond(x.sum() > 0, self.left, self.right, (x,))


# Healthy


class TimeMajor(nn.Module):
    def forward(self, x):
        return x.transpose(0, 1).reshape(-1, WIDTH)


class Conditional(nn.Module):
    def __init__(self):
        super().__init__()
        self.left, self.right = Mlp(), Mlp()

    def forward(self, x):
        return torch.cond(x.sum() > 0, self.left, self.right, (x,))


class Variadic(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = Net(None)

    def forward(self, *tensors, **named):
        return self.body(sum(tensors) * named["gain"]) + named.get("shift", 0)


def variadic(batch, length):
    x = torch.randn(batch, length, WIDTH)
    return (x, x), {"gain": torch.rand(batch, 1, 1), "shift": 2}


class Selects(nn.Module):
    def forward(self, x):
        return x[x > 0].sum() + x * x.max().item()


class Renormed(nn.Module):
    def __init__(self):
        super().__init__()
        self.table = nn.Embedding(5, WIDTH, max_norm=0.5)
        self.proj = nn.utils.parametrizations.spectral_norm(nn.Linear(WIDTH, WIDTH))

    def forward(self, x):
        return self.proj.forward(x) + self.table(x.argmax(-1) % 5)


class Notes(nn.Module):
    def forward(self, x):
        self.last_rank = x.dim()
        with torch.no_grad(), torch.autocast("cpu", torch.bfloat16):
            gram = x @ x.mT
        return x + gram.float().mean(-1, keepdim=True)


class Differentiates(nn.Module):
    def forward(self, x):
        return x + torch.vmap(lambda row: F.softmax(row, -1))(x)


def net(*mixers, **options):
    head = options.pop("head", None)
    return seeded(
        lambda: Net(*(m and m() for m in mixers), head=head and head()), **options
    )


ONNX = {"exporter": "onnx_dynamo"}
SCRIPT = {"exporter": "torch_script"}
STRICT = {"exporter_kwargs": {"strict": True}}
FIRST, SECOND, THIRD = (f"blocks.{i}.mixer" for i in range(3))
FAILED, REFUSED, WRONG = "export_failed", "run_failed", "mismatch"
BRANCH, FIXED, SIZE = "value-branch", "specialised", "size-branch"
STATE, CONSTANT, LOST = "python-state", "traced-constant", "lost-write"

CASES = [
    Case("helper_function", net(None, UsesHelper), FAILED, {SECOND: BRANCH}),
    Case("while_loop", net(Converges), FAILED, {FIRST: BRANCH}),
    Case("torch_equal", net(Ternary), FAILED, {FIRST: BRANCH}),
    Case("child_method", net(UsesMethod), FAILED, {f"{FIRST}.codebook": BRANCH}),
    Case("hook", seeded(hooked), FAILED, {"blocks.1.mlp": BRANCH}),
    Case(
        "parent_hides_child",
        net(Guarded),
        FAILED,
        {FIRST: BRANCH, f"{FIRST}.inner": "escape"},
    ),
    Case(
        "one_instance_of_three",
        seeded(lambda: Net(Optional(False), Optional(True), Optional(False))),
        FAILED,
        {SECOND: BRANCH},
    ),
    Case(
        "every_instance",
        net(PeakLimiter, PeakLimiter, PeakLimiter),
        FAILED,
        dict.fromkeys((FIRST, SECOND, THIRD), BRANCH),
    ),
    Case("root", seeded(RootBranch), FAILED, {"": BRANCH}),
    Case(
        "three_stages",
        net(FadeIn, LongInputDamper, PeakLimiter),
        FAILED,
        {FIRST: STATE, SECOND: SIZE, THIRD: BRANCH},
    ),
    Case("iterates_batch", net(PerRow), FAILED, {FIRST: FIXED}),
    Case("range_of_size", net(None, PerStep), FAILED, {SECOND: FIXED}),
    Case("stock_module", net(Packs), FAILED, {f"{FIRST}.rnn": FIXED}),
    Case("runtime_assertion", net(Broadcasts), REFUSED, {FIRST: "value-as-size"}),
    Case("parity", net(ParityPad, None), REFUSED, {FIRST: SIZE}),
    Case(
        "two_size_branches",
        net(LongInputDamper, LongInputDamper),
        REFUSED,
        {FIRST: SIZE, SECOND: SIZE},
    ),
    Case("sorted_list", net(ToList), FAILED, {FIRST: "escape"}),
    Case("asarray", net(AsArray), FAILED, {FIRST: "escape"}),
    Case("math_of_item", net(Logarithm), FAILED, {FIRST: "escape"}),
    Case("python_random", net(Jitter), WRONG, {FIRST: STATE}),
    Case("numpy_generator", net(OwnGenerator), WRONG, {FIRST: STATE}),
    Case("growing_list", net(None, History), WRONG, {SECOND: STATE}),
    Case("global_counter", net(GlobalClock), WRONG, {FIRST: STATE}),
    Case("state_read_by_child", net(Scheduler), WRONG, {FIRST: STATE}),
    Case("state_on_one_input_set", net(FadeIn, sizes=((2, 4),)), WRONG, {FIRST: STATE}),
    Case("asks_if_exporting", net(Shortcut), WRONG, {FIRST: "export-branch"}),
    Case("nested_object", net(None, head=Boxes), FAILED, {"head": "output-class"}),
    Case("namespace", net(None, head=Namespaced), FAILED, {"head": "output-class"}),
    Case(
        "input_class_hides_branch",
        seeded(lambda: TakesBox(Net(PeakLimiter())), boxed),
        FAILED,
        {"": "input-class", f"body.{FIRST}": BRANCH},
    ),
    Case("harmless_dataclass", net(Unpacks, PeakLimiter), FAILED, {SECOND: BRANCH}),
    Case("dropped_update", seeded(Remembers, with_memory), WRONG, {"": LOST}),
    Case("strict_branch", net(None, PeakLimiter), FAILED, {SECOND: BRANCH}, STRICT),
    Case(
        "strict_one_instance",
        seeded(lambda: Net(Optional(False), Optional(True), Optional(False))),
        FAILED,
        {SECOND: BRANCH},
        STRICT,
    ),
    Case("strict_size", net(LongInputDamper), REFUSED, {FIRST: SIZE}, STRICT),
    Case("strict_range", net(None, PerStep), FAILED, {SECOND: FIXED}, STRICT),
    Case("strict_state", net(None, FadeIn), WRONG, {SECOND: STATE}, STRICT),
    Case("strict_break", net(Prints), FAILED, {FIRST: "untraceable"}, STRICT),
    Case("onnx_branch", net(None, PeakLimiter), FAILED, {SECOND: BRANCH}, ONNX),
    Case("onnx_size", net(None, LongInputDamper), WRONG, {SECOND: SIZE}, ONNX),
    Case("onnx_state", net(FadeIn), WRONG, {FIRST: STATE}, ONNX),
    Case("onnx_buffer", net(RunningSum), WRONG, {FIRST: LOST}, ONNX),
    Case("onnx_range", net(PerStep), FAILED, {FIRST: FIXED}, ONNX),
    Case("onnx_stock", net(Pools), WRONG, {f"{FIRST}.pool": "wrong-operator"}, ONNX),
    Case(
        "onnx_three_stages",
        net(GroupMean, RunningPeak, PeakLimiter),
        FAILED,
        {FIRST: "wrong-operator", SECOND: "no-translation", THIRD: BRANCH},
        ONNX,
    ),
    Case("script_branch", net(SignFlip), WRONG, {FIRST: BRANCH}, SCRIPT),
    Case("script_size", net(None, LongInputDamper), WRONG, {SECOND: SIZE}, SCRIPT),
    Case("script_len", net(None, ShiftRight), REFUSED, {SECOND: FIXED}, SCRIPT),
    Case("script_numpy", net(MedianCentre), REFUSED, {FIRST: CONSTANT}, SCRIPT),
    Case("script_data", net(WritesData), WRONG, {FIRST: LOST}, SCRIPT),
    Case("script_view", net(WritesView), WRONG, {FIRST: LOST}, SCRIPT),
    Case(
        "script_kernel",
        net(PreciseSmoother),
        REFUSED,
        {FIRST: "no-runtime-kernel"},
        SCRIPT,
    ),
    Case("script_op", net(RunningPeak), FAILED, {FIRST: "no-translation"}, SCRIPT),
    Case(
        "script_stock", net(Pools), WRONG, {f"{FIRST}.pool": "wrong-operator"}, SCRIPT
    ),
    Case(
        "script_class", net(head=Classifier), FAILED, {"head": "output-class"}, SCRIPT
    ),
    Case(
        "answer_steers_to_a_fault",
        net(lambda: Steered(MedianCentre)),
        FAILED,
        {f"{FIRST}.test": BRANCH, f"{FIRST}.loud": "escape"},
    ),
    Case("int_equals_a_size", net(PicksRounds), FAILED, {FIRST: BRANCH}),
    Case(
        "culprit_sets_attribute",
        net(ReadsBalance),
        FAILED,
        {f"{FIRST}.inner": BRANCH, FIRST: "escape"},
    ),
    Case(
        "branch_hides_output_class",
        net(PeakLimiter, head=Classifier),
        FAILED,
        {FIRST: BRANCH, "head": "output-class"},
    ),
    Case("rewrapped_error", net(Rewraps), FAILED, {f"{FIRST}.inner": BRANCH}),
    Case(
        "beside_cond",
        net(Conditional, PeakLimiter, PerRow),
        FAILED,
        {SECOND: BRANCH, THIRD: FIXED},
    ),
    Case("inside_cond", net(BadBranch), FAILED, {f"{FIRST}.right": BRANCH}),
    Case(
        "script_returns_bool", net(Steered), WRONG, {f"{FIRST}.test": CONSTANT}, SCRIPT
    ),
    Case("script_passes_len", net(PassesLength), WRONG, {FIRST: FIXED}, SCRIPT),
    Case(
        "healthy_script_attention",
        net(
            lambda: nn.TransformerEncoderLayer(WIDTH, 2, 16, batch_first=True),
            sizes=((2, 4),),
        ),
        "ok",
        {},
        SCRIPT,
    ),
    Case("healthy_cond", net(Conditional), "ok"),
    Case("healthy_variadic", seeded(Variadic, variadic), "ok"),
    Case("healthy_variadic_strict", seeded(Variadic, variadic), "ok", {}, STRICT),
    Case("healthy_variadic_onnx", seeded(Variadic, variadic), "ok", {}, ONNX),
    Case("healthy_variadic_script", seeded(Variadic, variadic), "ok", {}, SCRIPT),
    Case("healthy_data_dependent_shape", net(Selects), "ok"),
    Case("healthy_writes_to_weights", net(Renormed, training=True), "ok"),
    Case("healthy_buffer", net(RunningSum), "ok"),
    Case("healthy_autocast", net(Notes), "ok"),
    Case("healthy_vmap", net(Differentiates), "ok"),
    Case("healthy_inner_dataclass", net(Unpacks), "ok"),
    Case("healthy_size_one", net(None, sizes=((1, 1), (3, 5), (1, 7))), "ok"),
    Case(
        "healthy_no_set_above_one",
        net(None, head=TimeMajor, sizes=((1, 4), (3, 1))),
        "ok",
    ),
    Case("healthy_dropout_onnx", net(nn.Dropout, training=True), "ok", {}, ONNX),
    Case("healthy_graph_break", net(PeakLimiter), "ok", {}, {"exporter": "inductor"}),
]
