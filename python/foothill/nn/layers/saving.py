"""Stops a library's own `save_pretrained`, which would write codes and nothing to describe them.

transformers and diffusers would load that as a float model, with at most a warning.
"""

import traceback


def refuse_within_save_pretrained() -> None:
    """For a model that was given quantized layers by hand. By now its config is written."""
    for frame, _ in traceback.walk_stack(None):
        library = frame.f_globals.get("__name__", "").partition(".")[0]
        if frame.f_code.co_name == "save_pretrained" and library in ("transformers", "diffusers"):
            raise NotImplementedError(
                "this save_pretrained does not know of Foothill's quantized layers, "
                "and its folder would load with wrong weights; call foothill.nn.save(model, folder)"
            )
