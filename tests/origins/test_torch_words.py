"""A report on a fused PyTorch operator says what went wrong in terms that its caller can act on."""

import pytest
from support import need_module

import nanpass

torch = need_module("torch")
linalg, functional = torch.linalg, torch.nn.functional


def first(function, *arguments):
    return nanpass.torch.explain(function, *arguments).findings[0]


SOLVERS = {
    "solve_ex": lambda a: linalg.solve_ex(a, torch.ones(2, 3)).result,
    "inv_ex": lambda a: linalg.inv_ex(a).inverse,
    "slogdet": lambda a: linalg.slogdet(a).logabsdet,
    "solve_triangular": lambda a: linalg.solve_triangular(a, torch.ones(2, 3, 1), upper=True),
    "cholesky_solve": lambda a: torch.cholesky_solve(torch.ones(2, 3, 1), a),
    "lu_solve": lambda a: linalg.lu_solve(*linalg.lu_factor_ex(a)[:2], torch.ones(2, 3, 1)),
}


@pytest.mark.parametrize("solver", SOLVERS)
def test_a_singular_matrix_is_called_so(solver):
    matrices = torch.diag_embed(torch.tensor([[1.0, 1, 1], [2, 0, 1]]))
    assert first(SOLVERS[solver], matrices).message == "the matrix is singular: pivot 1 is 0"


@pytest.mark.filterwarnings("ignore:.*degrees of freedom")
@pytest.mark.parametrize("spread", [torch.var, torch.std, torch.var_mean, torch.std_mean])
def test_the_spread_of_one_element_needs_no_epsilon(spread):
    assert "correction=0" in first(spread, torch.ones(1)).hint


@pytest.mark.parametrize("image", [(), (2, 2)])
def test_a_loss_whose_targets_are_all_ignored_needs_no_epsilon(image):
    finding = first(functional.cross_entropy, torch.zeros(2, 3, *image), torch.full((2, *image), -100))
    assert "every target is ignored" in finding.hint


def test_a_fused_division_by_an_operand_may_take_an_epsilon():
    assert "epsilon" in first(lambda x: torch.addcdiv(x, x, x), torch.zeros(2)).hint


def test_a_number_that_is_read_out_is_named_by_its_line():
    (link,) = first(lambda x: print((x / x).item()), torch.zeros(())).chain
    assert link.message.startswith("NaN reaches the result read out at test_torch_words.py:")


def test_a_sum_of_one_value_is_no_step():
    finding = first(lambda x: x.sum(1).log(), torch.tensor([[1.0], [0]]))
    assert [link.event for link in finding.cause.path] == ["move"]


def at_0(values):
    return torch.zeros(len(values), dtype=torch.long)


TRUE_LINES = {
    "add(1, 1, alpha=-2) is -1": lambda x: torch.add(x, x, alpha=-2).log(),
    "sub(1, 1, alpha=3) is -2": lambda x: x.clone().sub_(x, alpha=3).log(),
    "div(1, -3, rounding_mode='floor') is -1": lambda x: x.div(-3, rounding_mode="floor").log(),
    "round(4, decimals=-1) is 0": lambda x: (x * 4).round(decimals=-1).log(),
    "the sum of 2 values is 1.25": lambda x: (x * 0.75).scatter_add(0, at_0(x), x * 0.5).acos(),
    "the weighted sum of 2 values is -2": lambda x: x.index_add(0, at_0(x), x, alpha=-3).log(),
    "a reduction (operands up to 3e38)": lambda x: x.index_add(0, at_0([0, 0]), x.repeat(2) * 3e38),
    "a sum of 1 product and a bias is -2": lambda x: torch.conv1d(x[None], x[None, None], -3 * x).log(),
}


@pytest.mark.parametrize("line", TRUE_LINES)
def test_a_line_says_all_that_was_computed(line):
    assert line in str(nanpass.torch.explain(TRUE_LINES[line], torch.ones(1)))
