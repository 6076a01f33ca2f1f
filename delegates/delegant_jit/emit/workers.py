"""The machine code by which threads share a phase.

Each worker watches a desk of its own, so it gets the same part of one layer after another and finds that
part in its cache. The caller never waits for a worker to turn up: it takes any task still lying on a desk
itself. So a worker that is asleep or descheduled costs only its help.

One that loses its core in the middle of a task does hold the caller up. So the pool keeps a ledger of
what its workers cost and save, in cycles. While they do not pay, the caller works alone.
"""

import os

from delegant_jit.emit.entry import flush_subnormals, words
from delegant_jit.execute import frame
from delegant_jit.targets import Target

_TAKEN = 1  # A desk's task is 0 for none, this, or the address of a function that nobody has begun.
_SPIN_CYCLES = 64  # On AMD; Intel takes about twice as long.
# A thread that waits offers its core every few microseconds, in case a busy one needs it.
_SPINS_BETWEEN_YIELDS = 256
_SPINS_BEFORE_SLEEP = 16_384  # Under a millisecond, and longer than the gap between two invokes.
_LEAST_PATIENCE = 2048  # In spins, on top of four times the task's estimate. A longer wait is a stall.
_WAKE_CYCLES, _STALL_CYCLES = 100_000, 2_000_000
# Enough credit for a few of the scheduler's time slices, and a rest that is long beside the next try.
_MOST_DEBT, _REST_CYCLES = 60_000_000, 300_000_000
_PAUSES = {"x86_64": "call void @llvm.x86.sse2.pause()", "aarch64": "call void @llvm.aarch64.isb(i32 15)"}
_YIELD = "SwitchToThread" if os.name == "nt" else "sched_yield"


def _both_sides(target: Target) -> str:
    return f"""
declare i32 @{_YIELD}()
declare void @PyThread_release_lock(ptr)

define internal i64 @spin(i64 %spins, i64 %patience) nounwind {{
{_PAUSES.get(target.machine, "")}
%next = add i64 %spins, 1
%phase = urem i64 %next, {_SPINS_BETWEEN_YIELDS}
%is_due = icmp eq i64 %phase, 0
%is_late = icmp sgt i64 %next, %patience
%long = and i1 %is_due, %is_late
br i1 %long, label %yield, label %done
yield:
call i32 @{_YIELD}()
br label %done
done:
ret i64 %next
}}

define internal i1 @take(ptr %desk) nounwind {{
{words("%desk", "TASK", "TASK_FRAME")}
%task = load atomic ptr, ptr %TASK monotonic, align 8
%any = icmp ugt ptr %task, inttoptr (i64 {_TAKEN} to ptr)
br i1 %any, label %claim, label %done
claim:
%exchange = cmpxchg ptr %TASK, ptr %task, ptr inttoptr (i64 {_TAKEN} to ptr) acquire monotonic
%won = extractvalue {{ptr, i1}} %exchange, 1
br i1 %won, label %work, label %done
work:
%frame = load ptr, ptr %TASK_FRAME
call void %task(ptr %frame)
store atomic ptr null, ptr %TASK release, align 8
br label %done
done:
ret i1 %any
}}

define internal void @wake(ptr %desk) nounwind {{
{words("%desk", "ASLEEP", "LOCK")}
%exchange = cmpxchg ptr %ASLEEP, i64 1, i64 0 seq_cst seq_cst
%was_asleep = extractvalue {{i64, i1}} %exchange, 1
br i1 %was_asleep, label %release, label %done
release:
%lock = load ptr, ptr %LOCK
call void @PyThread_release_lock(ptr %lock)
br label %done
done:
ret void
}}
"""


