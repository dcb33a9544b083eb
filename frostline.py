"""Makes the repository root importable as the package ``frostline``, with no install."""

import os

__path__ = [os.path.dirname(os.path.abspath(__file__))]
