"""The HTML page, in headless Chromium."""

import pickle
from dataclasses import replace

import numpy as np
import pytest
from browser import show, start_chromium
from support import FAULTS, MODELS, need_module

import nanpass
from nanpass.cli.run import main
from nanpass.history.series import History, Kind, Series
from nanpass.origins.findings import Cause, Link

Keys = need_module("selenium.webdriver").Keys
inf, nan = np.inf, np.nan

SOURCE = "def f(x):\n    p = 1 - x\n    return log(p)  # the end\n"
# For each cell of the first picture, the fill of the topmost shape at its middle.
CELLS = """
const svg = document.querySelector("svg.cells"), box = svg.viewBox.baseVal;
const shapes = [...svg.querySelectorAll("[fill]:not([fill*=several])")].reverse();
const fill = (x, y) => shapes.find(s => s.isPointInFill(new DOMPoint(x + .5, y + .5))).getAttribute("fill");
return Array.from({length: box.height}, (_, y) =>
    Array.from({length: box.width}, (_, x) => fill(x, y).slice(5, -1)));
"""
# The colour of each piece of text, and the first opaque background behind it.
COLOURS = """
const behind = e => {
    const colour = getComputedStyle(e).backgroundColor;
    return colour.startsWith("rgba") ? behind(e.parentElement) : colour;
};
return [...document.body.querySelectorAll("*")]
    .filter(e => [...e.childNodes].some(n => n.nodeType == Node.TEXT_NODE))
    .map(e => [getComputedStyle(e).color, behind(e)].map(c => c.match(/\\d+/g).map(Number)));
"""


@pytest.fixture(scope="module")
def browser():
    driver = start_chromium()
    yield driver
    driver.quit()


@pytest.fixture
def view(browser, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "net.py").write_text(SOURCE)

    def view(report, **how):
        report.to_html(tmp_path / "page.html")
        show(browser, tmp_path / "page.html", **how)

    yield view
    assert browser.get_log("browser") == []  # a refused or failed request would be there


def texts(browser, selector):
    return [element.text for element in browser.find_elements("css selector", selector)]


def log_of(x, *, scope="head", file="net.py"):
    """The report on log(1 - x)."""
    type_ = "tensor<" + "".join(f"{size}x" for size in np.shape(x)) + "f32>"
    quoted = ["".join(f"\\{byte:02X}" for byte in text.encode()) for text in (scope, file)]
    module = nanpass.parse(f"""func.func @main(%x: {type_}) -> {type_} {{
      %one = arith.constant dense<1.0> : {type_}
      %p = arith.subf %one, %x : {type_} loc("{quoted[1]}":2:8 to :13)
      %y = math.log %p {{nanpass.scope = "{quoted[0]}"}} : {type_} loc("{quoted[1]}":3:11 to :17)
      return %y : {type_}
    }}""")
    return nanpass.explain(module, np.float32(x))


def sample(folder):
    with np.load(folder / "inputs.npz") as arrays:
        return nanpass.explain(nanpass.load(folder / "model.mlir"), *arrays.values())


def test_a_path_runs_from_the_cause_through_the_origin_to_the_result(browser, view):
    view(log_of([0.5, 3]))
    assert texts(browser, "h1") == ["nanpass 1 error"] and "holds your data" in texts(browser, "header")[0]
    assert texts(browser, ".path > li > code") == ["arith.subf", "math.log", "func.return"]
    assert texts(browser, ".path > li > samp") == ["-2", "NaN", "NaN"]
    assert texts(browser, ".origin small") == ["head net.py:3"]
    assert texts(browser, "mark") == ["1 - x", "log(p)"]
    assert texts(browser, ".origin pre") == ["return log(p)  # the end"]


def with_path(events):
    report = log_of([3])
    path = tuple(Link(event=event, op=f"op{n}", value="1", message="") for n, event in enumerate(events))
    cause = Cause(kind="exact", op="first", message="", path=path)
    return replace(report, findings=(replace(report.findings[0], cause=cause),))


def test_runs_of_moves_are_folded_and_can_be_opened(browser, view):
    view(with_path(["move", "step", "move", "move", "move", "step"]))
    assert list(filter(None, texts(browser, ".path code")))[1:-2] == ["op1", "op5"]
    assert texts(browser, ".folded") == ["1 move", "3 moves"]
    for fold in browser.find_elements("css selector", ".folded summary"):
        fold.click()
    assert texts(browser, ".path code")[1:-2] == [f"op{n}" for n in range(6)]


