from fxwidgets import explore
from tests.claims.checking import blamed, claim, colour


@claim("a toy speech model with four blocks", below=True)
def four_blocks_run(nb):
    assert [type(b.mixer) for b in nb.model.blocks].count(nb.PeakLimiter) == 1
    assert (len(nb.model.blocks), nb.printed) == (4, "torch.Size([2, 12, 5])")


@claim("The card names the module and the line")
def the_limiter_is_blamed(nb):
    assert blamed(nb.shown) == [("blocks.1.mixer", "if peak > 1.0:")]


@claim("its second step exported the model with the limiter replaced")
def the_rest_was_tested(nb):
    assert "The rest of the model exports" in nb.printed
    second = nb.shown.bisections[-1].steps[1]
    assert (second.result, "without blocks.1.mixer" in second.summary) == ("pass", True)


@claim("advice is to compute both results")
def the_card_advises_where(nb):
    assert "Compute both results and choose with `torch.where" in nb.printed


@claim("on inputs that take both sides of the `if`")
def the_repair_is_green_and_covers_the_branch(nb):
    (fix,) = nb.shown.fixes
    assert (colour(nb.shown), "both sides of `peak > 1.0`" in fix.checked) == (
        "green",
        True,
    )
    assert "+        x = torch.where(peak > 1.0, x / peak, x)" in fix.diff


@claim("Your class is unchanged")
def the_model_still_fails(nb):
    assert explore(nb.model, nb.inputs, progress=False).outcome == "export_failed"


@claim("on both input sets, and on other sizes")
def the_fix_is_green_and_probed(nb):
    (group,) = nb.shown.groups
    assert (colour(nb.shown), group.input_sets) == ("green", [0, 1])
    sizes = {axis.name: set(axis.sizes) for axis in group.checked}
    assert sizes["batch"] > {2, 3}
    assert sizes["seq"] > {12, 40}


@claim("`batch` and `seq` are the sizes that differ")
def the_dimensions_are_named(nb):
    calls = nb.shown.modules["blocks.0"].calls
    assert [call.inputs[0].shape for call in calls] == [(2, 12, 16), (3, 40, 16)]
    assert calls[0].inputs[0].dims == ("batch", "seq", "16")


@claim("click **Decompose operators** to see each `linear` become simpler operators")
def decomposition_removes_every_linear(nb):
    log = nb.shown.passes
    steps = (log[index] for index in log.leaves())
    (record,) = (r for r in steps if r.plain_title == "Decompose operators")
    before = [node.target for node in record.before.nodes]
    after = [node.target for node in record.after.nodes]
    assert after.count("aten.addmm.default") == before.count("aten.linear.default") > 0
    assert "aten.linear.default" not in after


@claim("This noise gate has a fault of the same kind", below=True)
def the_gate_branches_on_a_value(nb):
    report = explore(nb.demos.speech_net(nb.NoiseGate()), nb.inputs, progress=False)
    assert blamed(report) == [("blocks.0.mixer", "if x.std() < 0.1:")]
    assert report.culprits[0].kind == "value-branch"
