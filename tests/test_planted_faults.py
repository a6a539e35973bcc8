"""The fuzzer against passes that are known to be wrong."""

import pytest
from planted import FAULTS, variants
from planted.hoisting import SOUND
from planted.search import CASES, first_finding

from jitir.testing import check_pass
from jitir.tools.fuzz.judge import Judge
from jitir.tools.fuzz.reducer import shrunk


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_is_found_and_shrunk_and_never_proved_right(name):
    campaign, number, finding, _ = first_finding(*FAULTS[name])
    assert number < CASES and finding.kind in FAULTS[name][1]
    case, finding = shrunk(campaign.case(number), finding, campaign.judge)
    assert case.size <= 15
    assert campaign.judge(case) == finding
    if finding.kind == "behaviour":
        pytest.importorskip("z3", reason="it was found and shrunk, but the prover needs the extra `prove`")
        assert_never_proved(case, name)


def assert_never_proved(case, name):
    """With no samples, the solver alone must find the inputs. It knows nothing of floats, so there it may not."""
    from jitir.prover.proof import Verdict, prove

    after = Judge().result(case.steps[0], case.program, case)
    proof = prove(case.program.kernels[0], after.kernels[0], samples=0)
    is_about_floats = "f32" in str(case.program.kernels[0])
    assert proof.verdict is Verdict.REFUTED or (is_about_floats and proof.verdict is Verdict.UNKNOWN), name


@pytest.mark.filterwarnings("ignore:parts of")
@pytest.mark.parametrize("sound", [*SOUND, variants.SOUND], ids=lambda each: each.name)
def test_the_same_passes_without_a_fault_give_no_finding(sound):
    check_pass(sound, cases=100)
