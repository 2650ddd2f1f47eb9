"""The agent gets one ticket wrong, and the suite still meets its gate."""

import pytest
from triage import route

pytestmark = pytest.mark.agenteval(trials=4, observe=False)  # the stand-in calls no model

TICKETS = {
    "double-charge": ("I was charged twice.", "billing"),
    "crash": ("The app crashes when I open it.", "engineering"),
    "locked-out": ("I can't get into my account.", "accounts"),
}


@pytest.mark.parametrize(("ticket", "team"), TICKETS.values(), ids=TICKETS)
async def test_routes(ticket, team, trial):
    routing = await route(ticket)
    trial.record(routing, prompt=ticket)
    assert routing.team == team


async def test_sees_urgency(trial):
    ticket = "Nobody here can reset a password!"
    trial.record(await route(ticket), prompt=ticket, expected={"is_urgent": True})
    trial.expect("json_match")
