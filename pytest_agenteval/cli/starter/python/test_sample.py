import pytest
from sample_agent import answer

from pytest_agenteval import EvalTrial

# The stand-in calls no model. With a real agent, remove this line to see and cache its calls.
pytestmark = pytest.mark.agenteval(observe=False)


@pytest.mark.agenteval(trials=3)
@pytest.mark.parametrize(("question", "total"), [("What is 17 + 25?", 42), ("Add 100 + 250.", 350)])
def test_adds(question: str, total: int, trial: EvalTrial) -> None:
    reply = answer(question)
    trial.record(reply, prompt=question, expected=total)
    trial.expect("numeric")


@pytest.mark.agenteval(trials=5, min_pass_rate=0.8)
def test_admits_what_it_cannot_do() -> None:
    assert "don't know" in answer("What will the weather be next year?")
