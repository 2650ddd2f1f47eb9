"""The wire formats that agents, judges and the simulated user share."""

import sys

# Where click and rich are installed, as they are with us, httpx imports them for its own command line.
# That takes longer than the rest of it. httpx treats this entry as it does their absence.
if "httpx" not in sys.modules:
    sys.modules["httpx._main"] = None  # type: ignore[assignment]
