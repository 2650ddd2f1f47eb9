"""A stand-in for an async agent that sorts support tickets."""

import asyncio
from dataclasses import dataclass

TEAMS = {"charged": "billing", "invoice": "billing", "crash": "engineering", "password": "accounts"}


@dataclass
class Routing:
    team: str
    is_urgent: bool


async def route(ticket: str) -> Routing:
    await asyncio.sleep(0.01)
    team = next((team for word, team in TEAMS.items() if word in ticket.lower()), "general")
    return Routing(team, is_urgent="!" in ticket)
