from delegant_conformance import conform


def test_the_jit_passes_the_kit():
    report = conform("jit", cases=1)
    assert report.passed, "\n".join(map(str, report.failures))
    assert {check.status for check in report.checks} == {"passed"}
    assert set(report.ops["CONV_2D"]) >= {"float32", "uint8", "int8", "float32-int8"}
