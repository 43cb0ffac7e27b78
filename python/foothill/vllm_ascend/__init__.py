"""What the real vLLM and vllm-ascend need to run on Foothill: see docs/vllm.md.

`foothill setup` installs them (installing.py). The other modules stand in for what a chip's toolkit
would add, and load with the device wherever vllm-ascend is installed.
"""
