"""Quantise pretrained models to int8, and confirm each figure with plain torchao.

It prints the table of ``docs/quantization.md``. Name models to run only those.
"""

import sys
import time
import warnings

import torch
import transformers
from sklearn.datasets import load_sample_images
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e
from torchao.quantization.pt2e.quantizer import x86_inductor_quantizer as x86
from torchao.quantization.utils import compute_error

import fxwidgets

SENTENCES = [
    "The train to Lyon leaves from the second platform at noon.",
    "She planted tomatoes along the south wall of the garden.",
    "Interest rates rose for the third time this year.",
    "The committee will publish its findings in March.",
    "He tuned the old piano before the guests arrived.",
    "Heavy rain closed the mountain road overnight.",
    "Our team lost the final by a single point.",
    "The recipe calls for two eggs and a cup of flour.",
]


def resnet():
    """On eight crops of the two photographs that scikit-learn ships."""
    model = transformers.AutoModelForImageClassification.from_pretrained(
        "microsoft/resnet-50"
    )
    photos = [
        torch.tensor(p).permute(2, 0, 1) / 255 for p in load_sample_images().images
    ]
    corners = [(0, 0), (100, 200), (200, 100), (200, 400)]
    crops = [p[:, y : y + 224, x : x + 224] for p in photos for y, x in corners]
    mean, deviation = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])
    pixels = (torch.stack(crops) - mean[:, None, None]) / deviation[:, None, None]
    return model.eval(), {"pixel_values": pixels}


def bert():
    name = "google-bert/bert-base-uncased"
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    inputs = tokenizer(SENTENCES, padding=True, return_tensors="pt")
    return transformers.AutoModel.from_pretrained(name).eval(), dict(inputs)


# Each with the values of ``min_sqnr`` to try.
MODELS = {"ResNet-50": (resnet, [20, 35]), "BERT base": (bert, [20])}


@torch.no_grad()
def with_torchao(model, inputs, in_float):
    """The least SQNR of the outputs, with no code of fxwidgets'."""
    quantizer = x86.X86InductorQuantizer()
    quantizer.set_global(x86.get_default_x86_inductor_quantization_config())
    for path in in_float:
        quantizer.set_module_name_qconfig(path, None)
    graph = prepare_pt2e(torch.export.export(model, (), inputs).module(), quantizer)
    graph(**inputs)
    pairs = zip(
        model(**inputs).values(), convert_pt2e(graph)(**inputs).values(), strict=True
    )
    return min(float(compute_error(*pair)) for pair in pairs)


def least(differences):
    return min(each.sqnr for each in differences)


def row(name, model, inputs, min_sqnr):
    options = {"quantizer": "int8", "min_sqnr": min_sqnr, "progress": False}
    start = time.perf_counter()
    report = fxwidgets.explore(model, inputs, **options)
    seconds, named = time.perf_counter() - start, [c.module for c in report.culprits]
    print(report, file=sys.stderr)
    before = least(report.groups[0].differences), with_torchao(model, inputs, [])
    cells = [name, f"{min_sqnr} dB", "{:.1f} dB ({:.1f})".format(*before), "none", ""]
    if named:
        search = report.bisections[0]
        after = least(search.steps[-1].differences), with_torchao(model, inputs, named)
        listed = ", ".join(f"`{path}`" for path in named)
        cells[3] = f"{len(named)} of {len(search.items)}: {listed}"
        cells[4] = "{:.1f} dB ({:.1f})".format(*after)
    return f"| {' | '.join(cells)} | {seconds:.0f} s |"


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity_error()
    for name in sys.argv[1:] or MODELS:
        build, thresholds = MODELS[name]
        for threshold in thresholds:
            print(row(name, *build(), threshold), flush=True)
