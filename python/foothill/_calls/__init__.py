"""Operators' result shapes and C arguments, shared by NumPy, torch and the schemes.

Nothing is validated here: a malformed input gets some result shape, and the library refuses it.
"""

from foothill._calls.fused import *
from foothill._calls.layout import *
from foothill._calls.matmul import *
from foothill._calls.quantize import *
