"""Makes self-signed certificates for loopback."""

import subprocess

from tests.support.outside import program

P256 = ("ec", "-pkeyopt", "ec_paramgen_curve:P-256")


def certificate(folder, name="server", algorithm=P256, password=None):
    """The paths of a new certificate and of its key."""
    cert, key = folder / f"{name}.crt", folder / f"{name}.key"
    command = [program("openssl"), "req", "-x509", "-newkey", *algorithm, "-subj", "/CN=localhost"]
    command += ["-addext", "subjectAltName=IP:127.0.0.1", "-out", cert, "-keyout", key]
    command += ["-passout", f"pass:{password}"] if password else ["-nodes"]
    subprocess.run(command, check=True, capture_output=True)
    return cert, key
