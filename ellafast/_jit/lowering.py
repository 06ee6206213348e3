"""From typed code to LLVM's, in fewer instructions than Numba's own way.

Numba keeps each variable in memory, clears it when it dies, and copies an array's header to the stack to read one
field. LLVM undoes all that, but writing, printing, parsing and undoing it is most of the time that a kernel takes to
compile. Kernels count no references, so they need none of it.
"""

import collections
import functools
from typing import Any

from llvmlite.ir import ExtractValue, InsertValue, IRBuilder
from numba.core import analysis, cgutils, errors, ir, lowering, transforms
from numba.core.compiler_machinery import register_pass
from numba.core.postproc import PostProcessor
from numba.core.typed_passes import NativeLowering
from numba.np import arrayobj

_PURE = InsertValue, ExtractValue
_array_struct, _numbas_post_process = functools.cache(arrayobj.make_array), PostProcessor.run


class _Builder(IRBuilder):
    """Reads a member of a struct from where it was put in."""

    def extract_value(self, whole: Any, index: Any, name: str = "") -> Any:
        path, part = list(index) if isinstance(index, list | tuple) else [index], whole
        while type(part) is InsertValue and len(part.indices) == 1:
            if part.indices[0] != path[0]:
                part = part.aggregate
            elif len(path) == 1:
                return part.value
            else:
                path, part = path[1:], part.value
        return super().extract_value(part, path)


def _drop_unused_structs(function: Any) -> None:
    """Most are built only to be taken apart again, which `_Builder` has done."""
    lines = [line for block in function.blocks for line in block.instructions]
    used = {id(value) for line in lines for value, _ in getattr(line, "incomings", ())}
    pending = [line for line in lines if type(line) not in _PURE or id(line) in used]
    while pending:
        for value in pending.pop().operands:
            if type(value) in _PURE and id(value) not in used:
                used.add(id(value))
                pending.append(value)
    for block in function.blocks:
        block.instructions[:] = [line for line in block.instructions if type(line) not in _PURE or id(line) in used]


class _Header:
    """An array's fields, as a value. It has no address, and LLVM refuses a field that is set in one branch only."""

    def __init__(self, context: Any, builder: Any, kind: Any, value: Any) -> None:
        model = context.data_model_manager[kind]
        value = model.get_value_type()(None) if value is None else value
        vars(self).update(_context=context, _builder=builder, _fe_type=kind, _datamodel=model, _value=value)

    def __getattr__(self, field: str) -> Any:
        return self._builder.extract_value(self._value, self._datamodel.get_field_position(field))

    def __setattr__(self, field: str, value: Any) -> None:
        vars(self)["_value"] = self._builder.insert_value(self._value, value, self._datamodel.get_field_position(field))

    def _getvalue(self) -> Any:
        return self._value


def _make_array(kind: Any) -> Any:
    def header(context: Any, builder: Any, value: Any = None, ref: Any = None) -> Any:
        if type(builder) is _Builder and ref is None:
            return _Header(context, builder, kind, value)
        return _array_struct(kind)(context, builder, value, ref)

    return header


def _post_process(processor: Any, *options: Any, **more: Any) -> None:
    """Numba's own also works out when each variable dies."""
    code = processor.func_ir
    if not hasattr(code.func_id.func, "symbol"):
        return _numbas_post_process(processor, *options, **more)
    code.blocks, code.generator_info = transforms.canonicalize_cfg(code.blocks), None


# For `kernel.py` to put in force. Functions of Numba's own library that compile meanwhile are treated as ever.
SHORTCUTS = [(arrayobj, "make_array", _make_array), (PostProcessor, "run", _post_process)]


def _set_once(blocks: dict[int, Any]) -> set[str]:
    """Variables with one assignment, which comes before each use on every path, and in the order of lowering."""
    targets = [(line.target.name, at) for at, block in blocks.items() for line in block.find_insts(ir.Assign)]
    counts, home = collections.Counter(name for name, _ in targets), dict(targets)
    once = {name for name, count in counts.items() if count == 1}
    dominators = analysis.compute_cfg_from_blocks(blocks).dominators()
    for at, names in analysis.compute_use_defs(blocks).usemap.items():
        once -= {name for name in names & once if home[name] >= at or home[name] not in dominators.get(at, ())}
    return once


class _Lower(lowering.Lower):
    def init(self) -> None:
        self._set_once = _set_once(self.blocks)
        self._values: dict[str, Any] = {}
        self.fndesc.mangled_name = self.func_ir.func_id.func.symbol or self.fndesc.mangled_name

    def setup_function(self, description: Any) -> None:
        super().setup_function(description)
        self.builder: Any = _Builder(self.entry_block)

    def post_lower(self) -> None:
        super().post_lower()
        _drop_unused_structs(self.function)

    def lower_block(self, block: Any) -> None:
        for line in block.body:
            self.loc = line.loc
            try:
                if type(line) is ir.Assign:
                    self.storevar(self.lower_assign(self.typeof(line.target.name), line), line.target.name)
                else:
                    self.lower_inst(line)
            except errors.NumbaError as error:
                raise error.add_context(f"lowering {line} at {line.loc}") from None

    def getvar(self, name: str) -> Any:
        if name not in self.varmap:
            self.varmap[name] = cgutils.alloca_once(self.builder, self.context.get_value_type(self.typeof(name)))
        return self.varmap[name]

    def loadvar(self, name: str) -> Any:
        return self._values[name] if name in self._set_once else self.builder.load(self.getvar(name))

    def storevar(self, value: Any, name: str, argidx: Any = None) -> None:
        if name in self._set_once:
            self._values[name] = value
        else:
            self.builder.store(value, self.getvar(name))


@register_pass(mutates_CFG=True, analysis_only=False)
class Lowering(NativeLowering):
    _name = "ellafast_lowering"
    lowering_class = _Lower
