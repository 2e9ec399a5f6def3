"""A device that computes on the CPU, but is as strict as a GPU about which tensors may meet.

torch lets a process have one such device, from before its first backward pass until its end.
"""

import torch
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

aten = torch.ops.aten
DEVICE, CPU = torch.device("privateuseone", 0), torch.device("cpu")
# A GPU takes tensors from the CPU as the source or the target of a copy, and as indices.
COPIES = {aten.copy_.default, aten._foreach_copy_.default}
INDEXING = {aten.index.Tensor, aten.index_put.default, aten.index_put_.default, aten._index_put_impl_.default}
READS = {aten._local_scalar_dense.default, aten.nonzero.default, aten.masked_select.default, aten.equal.default}
waits = []
"""The operations for which the host would have had to wait for the device."""


class OnDevice(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, values):
        wrapper = torch.Tensor._make_wrapper_subclass(
            cls, values.shape, values.stride(), values.storage_offset(), dtype=values.dtype, device=DEVICE
        )
        wrapper.host = values
        return wrapper

    def tolist(self):
        return self.cpu().tolist()

    def __reduce_ex__(self, protocol):
        return self.host.__reduce_ex__(protocol)

    def __deepcopy__(self, memo):
        copied = self.detach().clone()
        return torch.nn.Parameter(copied, self.requires_grad) if isinstance(self, torch.nn.Parameter) else copied

    @classmethod
    def __torch_dispatch__(cls, function, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        # In inference mode, operations such as `to` arrive whole.
        if torch.is_inference_mode_enabled() and (result := function.decompose(*args, **kwargs)) is not NotImplemented:
            return result
        checked = []
        _map(checked.append, [] if function in COPIES else [args[0], args[2:3]] if function in INDEXING else args)
        _map(checked.append, list(kwargs.values()))
        written = args[0] if function._schema.is_mutable and "out" not in kwargs else kwargs.get("out")
        if any(type(x) in (torch.Tensor, torch.nn.Parameter) and (x.ndim or x is written) for x in checked):
            raise RuntimeError(f"{function} got tensors on two devices.")
        leaves = kwargs.get("device", DEVICE).type == "cpu"
        if function in READS or (leaves and not kwargs.get("non_blocking")):
            waits.append(function)
        result = function(*_map(_on_host, args), **{key: _on_host(x) for key, x in kwargs.items()})
        if written is not None:
            return None if result is None else written
        if leaves:
            return result
        # A view is an inference tensor only if its base is.
        if function.is_view and torch.is_inference_mode_enabled():
            with torch.inference_mode(args[0].is_inference()):
                return _map(_on_device, result)
        return _map(_on_device, result)


def _map(function, x):
    return [_map(function, part) for part in x] if isinstance(x, list | tuple) else function(x)


def _on_host(x):
    return x.host if type(x) is OnDevice else CPU if type(x) is torch.device else x


def _on_device(x):
    return OnDevice(x) if type(x) is torch.Tensor else x


def _factory(function):
    return lambda *args, **kwargs: OnDevice(function(*args, **kwargs | {"device": CPU}))


def _copy_from(source, target, non_blocking=False):
    _on_host(target).copy_(_on_host(source))
    return target


def install():
    _setup_privateuseone_for_python_backend(rename="fake")
    factories = [aten.empty.memory_format, aten.empty_strided.default, aten.eye.default, aten.linspace.default]
    for function in (*factories, aten.arange.default, aten.arange.start, aten.arange.start_step):
        torch.library.impl(function.name(), "PrivateUse1", _factory(function))
    torch.library.impl("aten::_copy_from", "PrivateUse1", _copy_from)
    # A parameter cannot become a subclass in place, and the device has no generator of its own.
    torch.__future__.set_overwrite_module_params_on_conversion(True)

    class Generator(torch.Generator):
        def __new__(cls, device=CPU):
            return torch._C.Generator(CPU)

    torch.Generator = Generator
