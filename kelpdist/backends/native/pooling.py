"""Launches the kernel for pooling and its gradients."""

from kelpdist.backends.codegen import c_type
from kelpdist.backends.native.launch import Launch, template
from kelpdist.compiler.plan import Call


def launch(step: Call, addresses: list[int]) -> Launch:
    name, attrs = step.node.primitive.name, step.node.attrs
    back, maxima = name in ("max_unpool", "spread"), name in ("max_pool", "max_unpool")
    views, pooled = [*step.inputs, *step.outputs], -2 if back else -1
    arguments = [addresses[0], addresses[-1], addresses[pooled]]
    arguments += [*views[-1 if back else 0].shape, *views[pooled].shape[1:3], *attrs["window"]]
    arguments += [*attrs["strides"], *(before for before, _ in attrs["padding"])]
    macros = {"T": c_type(step.node.dtype), "MAXIMA": f"{maxima:d}", "BACK": f"{back:d}"}
    return Launch(template("pooling", **macros), arguments)
