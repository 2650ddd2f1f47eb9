"""Prints the email address and the order number in a message, as JSON."""

import json
import re
import sys

message = sys.stdin.read()
email = re.search(r"[\w.]+@\w+(\.\w+)+", message)
order = re.search(r"order (\d+)", message)
print(json.dumps({"email": email and email[0], "order": order and order[1]}))