def caller_functions(target: Target) -> str:
    """`@post` puts a task on a desk. `@join` returns when those on desks 1 to `%last` are done."""
    return f"""{_both_sides(target)}
define internal void @charge(ptr %pool, i64 %cycles) nounwind {{
{words("%pool", "DEBT", "REST")}
%old = load i64, ptr %DEBT
%sum = add i64 %old, %cycles
%positive = call i64 @llvm.smax.i64(i64 %sum, i64 0)
%debt = call i64 @llvm.smin.i64(i64 %positive, i64 {_MOST_DEBT})
store i64 %debt, ptr %DEBT
%is_over = icmp sgt i64 %sum, {_MOST_DEBT}
br i1 %is_over, label %rest, label %done
rest:
store i64 {_REST_CYCLES}, ptr %REST
store i64 {_MOST_DEBT - _STALL_CYCLES}, ptr %DEBT
br label %done
done:
ret void
}}

define internal void @post(ptr %pool, i64 %number, ptr %task, ptr %frame) nounwind {{
%desk = getelementptr [{frame.DESK_WORDS} x i64], ptr %pool, i64 %number
{words("%desk", "TASK", "TASK_FRAME", "ASLEEP")}
{words("%pool", "REST")}
%rest = load i64, ptr %REST
%is_alone = icmp sgt i64 %rest, 0
br i1 %is_alone, label %alone, label %hand_over
alone:
call void %task(ptr %frame)
ret void
hand_over:
store ptr %frame, ptr %TASK_FRAME
store atomic ptr %task, ptr %TASK release, align 8
%asleep = load atomic i64, ptr %ASLEEP monotonic, align 8
%is_asleep = icmp ne i64 %asleep, 0
br i1 %is_asleep, label %rouse, label %done
rouse:
call void @wake(ptr %desk)
call void @charge(ptr %pool, i64 {_WAKE_CYCLES})
br label %done
done:
ret void
}}

define internal void @join(ptr %pool, i64 %last, i64 %task_cycles) nounwind {{
entry:
{words("%pool", "REST")}
%allowed = udiv i64 %task_cycles, {_SPIN_CYCLES // 4}
%patience = add i64 %allowed, {_LEAST_PATIENCE}
br label %help
help:
%other = phi i64 [%last, %entry], [%fewer, %help]
%helped = phi i64 [%last, %entry], [%helpers, %help]
%others_desk = getelementptr [{frame.DESK_WORDS} x i64], ptr %pool, i64 %other
%took = call i1 @take(ptr %others_desk)
%absent = zext i1 %took to i64
%helpers = sub i64 %helped, %absent
%fewer = sub i64 %other, 1
%more = icmp ne i64 %fewer, 0
br i1 %more, label %help, label %look
look:
%number = phi i64 [%last, %help], [%number, %wait], [%earlier, %clear]
%spins = phi i64 [0, %help], [%next, %wait], [%spins, %clear]
%desk = getelementptr [{frame.DESK_WORDS} x i64], ptr %pool, i64 %number
{words("%desk", "TASK")}
%task = load atomic i64, ptr %TASK acquire, align 8
%is_clear = icmp eq i64 %task, 0
br i1 %is_clear, label %clear, label %wait
wait:
%next = call i64 @spin(i64 %spins, i64 %patience)
br label %look
clear:
%earlier = sub i64 %number, 1
%any = icmp ne i64 %earlier, 0
br i1 %any, label %look, label %done
done:
%saved = mul i64 %helpers, %task_cycles
%rest = load i64, ptr %REST
%is_alone = icmp sgt i64 %rest, 0
br i1 %is_alone, label %alone, label %settle
alone:
%worked = add i64 %saved, %task_cycles
%left = sub i64 %rest, %worked
store i64 %left, ptr %REST
ret void
settle:
%stalled = icmp sgt i64 %spins, %patience
%waited = mul i64 %spins, {2 * _SPIN_CYCLES}
%stall = add i64 %waited, {_STALL_CYCLES}
%had_help = icmp ne i64 %helpers, 0
%gain = sub i64 0, %saved
%usual = select i1 %had_help, i64 %gain, i64 %task_cycles
%cost = select i1 %stalled, i64 %stall, i64 %usual
call void @charge(ptr %pool, i64 %cost)
ret void
}}
"""


def worker_module(target: Target) -> str:
    """`@work` serves a desk until `@stop`. When idle it sleeps on the desk's lock, which needs no GIL."""
    return f"""{_both_sides(target)}
declare i32 @PyThread_acquire_lock(ptr, i32)

define void @work(ptr %desk) nounwind {{
entry:
{words("%desk", "ASLEEP", "STOP", "LOCK")}
%mode = alloca i32
{flush_subnormals(target, "%mode")}
br label %look
look:
%spins = phi i64 [0, %entry], [0, %serve], [%next, %idle], [0, %sleep]
%stop = load atomic i64, ptr %STOP monotonic, align 8
%goes_on = icmp eq i64 %stop, 0
br i1 %goes_on, label %serve, label %done
serve:
%found = call i1 @take(ptr %desk)
br i1 %found, label %look, label %idle
idle:
%next = call i64 @spin(i64 %spins, i64 0)
%long = icmp sgt i64 %next, {_SPINS_BEFORE_SLEEP}
br i1 %long, label %drowse, label %look
drowse:
store atomic i64 1, ptr %ASLEEP seq_cst, align 8
%late_stop = load atomic i64, ptr %STOP seq_cst, align 8
%may_sleep = icmp eq i64 %late_stop, 0
br i1 %may_sleep, label %sleep, label %done
sleep:
%lock = load ptr, ptr %LOCK
call i32 @PyThread_acquire_lock(ptr %lock, i32 1)
br label %look
done:
store atomic i64 0, ptr %ASLEEP seq_cst, align 8
ret void
}}

define void @stop(ptr %desk) nounwind {{
{words("%desk", "STOP")}
store atomic i64 1, ptr %STOP seq_cst, align 8
call void @wake(ptr %desk)
ret void
}}
"""
