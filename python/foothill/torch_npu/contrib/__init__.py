"""Aids to porting: `from torch_npu.contrib import transfer_to_npu`."""
