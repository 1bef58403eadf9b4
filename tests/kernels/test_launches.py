"""The ways in which a program launches a kernel, and that nanpass changes none of them."""

import os
import subprocess
import sys
import textwrap

import pytest
from support import need_module

import nanpass
from nanpass.cli.run import main as nanpass_run
from nanpass.interpreter.tables.triton import _Launcher

torch, triton, tl = map(need_module, ("torch", "triton", "triton.language"))
launches, internals = map(need_module, ("nanpass.torch.record.launch_hooks", "nanpass.torch.internals"))


@triton.jit
def roots(x, y, n, BLOCK: tl.constexpr):
    tl.static_assert(BLOCK <= 16)
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y + at, tl.sqrt(tl.load(x + at, at < n)), at < n)


def root(x, y=None, kernel=roots, **constants):
    y = torch.empty_like(x) if y is None else y
    constants = constants or ({"BLOCK": 4} if kernel is roots else {})
    kernel[lambda named: (triton.cdiv(len(x), named["BLOCK"]),)](x, y, len(x), **constants)
    return y


def spoilt():
    return torch.tensor([1.0, 4, 9, 16, 25, -1, 49])


def test_on_the_cpu_a_tuner_takes_its_first_configuration_that_compiles_and_remembers_nothing():
    hooked = []
    configs = [
        triton.Config({"BLOCK": size}, pre_hook=lambda named: hooked.append(named["BLOCK"]))
        for size in (32, 2, 8)
    ]
    tuned = triton.autotune(configs, key=["n"], reset_to_zero=["x"])(roots)
    finding = nanpass.torch.explain(root, spoilt(), None, tuned).findings[0]
    assert (finding.message, finding.program) == ("sqrt(-1) is NaN", (2,))
    assert (hooked, tuned.cache, tuned.configs, tuned.best_config) == ([32, 2], {}, configs, configs[1])


def test_a_kernel_in_place_leaves_versions_and_storages_as_a_gpu_does():
    x = torch.full((6,), 16.0, requires_grad=True)

    def step():
        y = x.exp2()  # which its derivative needs
        root(y.detach(), y.detach())
        return y, *torch.autograd.grad(y.sum(), x)

    y, gradient = nanpass.torch.checked(step)()
    assert y.tolist() == [256] * 6 and gradient.tolist() == pytest.approx([256 * 0.693147] * 6)
    assert y.untyped_storage().resizable()
    assert vars(triton.JITFunction)["run"].__module__.startswith("triton.")


def test_a_step_that_fails_is_undone_and_saved(tmp_path, capsys):
    state = spoilt()
    with pytest.raises(nanpass.NanCheckError) as raised:
        nanpass.torch.checked(lambda: root(state, state), save=tmp_path / "step")()
    assert state.tolist() == spoilt().tolist()
    (folder,) = {path.parent for path in tmp_path.rglob("inputs.npz")}
    assert nanpass_run([str(folder)]) == 1
    printed = capsys.readouterr().out
    assert raised.value.report.findings[0].message in printed and "in program [1]" in printed


