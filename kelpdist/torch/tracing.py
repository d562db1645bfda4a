"""Records what a Python function does to PyTorch tensors, as a functional graph of ATen ops.

The function runs once on fake tensors, under ``make_fx`` and before PyTorch's dispatcher, so a
convolution, an attention or a loss stays one op. Any real tensor that it touches, such as a
parameter, a buffer or a global, is *captured*: it becomes an input, and is left unchanged.
"""

import contextlib
import itertools
import operator
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import fx
from torch._dynamo.source import ConstantSource
from torch._subclasses import fake_tensor
from torch.fx.experimental import proxy_tensor, symbolic_shapes
from torch.overrides import TorchFunctionMode
from torch.utils import _pytree as pytree

from kelpdist.torch import backward, custom_functions, patches, selections, whole_ops
from kelpdist.torch.code import calling_line, is_within_dispatch, raising_line
from kelpdist.torch.functionalization import functionalize
from kelpdist.torch.observing import Observer
from kelpdist.torch.problems import Problem

aten = torch.ops.aten

_ON_DATA = (
    fake_tensor.DataDependentOutputException,
    symbolic_shapes.GuardOnDataDependentSymNode,
)
_BRANCH = "control flow that depends on a tensor's value. Use torch.where"
_READ = "reading a tensor's value into Python. Return the tensor, and read it after the step"
_UNSEEN = (
    "a stored tensor in code that cannot be traced, such as TorchScript or autograd.Variable. "
    "Use plain PyTorch"
)
# What each way of reading a tensor returns in its place, so that tracing can find further problems.
_STAND_INS: dict[str, Callable[[Any], Any]] = {
    "__bool__": lambda x: False,
    "is_nonzero": lambda x: False,
    "equal": lambda x: False,
    "allclose": lambda x: False,
    "__contains__": lambda x: False,
    "__float__": lambda x: 1.0,
    "__int__": lambda x: 1,
    "__index__": lambda x: 1,
    "item": lambda x: 1.0 if x.is_floating_point() else 1,
}


@dataclass(frozen=True)
class Input:
    """A tensor that the function takes. The graph serves any size from 2 up on its open axes."""

    shape: tuple[int, ...]
    dtype: torch.dtype
    open_axes: tuple[int, ...] = ()
    requires_grad: bool = False


@dataclass
class Trace:
    """The graph takes the inputs and then the captured tensors. It returns the function's results,
    and then a new value for each tensor that was changed in place.
    """

    problems: list[Problem]
    sizes: list[Any]  # All sizes of all inputs, as symbols or integers.
    shape_env: symbolic_shapes.ShapeEnv
    module: fx.GraphModule | None = None  # None if a problem ended the function.
    captured: list[torch.Tensor] = field(default_factory=list)
    # For each of those, whether the first result has a gradient for it.
    reached: list[bool] = field(default_factory=list)
    # By their positions, those that the function leaves with another `requires_grad`.
    requires_grad: dict[int, bool] = field(default_factory=dict)
    changed: list[int] = field(default_factory=list)  # Positions among the graph's inputs.
    names: set[str] = field(default_factory=set)  # The attributes that it may have read.

    def guard(self) -> Callable[[Sequence[int]], bool]:
        """A test of whether the graph also holds for other ``sizes``."""
        code = self.shape_env.produce_guards_expression(self.sizes, ignore_static=False)
        compiled = compile(code or "True", "<guards>", "eval")
        names = [f"t{at}" for at in range(len(self.sizes))]
        return lambda sizes: eval(
            compiled, symbolic_shapes.SYMPY_INTERP, {"L": dict(zip(names, sizes, strict=True))}
        )


