"""Importing this sends code that was written for CUDA to "npu"."""

from foothill.torch_npu._device.cuda import send_cuda_to_npu

send_cuda_to_npu()
