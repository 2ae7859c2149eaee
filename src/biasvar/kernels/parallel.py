"""The one `prange` loop, and `for_each`, through which kernels hand tasks to it.

A `prange` in each kernel would need a serial twin for forked children and busy threads, and Numba
optimises everything under a `prange` several times over. Here a task is compiled once, and the
shared loop calls it by address. Threads claim tasks as they finish, and errors reach the caller.
"""

import ctypes
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

from llvmlite import binding, ir
from numba import prange, types
from numba.core import cgutils
from numba.core.types.function_type import CompileResultWAP
from numba.extending import intrinsic

from biasvar.kernels.compiling import compile_cached, helper

_WORD = ir.IntType(64)
_WORKER = ir.FunctionType(ir.VoidType(), [_WORD])
_LOOP = ir.FunctionType(ir.VoidType(), [_WORD, _WORD, _WORD])

# Cached code cannot hold an address, so it finds the loop through this named slot.
_LOOP_SLOT = "biasvar_parallel_loop"
_loop_address = ctypes.c_int64(0)
binding.add_symbol(_LOOP_SLOT, ctypes.addressof(_loop_address))


class Team(NamedTuple):
    """The threads that a kernel may use. `threads.run` passes one as the first argument."""

    size: int
    stop_flag: int  # Address of a word that Ctrl-C sets, or 0.


SOLO = Team(1, 0)


@helper
def alone(team: Team) -> Team:
    """Return the team for work inside a task: one thread, stopped together with the rest."""
    return Team(1, team.stop_flag)


def _emit_stopped(builder: Any, team: Any) -> Any:
    address = builder.extract_value(team, 1)
    flag = cgutils.alloca_once(builder, _WORD, zfill=True)
    with builder.if_then(cgutils.is_not_null(builder, address)):
        pointer = builder.inttoptr(address, _WORD.as_pointer())
        builder.store(builder.load_atomic(pointer, "monotonic", 8), flag)
    return cgutils.is_not_null(builder, builder.load(flag))


@intrinsic
def stopped(typing_context: Any, team: Any) -> Any:
    """Return whether the user has interrupted. A long loop then returns; its output is dropped."""
    return types.boolean(team), lambda context, builder, _, args: _emit_stopped(builder, args[0])