def trace(
    function: Callable[..., Sequence[Any]], inputs: Sequence[Input], trains: bool = True
) -> Trace:
    """``function`` takes a tensor for each of the inputs, and returns a flat list.

    Unless it ``trains``, the graph's results must not be differentiated.
    """
    shape_env = symbolic_shapes.ShapeEnv(
        allow_scalar_outputs=False, allow_dynamic_output_shape_ops=False
    )
    fake_mode = fake_tensor.FakeTensorMode(shape_env=shape_env, allow_non_fake_inputs=True)
    recorder = _Recorder(trains)
    found = Trace(recorder.problems, [], shape_env)

    def recorded(*tensors: torch.Tensor) -> list[Any]:
        recorder.graph = proxy_tensor.get_proxy_mode().tracer.graph
        with recorder, recorder.observer.watching():
            results = [recorder.fake_of(result) for result in function(*tensors)]
        first = [x for x in results[:1] if isinstance(x, torch.Tensor) and x.requires_grad]
        fakes = [fake for _, fake in recorder.captured.values()]
        reached = zip(fakes, backward.reached(first, fakes), strict=True)
        found.reached = [is_reached and fake.requires_grad for fake, is_reached in reached]
        return results

    patched = patches.for_tracing(recorder.custom_function, recorder.checkpoint)
    with torch.compiler.set_stance("force_eager"), fake_mode, patched:
        fakes = [_fake_input(given, shape_env, at) for at, given in enumerate(inputs)]
        found.sizes = [size for fake in fakes for size in fake.shape]
        try:
            module = proxy_tensor.make_fx(
                recorded, pre_dispatch=True, _allow_fake_constant=True,
                _disable_torch_fn_metadata_mode=True,
            )(*fakes)  # fmt: skip
        except Exception as error:
            if "its data is not allocated" in str(error):
                what = "making a tensor from a list of tensors. Use torch.stack"
                found.problems.append(Problem(what, raising_line(error)))
            if not found.problems:  # After one, the function ran on made-up values.
                raise
            return found
    found.problems += _unseen_tensors(module)
    found.problems += custom_functions.problems_of(module.graph)
    for at, (real, fake) in enumerate(recorder.captured.values()):
        found.captured.append(real)
        if fake.is_leaf and fake.requires_grad != real.requires_grad:
            found.requires_grad[at] = fake.requires_grad
    whole_ops.restore_targets(module.graph)
    fakes = [fake for _, fake in recorder.captured.values()]
    found.module, found.changed, problems = functionalize(module, fakes)
    found.problems += problems
    found.names = recorder.observer.names()
    return found


def _unseen_tensors(module: fx.GraphModule) -> Iterator[Problem]:
    """A real tensor that reaches an op without being captured would stay as it is now."""
    for node in module.graph.find_nodes(op="get_attr"):
        value = operator.attrgetter(node.target)(module)
        if isinstance(value, torch.Tensor) and not isinstance(value, fake_tensor.FakeTensor):
            uses = [x for x in node.users if "lift_fresh" not in str(x.target)]
            yield from (Problem(_UNSEEN, use.meta.get("site", "")) for use in uses)


def _fake_input(given: Input, shape_env: symbolic_shapes.ShapeEnv, position: int) -> torch.Tensor:
    sizes: list[Any] = list(given.shape)
    for axis in given.open_axes:
        source = ConstantSource(f"input{position}_size{axis}")
        symbol = shape_env.create_symbol(sizes[axis], source, symbolic_shapes.DimDynamic.DYNAMIC)
        sizes[axis] = shape_env.create_symintnode(symbol, hint=sizes[axis], source=source)
    return torch.empty(sizes, dtype=given.dtype, requires_grad=given.requires_grad)