class Root(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        context.save_for_backward(y := root(x))
        return y

    @staticmethod
    def backward(context, given):
        return given / (2 * context.saved_tensors[0])


def test_a_watched_run_trains_through_a_kernel_and_stops_at_the_bad_batch():
    weight = torch.nn.Parameter(torch.ones(7))
    optimizer = torch.optim.SGD([weight], 0.01)
    with pytest.raises(nanpass.NanCheckError) as raised, nanpass.torch.watch():
        for batch in (torch.ones(7), torch.ones(7), spoilt()):
            optimizer.zero_grad()
            Root.apply(weight * batch).sum().backward()
            optimizer.step()
    assert (raised.value.report.step, raised.value.report.findings[0].within) == (2, "roots")
    assert weight.tolist() == pytest.approx([0.995 - 0.005 / 0.995**0.5] * 7)


def test_a_custom_operator_is_looked_into_if_it_launches_a_kernel():
    @torch.library.custom_op("nanpass_tests::root", mutates_args=())
    def by_function(x: torch.Tensor) -> torch.Tensor:
        return Root.apply(x)

    @torch.library.triton_op("nanpass_tests::wrapped_root", mutates_args=())
    def wrapped(x: torch.Tensor) -> torch.Tensor:
        return root(x, None, torch.library.wrap_triton(roots), BLOCK=4)

    for operator in (by_function, wrapped):
        assert nanpass.torch.explain(operator, spoilt()).findings[0].program == (1,)


def test_a_changed_global_is_a_new_kernel(monkeypatch):
    x = torch.ones(1)
    for factor in (2, 3):
        monkeypatch.setitem(globals(), "FACTOR", tl.constexpr(factor))
        nanpass.torch.checked(lambda: by_factor[(1,)](x))()
    assert x.item() == 6


FACTOR = tl.constexpr(1)


@triton.jit
def by_factor(x):
    tl.store(x, tl.load(x) * FACTOR)


@triton.jit
def noisy(x):
    tl.device_print("x", tl.load(x + tl.program_id(0)))
    tl.device_assert(tl.load(x + tl.program_id(0)) > 0, "x is positive")


def test_a_kernel_prints_once_and_asserts_only_when_debugged(capsys):
    x = torch.tensor([3, -2])
    nanpass.torch.explain(lambda: noisy[(2,)](x))
    assert capsys.readouterr().out == "pid (0, 0, 0) idx () x: 3\npid (1, 0, 0) idx () x: -2\n"
    with pytest.raises(nanpass.ProgramError, match=r"in program \[1\]: x is positive"):
        nanpass.torch.explain(lambda: noisy[(2,)](x, debug=True))


@triton.jit
def in_assembly(x, y, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y + at, 1.0, at < n)
    values = tl.load(x + at, at < n)
    tl.store(
        y + at,
        tl.inline_asm_elementwise("sqrt.rn.f32 $0, $1;", "=r,r", [values], tl.float32, True, 1),
        at < n,
    )


@triton.jit
def by_address(table):
    tl.store(tl.load(table).to(tl.pointer_type(tl.float32)), 1.0)


@triton.jit
def all_meet(counter):
    tl.atomic_add(counter, 1)
    while tl.atomic_add(counter, 0) < tl.num_programs(0):
        pass


def test_what_cannot_run_is_named_and_nothing_is_written():
    y = torch.zeros(7, dtype=torch.int32)
    for words, launch in {
        r"`in_assembly`.*inline_asm at .*test_launches.py:\d+.*not supported": lambda: root(
            spoilt(), y, in_assembly, BLOCK=4
        ),
        "address comes from no tensor": lambda: by_address[(1,)](torch.tensor([y.data_ptr()])),
        "waits for a later program": lambda: all_meet[(2,)](y),
    }.items():
        with pytest.raises(nanpass.UnsupportedError, match=words):
            nanpass.torch.explain(launch)
        assert not y.any()


def test_a_proof_through_a_kernel_is_never_safe():
    proof = nanpass.torch.prove(
        lambda x: root(x, torch.zeros(4)), torch.ones(4), bounds={"x": (1, 2)}, seconds=1
    )
    assert proof.verdict == "unknown" and "no rule for triton.launch" in str(proof)
    assert nanpass.torch.prove(root, torch.ones(4), bounds={"x": (-1, 2)}).verdict == "fails"


def test_tritons_own_interpreter_is_refused(tmp_path):
    (tmp_path / "step.py").write_text(
        textwrap.dedent("""
        import torch, triton, triton.language as tl

        @triton.jit
        def kernel(x):
            tl.store(x, 1.0)

        kernel[(1,)](torch.zeros(1))
        """)
    )
    command, environment = (
        [sys.executable, "-m", "nanpass", tmp_path / "step.py"],
        os.environ | {"TRITON_INTERPRET": "1"},
    )
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode and "under TRITON_INTERPRET. Unset it" in done.stderr


# A stand-in for a GPU, which writes where no dispatcher sees it


@pytest.fixture
def device(monkeypatch):
    """Gives the grids that it has run, and the launches that nanpass has interpreted."""
    grids, interpreted = [], []

    @internals.unobserved
    def run(kernel, x, y, n, *, grid, warmup, BLOCK, **options):
        grids.append(grid({"BLOCK": BLOCK}) if callable(grid) else grid)
        y.data[: grids[-1][0] * BLOCK] = x.data[: grids[-1][0] * BLOCK].sqrt()
        return "a compiled kernel"

    prepare = _Launcher.__call__
    monkeypatch.setattr(launches, "runs_here", lambda args: False)
    monkeypatch.setattr(triton.JITFunction, "run", run)
    monkeypatch.setattr(_Launcher, "__call__", lambda *all: (interpreted.append(1), prepare(*all))[1])
    return grids, interpreted


def test_on_a_gpu_the_real_kernel_runs_once_and_is_interpreted_only_after_a_failure(device):
    grids, interpreted = device
    state = torch.full((7,), 16.0)
    step = nanpass.torch.checked(
        lambda: roots[lambda named: (2,)](state, state, 7, BLOCK=4), fail_on="warning"
    )
    assert step() == "a compiled kernel" and state.tolist() == [4] * 7
    assert (grids, interpreted) == ([(2,)], [])
    state[5] = -9
    with pytest.raises(nanpass.NanCheckError) as raised:
        step()
    finding = raised.value.report.findings[0]
    assert (finding.message, finding.program, len(grids)) == ("sqrt(-9) is NaN", (1,), 2)
    assert state.tolist() == [4] * 5 + [-9, 4]


def test_on_a_gpu_the_tuners_launches_are_no_part_of_the_step(device):
    def timed(launch, quantiles):
        launch(), launch(), torch.zeros(1).log()
        return [-device[0][-1][0]] * 3

    configs = [triton.Config({"BLOCK": size}) for size in (8, 2, 4)]
    tuned, y = triton.autotune(configs, key=["n"], do_bench=timed)(roots), torch.zeros(7)
    with pytest.raises(nanpass.NanCheckError) as raised:
        nanpass.torch.checked(root)(spoilt(), y, tuned)
    (finding,) = raised.value.report.findings
    assert (finding.program, len(device[0]), [*tuned.cache.values()]) == ((2,), 7, [configs[1]])
    assert not y.any()


def test_on_a_gpu_a_kernel_that_cannot_be_interpreted_is_named_as_a_whole(device):
    with pytest.warns(UserWarning, match="cannot look inside the kernel `in_assembly`"):
        report = nanpass.torch.explain(lambda: root(spoilt(), None, in_assembly, BLOCK=4).sum())
    assert [(it.op, it.message) for it in report.findings] == [("in_assembly", "this kernel gives NaN")]


def test_on_a_gpu_a_kernel_without_ttir_still_runs(device):
    with pytest.warns(UserWarning, match="may miss what the kernel `roots` writes"):
        assert nanpass.torch.checked(root)(torch.full((3,), 4.0), BLOCK=32).tolist() == [2] * 3
