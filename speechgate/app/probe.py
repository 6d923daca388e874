"""The container's health check: `python -m speechgate.app.probe` fails unless /health is 200."""

import os
import ssl
import sys
from contextlib import closing, suppress
from http.client import HTTPConnection, HTTPException, HTTPSConnection


def is_healthy(port: int) -> bool:
    """Try HTTP and then HTTPS, because TLS may come from a flag, which this process cannot see."""
    # The certificate names the public host and not loopback, and nothing private is sent.
    unverified = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    unverified.check_hostname, unverified.verify_mode = False, ssl.CERT_NONE
    for connection in (
        HTTPConnection("127.0.0.1", port),
        HTTPSConnection("127.0.0.1", port, context=unverified),
    ):
        with closing(connection), suppress(OSError, HTTPException):
            connection.request("GET", "/health")
            return connection.getresponse().status == 200
    return False


if __name__ == "__main__":
    sys.exit(not is_healthy(int(os.environ.get("SPEECHGATE_PORT") or 8000)))