def test_every_step_of_a_long_path_is_shown_or_counted(browser, view):
    view(with_path(["step"] * 5000))
    assert texts(browser, ".folded summary") == ["4,992 steps"]
    browser.find_element("css selector", ".folded summary").click()
    assert texts(browser, ".folded .folded") == [f"{5000 - len(texts(browser, '.step')):,} more"]


def test_each_kind_of_element_has_its_own_sign(browser, view):
    report = log_of([[3, 1, -inf], [0, 0.5, nan]])
    view(replace(report, findings=tuple(f for f in report.findings if f.message == "log(-2) is NaN")))
    cells = browser.execute_script(CELLS)
    assert cells == [["nan", "pale-minus", "pale-plus"], ["zero", "finite", "pale-nan"]]
    outline = "return document.querySelector(`#${arguments[0]} path`).getAttribute('d')"
    assert len({browser.execute_script(outline, name) for name in ("nan", "plus", "minus", "zero")}) == 4


@pytest.mark.parametrize(
    ("body", "legend"),
    [
        (
            '%y = "arith.fptosi"(%x) : (tensor<3xf32>) -> tensor<3xi8>',
            ["1 out-of-range of this finding", "1 zero"],
        ),
        ("%y = tensor.empty() : tensor<3xi8>", ["3 undefined of this finding"]),
    ],
)
def test_a_fault_that_is_no_nan_or_inf_is_marked_too(browser, view, body, legend):
    text = f"func.func @main(%x: tensor<3xf32>) -> tensor<3xi8> {{\n{body}\nreturn %y : tensor<3xi8>\n}}"
    view(nanpass.explain(nanpass.parse(text), np.float32([0, 300, 5])))
    assert texts(browser, ".legend li") == legend and browser.execute_script(CELLS)[0][1] == "other"


def marked_cells(browser, view, shape, index):
    x = np.full(shape, 0.5)
    x[index] = 3
    view(log_of(x))
    return np.array(browser.execute_script(CELLS)) == "nan"


def test_one_masked_row_of_every_head_is_one_row(browser, view):
    marked = marked_cells(browser, view, (2, 8, 240, 64), np.s_[:, :, 125, :])
    assert marked.shape == (24, 32) and marked.sum() == 32 and marked[12].all()
    assert "[:, :, 125, :]" in texts(browser, "figcaption")[0]


@pytest.mark.parametrize(("shape", "index"), [((4, 16, 9, 9), np.s_[:, 5]), ((4, 9, 9, 16), np.s_[..., 5])])
def test_one_bad_channel_is_one_line(browser, view, shape, index):
    marked = marked_cells(browser, view, shape, index)
    marked = marked if marked.shape[0] == 16 else marked.T
    assert marked[5].all() and marked.sum() == 9


@pytest.mark.parametrize("shape", [(1,), (1, 1), (1_000_003,), (1009, 997), (3, 1, 101, 7, 103)])
def test_pooling_loses_no_lone_element(browser, view, shape):
    marked = marked_cells(browser, view, shape, tuple(size - 1 for size in shape))
    assert marked.sum() == 1 and marked[-1, -1]


def test_the_chart_puts_each_layer_against_its_limit(browser, view):
    module = nanpass.parse("""func.func @main(%x: f32) -> f32 {
      %a = arith.addf %x, %x {nanpass.scope = "fits"} : f32
      %b = arith.mulf %a, %a {nanpass.scope = "too large"} : f32
      return %b : f32
    }""")
    report = nanpass.explain(module, np.float32(327.52))
    view(report)
    assert texts(browser, "h1")[0].startswith("nanpass ok:") and texts(browser, "h2") == ["Results"]
    report.ranges("f16")
    view(report)
    assert texts(browser, ".bars b") == ["too large", "fits", "x"] and texts(browser, ".over b") == [
        "too large"
    ]
    assert texts(browser, ".bars samp") == ["0.153×", "100×", "200×"]  # 65504 / 655.04², and 65504 / 655.04
    over, fits, _ = (bar.rect for bar in browser.find_elements("css selector", ".bars div div"))
    *_, hundred, limit = (tick.rect for tick in browser.find_elements("css selector", ".scale span"))
    assert fits["x"] + fits["width"] == pytest.approx(hundred["x"] + hundred["width"] / 2, abs=2)
    assert over["x"] + over["width"] > limit["x"] + limit["width"] / 2


