"""Nothing that nanpass sets up around a step outlasts it, or reaches a forked child."""

import gc
import itertools
import os
import sys
import threading

import pytest
from support import need_module

import nanpass

torch = need_module("torch")
python_dispatch = need_module("torch.utils._python_dispatch")
checked = nanpass.torch.checked


def state():
    return (
        {name: vars(torch.Tensor).get(name) for name in ("tolist", "numpy", "__dlpack__")},
        gc.get_threshold(),
        torch.is_grad_enabled(),
        torch._C._get_torch_function_state(),
        torch._C._dispatch_tls_local_exclude_set(),
        python_dispatch._get_current_dispatch_mode_stack(),
        python_dispatch.is_in_torch_dispatch_mode(),
        torch._dynamo.eval_frame._stance,
        dict(sys.modules["torch.optim.optimizer"]._global_optimizer_pre_hooks),
    )


def interrupted(call, line):
    """Raises after so many lines of `nanpass.torch`. Gives the exception, which keeps the frames alive."""
    lines = itertools.count()

    def trace(frame, event, argument):
        if event == "line" and next(lines) == line:
            raise KeyboardInterrupt
        return trace if frame.f_globals.get("__name__", "").startswith("nanpass.torch") else None

    sys.settrace(trace)
    try:
        call()
    except KeyboardInterrupt as interrupt:
        return interrupt
    finally:
        sys.settrace(None)


class Passing(python_dispatch.TorchDispatchMode):
    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        return func(*args, **kwargs or {})


def test_ctrl_c_at_any_line_of_a_step_leaves_nothing_behind():
    step, x = checked(lambda x: x.log().tolist()), torch.ones(1)
    with Passing(), torch.autocast("cpu"):
        step(x)
        before = state()
        for line in itertools.count():
            interrupt = interrupted(lambda: step(x), line)
            assert state() == before, line
            if interrupt is None:
                break
    assert line > 500
    other = threading.Thread(target=step, args=[x], daemon=True)
    other.start()
    other.join(60)
    assert not other.is_alive(), "a lock is still held"
    with pytest.raises(nanpass.NanCheckError):
        step(-x)


def test_ctrl_c_in_explain_leaves_the_arguments_as_they_were():
    x, before = -torch.ones(1), state()
    for line in itertools.count(step=97):
        interrupt = interrupted(lambda: nanpass.torch.explain(lambda x: x.log_().softmax(0), x), line)
        assert state() == before and x.item() == -1, line
        if interrupt is None:
            break


def test_the_next_step_does_what_repeated_interrupts_prevented(monkeypatch):
    def interrupt(depth):
        raise KeyboardInterrupt

    step, before = checked(torch.log), state()
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("nanpass.torch.cleanup._undo", interrupt)
        step(torch.ones(1))
    assert state() != before
    with pytest.raises(nanpass.NanCheckError):
        step(-torch.ones(1))
    assert state() == before


def test_steps_that_overlap_in_two_threads_leave_nothing_behind():
    before, began, may_end = state(), threading.Event(), threading.Event()
    other = threading.Thread(target=checked(lambda: began.set() or may_end.wait(60)))
    checked(lambda: other.start() or began.wait(60))()
    may_end.set()
    other.join()
    assert state() == before


@pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_is_outside_the_step():
    before = state()

    @checked
    def step(x):
        if (child := os.fork()) == 0:
            try:
                is_outside = state() == before
                checked(torch.log, on_error=lambda report: os._exit(int(not is_outside)))(x)
            finally:
                os._exit(2)
        assert os.waitpid(child, 0)[1] == 0
        return x.log()

    with pytest.raises(nanpass.NanCheckError, match="math.log"):
        step(-torch.ones(1))
