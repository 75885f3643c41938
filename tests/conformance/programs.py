"""TensorFlow's raw list ops, spelled with longtail's."""

import numpy as np

from conformance.cases import Plain
from longtail import ops
from longtail.ops import TensorList


def _element_shape(input_handle, shape_type):
    shape = input_handle.element_shape
    return Plain(np.array(-1 if shape is None else shape, shape_type))


def _method(name):
    return lambda input_handle, **arguments: getattr(input_handle, name)(**arguments)


_STEPS = {
    "AddN": lambda inputs, N=None: ops.add_n(inputs),
    "ZerosLike": lambda x: x.zeros_like(),
    "EmptyTensorList": TensorList.empty,
    "TensorListReserve": TensorList.reserve,
    "TensorListFromTensor": TensorList.from_tensor,
    "TensorListScatter": TensorList.from_scatter,
    "TensorListScatterV2": TensorList.from_scatter,
    "TensorListSplit": TensorList.from_split,
    "TensorListPushBackBatch": ops.push_back_batch,
    "TensorListConcatLists": ops.concat_lists,
    "TensorListLength": lambda input_handle: Plain(np.array(len(input_handle), np.int32)),
    "TensorListElementShape": _element_shape,
    "TensorListPushBack": _method("push_back"),
    "TensorListPopBack": _method("pop_back"),
    "TensorListGetItem": _method("get_item"),
    "TensorListSetItem": _method("set_item"),
    "TensorListResize": _method("resize"),
    "TensorListStack": _method("stack"),
    "TensorListGather": _method("gather"),
    "TensorListScatterIntoExistingList": _method("scatter"),
    "TensorListConcat": _method("concat"),
    "TensorListConcatV2": _method("concat"),
}


def resolved(argument, values):
    if isinstance(argument, list):
        return [resolved(each, values) for each in argument]
    return values[argument] if isinstance(argument, str) else argument


def run_program(program, backend, **values):
    made = {}
    for step in program:
        arguments = {name: resolved(each, values | made) for name, each in step["args"].items()}
        arguments |= step.get("attrs", {})
        if step["op"] in ("EmptyTensorList", "TensorListReserve"):
            arguments |= backend.new_list(arguments["element_dtype"])
        elif "element_dtype" in arguments:
            arguments["element_dtype"] = backend.dtype(arguments["element_dtype"])
        results = _STEPS[step["op"]](**arguments)
        made |= zip(step["out"], results if isinstance(results, tuple) else [results], strict=True)
    return made
