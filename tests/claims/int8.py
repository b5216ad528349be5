from tests.claims.checking import claim, colour

CULPRIT = "blocks.1.mixer.mix"


def linear_layers(report):
    layers = (m for m in report.modules.records if m.type == "Linear")
    return sorted(layers, key=lambda module: module.calls[0].order)


@claim("It keeps more than 30 dB")
def the_healthy_model_is_quiet(nb):
    assert nb.printed.startswith("✓")
    assert float(nb.printed.partition("an SQNR of ")[2].split()[0]) > 30


@claim("the other channels share fewer than five")
def the_outlier_widens_the_step(nb):
    (found,) = nb.shown.culprits
    low, high = found.quantized.bulk
    assert (found.module, "at index 3 of axis 2" in found.reason) == (CULPRIT, True)
    assert (high - low) / found.quantized.step < 4


@claim("It falls below 20 dB at `mix`, and never recovers")
def later_layers_inherit_the_noise(nb):
    layers = linear_layers(nb.shown)
    noisy = [each for each in layers if each.noise.inherited < 20]
    assert (noisy[0].path, noisy) == (CULPRIT, layers[-len(noisy) :])


@claim("Only one dot is below 20 dB")
def one_layer_has_its_own_noise(nb):
    assert [m.path for m in linear_layers(nb.shown) if m.noise.own < 20] == [CULPRIT]


@claim("Only the last quantises the model again")
def one_step_quantises(nb):
    *bypassed, last = [step.summary for step in nb.shown.bisections[0].steps]
    assert {each.split()[0] for each in bypassed} == {"Leaving"}
    assert last == f"Quantising again with {CULPRIT} in float"


@claim("It passes now, and the other ten layers are still int8")
def the_repair_leaves_one_layer(nb):
    assert colour(nb.repaired) == "green"
    assert "Quantised with int8: 10 layers." in nb.repaired.notes
    assert CULPRIT in nb.repaired.export_script()
