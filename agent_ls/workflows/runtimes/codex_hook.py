"""The hook that Codex runs before each tool call. It posts the call to the bridge, and prints the decision.

It runs under `python -I -S`, so it can import only the standard library.
"""

import os
import sys
from http.client import HTTPConnection

if __name__ == "__main__":
    address, _, token = os.environ["AGENT_LS_BRIDGE"].removeprefix("http://").partition("/")
    connection = HTTPConnection(address)
    connection.request("POST", f"/{token}/hook", sys.stdin.buffer.read())
    response = connection.getresponse()
    sys.stdout.buffer.write(response.read())
    sys.exit(0 if response.status == 200 else 2)
