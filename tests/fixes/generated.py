"""Seeded random functions with branches and loops on values."""

import random

VARIABLES = ("x", "y", "z")
HEADER = """\
import torch


class Generated(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(4, 4)
        self.on, self.off, self.calls = True, False, []

    def forward(self, x):
        y, z = x.cos(), x * 0.5
"""


class Generator:
    """Every result stays within a few units, so that one tolerance fits all."""

    def __init__(self, seed):
        self.random = random.Random(seed)

    def source(self):
        body = [*self.block(0, in_loop=False), *self.compound(0, in_loop=False)]
        lines = [*body, *self.block(2, in_loop=False), "return x + y - z"]
        return HEADER + "".join(f"        {line}\n" for line in lines)

    def pick(self, *options):
        return self.random.choice(options)

    def variable(self):
        return self.pick(*VARIABLES)

    def value(self):
        a, b = self.variable(), self.variable()
        return self.pick(
            *(f"{a}.sin()", f"({a} + {b}) / 2", f"-{a}", f"{a}.tanh() * {b}.cos()", a),
            *(f"self.layer({a}).tanh()", f"{a} if {self.comparison()} else {b}.sin()"),
        )

    def comparison(self):
        reduced = self.pick("mean()", "max()", "min()", "flatten()[0]", "mean().item()")
        bound = round(self.random.uniform(-0.6, 0.6), 3)
        return f"{self.variable()}.{reduced} {self.pick('<', '>')} {bound}"

    def condition(self):
        a, b = self.comparison(), self.comparison()
        static = self.pick("self.on", "self.off")
        return self.pick(
            *(a, a, a, f"not {a}", f"{a} and {b}", f"{a} or not {b}"),
            *(f"{static} and {a}", f"{a} or {static}", "x.shape[0] > 3"),
        )

    def simple(self):
        a, b = self.random.sample(VARIABLES, 2)
        if self.random.random() < 0.02:
            return "self.calls.append(1)"
        return self.pick(
            *[f"{a} = {self.value()}"] * 4,
            f"{a}, {b} = {b}, {a}.sin()",
            f"{a} = {b} * 0.9",
        )

    def block(self, depth, *, in_loop):
        lines = []
        for _ in range(self.random.randint(1, 2)):
            nests = 0 < depth < 2 and self.random.random() < 0.4
            lines += self.compound(depth, in_loop=in_loop) if nests else [self.simple()]
        return lines

    def side(self, depth, *, in_loop):
        lines = self.block(depth + 1, in_loop=in_loop)
        if self.random.random() < 0.35:
            jump = (
                self.pick("break", "continue") if in_loop else f"return {self.value()}"
            )
            lines.append(jump)
        return [f"    {line}" for line in lines]

    def compound(self, depth, *, in_loop):
        if not in_loop and self.random.random() < 0.3:
            return self.loop(depth)
        lines = [f"if {self.condition()}:", *self.side(depth, in_loop=in_loop)]
        if self.random.random() < 0.3:
            lines += [f"elif {self.condition()}:", *self.side(depth, in_loop=in_loop)]
        if self.random.random() < 0.5:
            lines += ["else:", *self.side(depth, in_loop=in_loop)]
        return lines

    def loop(self, depth):
        body = [*self.block(depth + 1, in_loop=True)]
        body += self.compound(depth + 1, in_loop=True) if self.pick(True, False) else []
        header = self.pick(
            ["for _ in range(3):"],
            [f"for _ in range(int(({self.variable()} > 0).sum()) % 4):"],
            ["n = 0", f"while n < 4 and {self.comparison()}:", "    n += 1"],
        )
        return [*header, *(f"    {line}" for line in body)]