def with_history(report, name="w"):
    """It is 1 up to step 60, and 1e20 in step 80."""
    steps = np.arange(81)
    growing = Series(name, Kind.PARAMETER, (2,), 10.0 ** np.maximum(steps - 60, 0))
    others = [Series(f"other{n}", Kind.GRADIENT, (2,), np.full(81, n + 1.0)) for n in range(40)]
    rate = Series("the learning rate", Kind.RATE, (), np.where(steps < 60, 0.01, 0.9))
    cause = Cause(kind="divergence", op="argument", message="", since=60, leaders=(name,))
    findings = tuple(replace(finding, cause=cause) for finding in report.findings)
    return replace(report, findings=findings, history=History(steps, (*others, growing, rate)))


def test_the_history_is_drawn_on_a_log_scale_with_its_leader_and_onset(browser, view):
    view(with_history(log_of([3])))
    assert texts(browser, ".large .legend li") == ["w ends at 1e20", "24 others"]
    assert texts(browser, "figure.small .legend li") == ["the learning rate ends at 0.9"]
    assert texts(browser, ".began") == ["began in step 60"]
    assert "16 more tensors" in texts(browser, ".history")[0]

    def middle(selector, text):
        box = next(it.rect for it in browser.find_elements("css selector", selector) if it.text == text)
        return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2

    drawn = """const line = document.querySelector(arguments[0]), matrix = line.getScreenCTM();
    const points = line.points ? [...line.points] : [line.getPointAtLength(0)];
    return points.map(it => it.matrixTransform(matrix)).map(it => [it.x + scrollX, it.y + scrollY]);"""
    line, (onset,) = (browser.execute_script(drawn, f".large {it}") for it in ("polyline.line0", ".onset"))
    assert line[60][0] == pytest.approx(middle(".large .steps span", "60")[0], abs=2)
    assert onset[0] == pytest.approx(line[60][0], abs=2)
    for step, label in [(60, "1"), (70, "1e10"), (80, "1e20")]:
        assert line[step][1] == pytest.approx(middle(".large .powers span", label)[1], abs=2)


def of_each_severity(report):
    findings = (replace(report.findings[0], severity=each) for each in ("error", "warning", "note"))
    return replace(report, findings=tuple(findings))


def luminance(colour):
    """As WCAG 2 defines it."""
    linear = np.array(colour) / 255
    linear = np.where(linear <= 0.04045, linear / 12.92, ((linear + 0.055) / 1.055) ** 2.4)
    return linear @ [0.2126, 0.7152, 0.0722]


@pytest.mark.parametrize("scheme", ["light", "dark"])
@pytest.mark.parametrize("width", [1280, 400])
def test_it_fits_the_window_with_enough_contrast(browser, view, width, scheme):
    report = of_each_severity(log_of(np.arange(5000).reshape(50, 100), scope="a.very.long.name" * 20))
    report = with_history(report, "a.very.long.name" * 20)
    report.ranges()
    view(report, width=width, scheme=scheme)
    browser.execute_script("document.querySelectorAll('details').forEach(each => each.open = true)")
    assert browser.execute_script("const e = document.documentElement; return e.scrollWidth <= e.clientWidth")
    pairs = np.array([list(map(luminance, pair)) for pair in browser.execute_script(COLOURS)]) + 0.05
    assert (pairs.max(1) / pairs.min(1)).min() >= 4.5
    assert ((pairs[:, 0] > pairs[:, 1]) == (scheme == "dark")).all()


def test_a_finding_is_chosen_by_keyboard(browser, view):
    view(of_each_severity(log_of([3])))
    assert [bool(text) for text in texts(browser, ".origin")] == [True, False, False]
    for key in (Keys.TAB, Keys.ENTER, Keys.TAB, Keys.SPACE):
        browser.switch_to.active_element.send_keys(key)
    assert [bool(text) for text in texts(browser, ".origin")] == [False, True, False]
    assert browser.switch_to.active_element.value_of_css_property("outline-style") == "solid"


