"""Graph capture. The names exist, so that code can import them and annotate with them."""

from foothill._error import lacking

__all__ = [
    "ExternalEvent",
    "NPUGraph",
    "graph",
    "graph_pool_handle",
    "graph_task_group_begin",
    "graph_task_group_end",
    "graph_task_update_begin",
    "graph_task_update_end",
    "is_current_stream_capturing",
    "make_graphed_callables",
]


class _Capture:
    def __init__(self, *args: object, **kwargs: object) -> None:
        raise lacking("run in eager mode (vLLM: enforce_eager=True), as graph capture")


NPUGraph = ExternalEvent = graph = graph_pool_handle = make_graphed_callables = _Capture
graph_task_group_begin = graph_task_group_end = _Capture
graph_task_update_begin = graph_task_update_end = _Capture


def is_current_stream_capturing() -> bool:
    return False
