"""Small models for the notebooks.

>>> from fxwidgets import demos
>>> demos.speech_net(None, None)(demos.clips()[0]).shape
torch.Size([2, 12, 5])
"""

from fxwidgets.demos.speech import WIDTH, clips, speech_net

__all__ = ["WIDTH", "clips", "speech_net"]