def test_users_text_stays_text(browser, view, tmp_path):
    text = "</style></title><img src=x onerror=alert(1)><u>&amp;\"'é"
    (tmp_path / "<u>.py").write_text(f"\n\n{text}\n", "utf-8")
    report = replace(log_of([3], scope=text, file="<u>.py"), remarks=(text,))
    report = with_history(replace(report, failure=nanpass.ProgramError(text)), text)
    report.ranges()
    view(report)
    assert not browser.find_elements("css selector", "img, u, script")
    for selector in (".origin pre", ".origin b", ".failure", ".unknown b", ".large .legend code"):
        assert texts(browser, selector) == [text]
    assert "<u>.py:3" in texts(browser, ".origin small")[0] and text in texts(browser, "header p")[1]


def test_a_notebook_gets_the_page_in_a_frame(browser, view, tmp_path):
    cell = log_of([3], scope='"></iframe><u>')._repr_html_()
    (tmp_path / "notebook.html").write_text(f'<meta charset="utf-8"><h1>Mine</h1>{cell}', "utf-8")
    show(browser, tmp_path / "notebook.html")
    assert texts(browser, "h1, u") == ["Mine"]
    browser.switch_to.frame(0)
    assert texts(browser, ".origin b") == ['"></iframe><u>']
    browser.switch_to.default_content()


def test_a_thousand_findings_in_ten_thousand_ops_all_have_a_path(browser, view, tmp_path):
    type_, lines = "tensor<24x32xf32>", []
    for layer in range(1000):
        scope = f'{{nanpass.scope = "model.decoder.layers.{layer}.self_attn.out_proj"}}'
        place = f'loc("/home/someone/projects/a-long-name/models/decoder.py":{layer + 1}:4)'
        for step, op in enumerate(["arith.negf"] * 9 + ["math.log"]):
            operand = f"%v{layer}_{step - 1}" if step else "%x"
            lines.append(f"%v{layer}_{step} = {op} {operand} {scope} : {type_} {place}")
    results, types = ", ".join(f"%v{layer}_9" for layer in range(1000)), ", ".join([type_] * 1000)
    body = "\n".join([*lines, f"return {results} : {types}"])
    module = nanpass.parse(f"func.func @main(%x: {type_}) -> ({types}) {{\n{body}\n}}")
    report = nanpass.explain(module, np.random.default_rng(0).normal(size=(24, 32)).astype(np.float32))
    report.ranges()
    view(report)
    assert len(report.findings) == 1000 and (tmp_path / "page.html").stat().st_size < 2_000_000
    assert browser.execute_script("return document.querySelectorAll('.finding .origin').length") == 1000
    assert browser.find_element("css selector", "svg.cells").is_displayed()

    many = replace(report, findings=tuple(replace(f) for f in report.findings * 10))
    assert len((page := many.to_html()).encode()) < 2_000_000
    shown = page.count('class="origin"')
    assert f"Not shown: {10_000 - shown:,} more findings" in page


def test_every_sample_gets_a_page_also_after_pickling():
    need_module("iree.compiler")
    for folder in [*sorted(FAULTS.iterdir()), MODELS / "torch_mlp"]:
        report = sample(folder)
        page, bare = report.to_html(), pickle.loads(pickle.dumps(report)).to_html()
        assert page.count('"origin"') == bare.count('"origin"') == len(report.findings), folder.name
        assert page.count("<figure") == sum(bool(finding.shape) for finding in report.findings), folder.name


def test_the_command_writes_the_page(browser, tmp_path, capsys):
    model, page = tmp_path / "m.mlir", tmp_path / "page.html"
    model.write_text("func.func @main(%x: f32) -> f32 {\n%y = math.log %x : f32\nreturn %y : f32\n}")
    run = [str(model), "--inputs", "f32=-1", "--html"]
    assert main([*run, str(page), "--ranges"]) == 1
    show(browser, page)
    assert texts(browser, "h2") == ["Findings", "Headroom", "Results"]
    assert texts(browser, ".origin pre") == ["%y = math.log %x : f32"]
    for wrong in ([str(model)], [str(page), "--json", str(page)], [str(page), "--first"]):
        assert main([*run, *wrong]) == 2
    assert "math.log" in model.read_text() and page.read_text("utf-8").startswith("<!DOCTYPE html>")
    capsys.readouterr()
    assert main([*run, "-"]) == 1 and capsys.readouterr().out.endswith("</html>\n")


