import runpy

from support import ROOT


def test_the_page_lists_what_the_tables_hold():
    script = runpy.run_path(str(ROOT / "docs" / "generate_supported_ops.py"))
    page = script["PAGE"].read_text(encoding="utf-8")
    assert "stablehlo.infeed" in script["ops_in_page"](page)
    assert script["updated"](page, script["ops_in_page"](page)) == page, "run docs/generate_supported_ops.py"