class _Recorder(TorchFunctionMode):
    """Sees each call of PyTorch before ``make_fx`` does, and notes what its graph leaves out."""

    graph: fx.Graph

    def __init__(self, trains: bool) -> None:
        super().__init__()
        self._trains = trains
        self.captured: dict[int, tuple[torch.Tensor, torch.Tensor]] = {}
        self._real_of: dict[int, torch.Tensor] = {}
        self.problems: list[Problem] = []
        self.observer = Observer(self.problems, _site)

    @contextlib.contextmanager
    def checkpoint(self) -> Iterator[None]:
        """Marks the new nodes as recomputed together. Of nested calls, the outermost counts."""
        known = len(self.graph.nodes)
        yield
        for node in itertools.islice(reversed(self.graph.nodes), len(self.graph.nodes) - known):
            node.meta["checkpoint"] = known

    def custom_function(self, kind: Any, args: Sequence[Any]) -> Any:
        try:
            return custom_functions.apply(kind, [*map(self.fake_of, args)], self._trains)
        except selections.UnknownSize as error:
            self.problems.append(Problem(str(error), _site()))
            raise

    def fake_of(self, value: Any) -> Any:
        if isinstance(value, slice):
            return slice(*map(self.fake_of, (value.start, value.stop, value.step)))
        if not isinstance(value, torch.Tensor) or isinstance(value, fake_tensor.FakeTensor):
            return value
        if id(value) not in self.captured:
            with proxy_tensor.disable_proxy_modes_tracing(), torch._C.DisableTorchFunction():
                if value.device.type != "cpu" or value.layout != torch.strided:
                    what = f"a {value.layout} tensor on {value.device}. Use dense ones on the CPU"
                    self.problems.append(Problem(what, _site()))
                fake = torch.empty(value.shape, dtype=value.dtype)
                self.captured[id(value)] = value, fake.requires_grad_(value.requires_grad)
                self._real_of[id(fake)] = value
        return self.captured[id(value)][1]

    def __torch_function__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        # `torch.from_numpy` passes this mode by, so it sees how the fake constant is made.
        if func is aten.lift_fresh.default or is_within_dispatch(sys._getframe(1)):
            return func(*args, **(kwargs or {}))
        if torch._C._are_functorch_transforms_active():
            what = "a transform of torch.func. Use torch.autograd.grad on the batch"
            self.problems.append(Problem(what, _site()))
            raise NotImplementedError(what)
        with self.observer.paused():
            result = self._record(func, *pytree.tree_map(self.fake_of, (args, kwargs or {})))
        return self._real_of.get(id(result), result)  # As from `p.add_(1)` or `p.float()`.

    def _record(self, func: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        name = getattr(func, "__name__", "")
        try:
            return self._call(func, name, args, kwargs)
        except fake_tensor.DynamicOutputShapeException as error:
            what = f"{error.func}, whose result's shape depends on the data. Use torch.where"
            self.problems.append(Problem(what, _site()))
            raise
        except selections.UnknownSize as error:
            self.problems.append(Problem(str(error), _site()))
            raise
        except _ON_DATA:
            if name == "__bool__" and _never_drawn(args[0]):
                return False
            stand_in = _STAND_INS.get(name)
            is_branch = stand_in is not None and stand_in(args[0]) is False
            self.problems.append(Problem(_BRANCH if is_branch else _READ, _site()))
            if stand_in is None:
                raise
            return stand_in(args[0])
        finally:
            self._label_new_nodes()

    def _call(self, func: Any, name: str, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        if selections.are_involved(func, args, kwargs):
            return selections.apply(func, args, kwargs)
        if func in whole_ops.REPLACEMENTS:
            return whole_ops.REPLACEMENTS[func](*args, **kwargs)
        if getattr(func, "__self__", None) is torch.Tensor.data:
            if name == "__get__":
                return args[0].detach()
            args[0].detach().copy_(args[1])
            return None
        if getattr(func, "__self__", None) is torch.Tensor.requires_grad and name == "__set__":
            func, name = torch.Tensor.requires_grad_, "requires_grad_"
        if name == "requires_grad_":
            return self._set_requires_grad(*args, **kwargs)
        if name in ("numpy", "__array__", "__dlpack__") or (
            name == "tolist" and args[0].constant is None
        ):
            raise fake_tensor.DataDependentOutputException(aten._local_scalar_dense.default)
        if name in ("register_hook", "register_post_accumulate_grad_hook"):
            self.problems.append(Problem("a hook on a tensor's gradient", _site()))
        if name == "backward":
            what = "backward() within the step. Return the loss, or use torch.autograd.grad"
            self.problems.append(Problem(what, _site()))
            return None
        return func(*args, **kwargs)

    def _set_requires_grad(self, tensor: torch.Tensor, requires_grad: bool = True) -> torch.Tensor:
        if tensor.requires_grad != requires_grad:
            # From here on it is another tensor to autograd. `make_fx` does not record that.
            tracer = proxy_tensor.get_proxy_mode().tracer
            target = aten.alias.default if requires_grad else aten.detach.default
            slot = proxy_tensor.get_proxy_slot(tensor, tracer, None)
            proxy = tracer.create_proxy(
                "call_function", target, (slot.proxy if slot else tensor,), {}
            )
            tensor.requires_grad_(requires_grad)
            proxy_tensor.track_tensor_tree(tensor, proxy, constant=None, tracer=tracer)
        return tensor

    def _label_new_nodes(self) -> None:
        site = None
        for node in reversed(self.graph.nodes):
            if "site" in node.meta:
                break
            site = site or _site()
            node.meta["site"], node.meta["grad_enabled"] = site, torch.is_grad_enabled()


def _never_drawn(condition: torch.Tensor) -> bool:
    """Whether this is ``torch.rand([]) < 0``, which is how LayerDrop looks when it is off."""
    slot = proxy_tensor.get_proxy_slot(condition, proxy_tensor.get_proxy_mode().tracer, None)
    if slot is None or slot.proxy.node.target is not aten.lt.Scalar:
        return False
    draw, limit = slot.proxy.node.args
    return draw.target is aten.rand.default and isinstance(limit, (int, float)) and limit <= 0


def _site() -> str:
    return calling_line(outermost=trace.__code__)