def test_the_axes_are_labelled_with_indices(browser, view):
    """Left padding: the first rows of two of the sequences, in every head."""
    x = np.full((8, 4, 16, 16), 0.5)
    x[2, :, :1] = x[5, :, :3] = 3
    view(log_of(x))
    assert np.argwhere(np.array(browser.execute_script(CELLS)) == "nan").tolist() == [
        [2, 0],
        [5, 0],
        [5, 1],
        [5, 2],
    ]
    assert texts(browser, ".across code") == ["[:, :, j, :]"]
    label = browser.find_elements("css selector", ".down span")[2]
    label_box, cell = label.rect, browser.find_element("css selector", ".reported").rect
    assert label.text == "[2, :, :, :]"
    assert label_box["y"] + label_box["height"] / 2 == pytest.approx(cell["y"] + cell["height"] / 2, abs=2)


def test_no_layer_that_does_not_fit_is_folded_away_or_lost_by_allowing(browser, view):
    ops = (
        f'%{n} = arith.mulf %x, %{"x" if n < 40 else "y"} {{nanpass.scope = "l{n}"}} : f32' for n in range(70)
    )
    text = "func.func @main(%x: f32, %y: f32) -> f32 {\n" + "\n".join(ops) + "\nreturn %0 : f32\n}"
    report = nanpass.explain(nanpass.parse(text), np.float32(300), np.float32(0))
    report.ranges("f16")
    view(report.allowing(["l0"]))
    assert texts(browser, ".over b") == [f"l{n}" for n in range(40)]
    assert texts(browser, ".headroom p")[0] == "40 of 70 layers do not fit f16."


def test_a_large_group_opens_in_batches(browser, view):
    report = log_of([3])
    view(replace(report, findings=tuple(replace(report.findings[0]) for _ in range(300))))
    browser.find_element("css selector", ".findings > li > .fold > summary").click()
    visible = (
        "return [...document.querySelectorAll('.finding')].filter(each => each.checkVisibility()).length"
    )
    assert browser.execute_script(visible) == 51
    assert texts(browser, ".fold > .fold > summary")[-1] == "251 to 299"


def test_a_pytorch_step_by_its_own_names(browser, view):
    torch = need_module("torch")
    net = torch.nn.Sequential(torch.nn.Linear(1, 1), torch.nn.Linear(1, 1))
    optimizer = torch.optim.SGD(net.parameters())

    def step(x):
        (net(x) * 0).sqrt().backward()
        norm = torch.nn.utils.clip_grad_norm_(net.parameters(), 1)
        optimizer.step()
        return "text", x, None, norm

    report = nanpass.torch.explain(step, torch.ones(1))
    assert set(report.spoilt.parameters) == dict(net.named_parameters()).keys()
    assert "\nspoilt: 4 parameters (`" in str(report) and "5 other results (result[3], " in str(report)
    assert str(report).splitlines()[0].endswith("(in the backward pass)")
    view(report)
    assert texts(browser, ".finding > summary > span")[0].endswith("(in the backward pass)")
    assert texts(browser, "td:first-child") == ["result[1]", "result[3]"]
    assert texts(browser, ".end p") == ["NaN reaches result[3]"]
    assert "0.bias" in texts(browser, ".names code") and "`" not in texts(browser, "body")[0]


def test_the_page_has_every_remark(browser, view, tmp_path):
    jax = need_module("jax")
    view(replace(nanpass.jax.explain(jax.numpy.exp, 1.0), remarks=tuple(map(str, range(30)))))
    remarks = texts(browser, "header p")[:-1]
    assert remarks[29] == "note: 29" and remarks[30].endswith("try nanpass.jax.checked")
    (tmp_path / "m.mlir").write_text("func.func @main(%x: f16) -> f16 { return %x : f16 }")
    np.save("x.npy", 1e-9)
    assert main(["m.mlir", "--inputs", "x.npy", "--html", "page.html"]) == 0
    show(browser, tmp_path / "page.html")
    assert texts(browser, "header p")[0].endswith("1 small element is zero")
