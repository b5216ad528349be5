import pytest
import torch

from fxwidgets.limits import search


@pytest.fixture(autouse=True)
def unhurried(monkeypatch):
    """What these tests find must not depend on how busy the machine is."""
    monkeypatch.setattr(search, "MIN_SECONDS", 600.0)
    monkeypatch.setattr(search, "MIN_WIDENING_SECONDS", 600.0)
    torch.manual_seed(0)
