"""Finding the passes whose time grows faster than the graph."""

import gc
import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from statistics import linear_regression
from typing import Any

from torch import nn

from fxwidgets.records.passes import PassLog
from fxwidgets.records.scaling import PassScaling, ScalingProfile
