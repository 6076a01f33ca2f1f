"""One real Ray on this machine serves all the checks, since it takes seconds to start."""

import importlib.util
import os
from pathlib import Path

import numpy as np
import pytest

from cli import models
from cli.test_batch import assert_a_fatal_record_costs_only_itself, assert_survives_a_killed_worker
from delegant_cli.batch import BatchRunner, run_batch
from delegant_cli.batch.engines import ray_session


@pytest.mark.skipif(not importlib.util.find_spec("ray"), reason="needs the ray extra")
def test_on_a_local_ray(installed, tmp_path, capsys):
    with ray_session("local", cpus=2) as ray:
        assert [node["NodeManagerAddress"] for node in ray.nodes()] == ["127.0.0.1"]
        seen = ray.get(ray.remote(lambda: (os.environ["RAY_USAGE_STATS_ENABLED"], Path.home())).remote())
        assert seen == ("0", Path.home())

        log = tmp_path / "log"
        runner = BatchRunner(models.doubling(), delegates=[("plain", {"log": log})], use_jit=False)
        items = [{"id": i, "x": np.full(3, i, np.float32)} for i in range(40)]
        results = (
            ray.data.from_items(items, override_num_blocks=8).map_batches(runner, batch_size=5).take_all()
        )
        assert sorted((row["id"], row["y"][0], row["error"]) for row in results) == [
            (i, 2 * i, "") for i in range(40)
        ]
        creators = log.read_text().split()
        assert len(creators) == len(set(creators))

        capsys.readouterr()
        assert_survives_a_killed_worker(tmp_path, ray="local")
        assert not capsys.readouterr().out

        assert_a_fatal_record_costs_only_itself(tmp_path, ray="local")

        with pytest.raises(RuntimeError, match="unresolved custom op: Mystery"):
            run_batch(models.chain("Mystery"), tmp_path / "in.parquet", ray="local")

        psutil = importlib.import_module("psutil")  # Ray brings a copy.
        [raylet] = [child for child in psutil.Process().children() if child.name() == "raylet"]
        started = [p for p in psutil.Process().children() if f"{os.sep}ray{os.sep}" in " ".join(p.cmdline())]
        started += raylet.children(recursive=True)
        sockets = [c for c in psutil.net_connections() if c.pid in {process.pid for process in started}]
        assert {c.laddr.ip.removeprefix("::ffff:") for c in sockets} == {"127.0.0.1"}
    assert not psutil.wait_procs(started, timeout=30)[1]
