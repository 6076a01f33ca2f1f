import re
from pathlib import Path

import numpy as np

from delegant import GraphBuilder

ROOT = Path(__file__).parents[2]


def test_its_programs_run(tmp_path, monkeypatch):
    builder, names = GraphBuilder(), {"image": np.float32([[1, -2]])}
    (tmp_path / "model.tflite").write_bytes(builder.to_bytes(builder.op("NEG", builder.input((1, 2)))))
    monkeypatch.chdir(tmp_path)
    for program in re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL):
        exec(program, names)
    assert names["scores"].tolist() == [[-1, 2]]
    extended = names["interpreter"]
    extended.allocate_tensors()
    extended.set_tensor(0, names["image"])
    extended.invoke()
    assert [row.owner for row in extended.placement()] == ["negate"]
    assert extended.get_tensor(1).tolist() == [[-1, 2]]


def test_links_in_the_docs_lead_somewhere():
    def anchors(page):
        headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
        return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}

    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("plugins_example/*/README.md")]:
        for path, anchor in re.findall(r"\]\((?!http)([\w./-]*)(?:#([\w-]+))?\)", page.read_text()):
            target = page.parent / path if path else page
            assert target.exists() and (not anchor or anchor in anchors(target)), (
                f"{page.name}: {path}#{anchor}"
            )