@intrinsic
def _call_worker(typing_context: Any, worker: Any, frame: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.call(builder.inttoptr(args[0], _WORKER.as_pointer()), [args[1]])

    return types.void(types.int64, types.int64), emit


def _parallel_loop(worker: int, frame: int, size: int) -> None:
    for _ in prange(size):
        _call_worker(worker, frame)


@functools.cache
def load_parallel_loop() -> Any:
    """Compile or load the loop. This must precede any use of a team larger than one."""
    loop: Any = compile_cached(_parallel_loop, parallel=True)
    signature = (types.int64,) * 3
    loop.compile(signature)
    _loop_address.value = CompileResultWAP(loop.overloads[signature]).__wrapper_address__()
    return loop


def _borrowed(context: Any, builder: Any, kind: Any, value: Any) -> Any:
    """Detach arrays from their reference counts, which threads would otherwise fight over."""
    if isinstance(kind, types.Array):
        array = context.make_array(kind)(context, builder, value)
        array.meminfo = cgutils.get_null_value(array.meminfo.type)
        return array._getvalue()
    if isinstance(kind, types.BaseTuple):
        for place, member in enumerate(kind):
            item = _borrowed(context, builder, member, builder.extract_value(value, place))
            value = builder.insert_value(value, item, place)
    return value


def _define(builder: Any, function_type: Any, name: str) -> tuple[Any, Any]:
    function = ir.Function(builder.module, function_type, builder.module.get_unique_name(name))
    function.linkage = "internal"
    return function, ir.IRBuilder(function.append_basic_block())


def _emit_worker(context: Any, builder: Any, shared_type: Any, emit_task: Callable) -> Any:
    """Define the function that each thread runs, and return it with the type of its frame.

    The frame holds the next unclaimed task, the shared values, and the status of a failed task.
    """
    convention = context.call_conv
    body_types = (types.int64, types.int64)
    body, inner = _define(builder, convention.get_function_type(types.none, body_types), "task")
    worker, outer = _define(builder, _WORKER, "worker")
    claim, work, done = (worker.append_basic_block(name) for name in ("claim", "work", "done"))
    head_type = ir.LiteralStructType([_WORD, shared_type])

    def read_frame(reader: Any, address: Any) -> tuple[Any, list[Any]]:
        head = reader.inttoptr(address, head_type.as_pointer())
        shared = reader.load(cgutils.gep_inbounds(reader, head, 0, 1))
        return cgutils.gep_inbounds(reader, head, 0, 0), cgutils.unpack_tuple(reader, shared, 3)

    address, index = convention.get_arguments(body)
    emit_task(inner, index, read_frame(inner, address)[1][2])
    convention.return_native_none(inner)

    next_task, (team, count, _) = read_frame(outer, worker.args[0])
    outer.branch(claim)
    outer.position_at_end(claim)
    index = outer.atomic_rmw("add", next_task, _WORD(1), "monotonic")
    halt = outer.or_(outer.icmp_signed(">=", index, count), _emit_stopped(outer, team))
    outer.cbranch(halt, done, work)
    outer.position_at_end(work)
    arguments = (worker.args[0], index)
    status, _ = convention.call_function(outer, body, types.none, body_types, arguments)
    failure = cgutils.make_anonymous_struct(outer, status)
    frame_type = ir.LiteralStructType([*head_type.elements, failure.type])
    with cgutils.if_unlikely(outer, status.is_error):
        frame = outer.inttoptr(worker.args[0], frame_type.as_pointer())
        outer.store(failure, cgutils.gep_inbounds(outer, frame, 0, 2))
        outer.atomic_rmw("xchg", next_task, count, "monotonic")
    outer.branch(claim)
    outer.position_at_end(done)
    outer.ret_void()
    return worker, frame_type, type(status)


@intrinsic
def for_each(typing_context: Any, team: Any, task: Any, count: Any, arguments: Any) -> Any:
    """Call `task(index, *arguments)` for each index below `count`, spread over the team.

    A task is a `helper` that returns nothing and writes only its own part of the output, so that
    results do not depend on the team's size. It must not keep its array arguments.
    """
    task_signature = typing_context.resolve_function_type(task, (types.int64, *arguments), {})

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        def emit_task(inner: Any, index: Any, packed: Any) -> None:
            values = cgutils.unpack_tuple(inner, packed, len(arguments))
            kinds = zip(values, arguments, task_signature.args[1:], strict=True)
            values = [context.cast(inner, *kind) for kind in kinds]
            context.get_function(task, task_signature)(inner, [index, *values])

        shared = cgutils.make_anonymous_struct(
            builder, [args[0], args[2], _borrowed(context, builder, arguments, args[3])]
        )
        worker, frame_type, status_type = _emit_worker(context, builder, shared.type, emit_task)
        frame = cgutils.alloca_once(builder, frame_type, zfill=True)
        builder.store(shared, cgutils.gep_inbounds(builder, frame, 0, 1))
        address = builder.ptrtoint(frame, _WORD)

        size = builder.extract_value(args[0], 0)
        size = builder.select(builder.icmp_signed("<", size, args[2]), size, args[2])
        with builder.if_else(builder.icmp_signed(">", size, _WORD(1))) as (spread, serial):
            with spread:
                slot = builder.module.globals.get(_LOOP_SLOT)
                slot = slot or ir.GlobalVariable(builder.module, _WORD, _LOOP_SLOT)
                loop = builder.inttoptr(builder.load(slot), _LOOP.as_pointer())
                builder.call(loop, [builder.ptrtoint(worker, _WORD), address, size])
            with serial:
                builder.call(worker, [address])

        failure = builder.load(cgutils.gep_inbounds(builder, frame, 0, 2))
        status = status_type(*cgutils.unpack_tuple(builder, failure, len(status_type._fields)))
        with cgutils.if_unlikely(builder, status.is_error):
            context.call_conv.return_status_propagate(builder, status)

    return types.void(team, task, types.int64, arguments), emit
