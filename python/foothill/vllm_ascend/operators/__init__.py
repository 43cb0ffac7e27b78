"""The plug-in's own operators, in terms of ours. Importing this registers them."""

from foothill.vllm_ascend.operators import attention as attention
from foothill.vllm_ascend.operators import dense as dense
from foothill.vllm_ascend.operators import experts as experts
from foothill.vllm_ascend.operators import linear_attention as linear_attention
