import os
import re
import subprocess
import sys
from pathlib import Path

PAGE = Path(__file__).parents[2] / "docs/native-plugins.md"


def test_the_tutorial_builds_and_prints_what_it_says(tmp_path):
    blocks = re.findall(r"```(\w+)\n(.*?)```", PAGE.read_text("utf-8"), re.DOTALL)
    first = dict(reversed(blocks))
    (tmp_path / "squares.c").write_text(first["c"])
    path = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
    subprocess.run(first["sh"], shell=True, cwd=tmp_path, env=os.environ | {"PATH": path}, check=True)
    printed = subprocess.check_output([sys.executable, "-c", first["python"]], cwd=tmp_path, text=True)
    assert printed == first["text"]
