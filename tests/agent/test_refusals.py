import datetime
import ipaddress
import stat
import subprocess
import sys
from contextlib import closing

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from boardfit import DeviceError, InputError, devices
from boardfit.devices import requests
from boardfit.devices.client import Blob
from boardfit.devices.endpoint import Refused
from boardfit.spec.profile import Profile
from boardfit_core import archive, wire
from tests.agent.processes import BRIEF, Agent


def failed_start(*arguments):
    command = [sys.executable, "-m", "boardfit_agent", *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert done.returncode == 2 and "Traceback" not in done.stderr
    return done.stderr


def request_for(files, **plan):
    blob = Blob.of(b"weights")
    subject = wire.Subject(
        files=[wire.File(path=path, sha256=blob.sha256) for path in files],
        target=requests.target_of(Profile()),
        inputs_sha256=[blob.sha256],
    )
    request = wire.MeasureRequest(subjects=[subject], plan=requests.plan_of(BRIEF, in_turn=False))
    request.plan.MergeFrom(wire.Plan(**plan))
    return blob, request


def self_signed(folder):
    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "agent")])
    now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
        .add_extension(x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))]), False)
        .sign(key, hashes.SHA256())
    )
    folder.mkdir()
    pem = serialization.Encoding.PEM
    (folder / "cert.pem").write_bytes(certificate.public_bytes(pem))
    (folder / "key.pem").write_bytes(
        key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    )
    return folder / "cert.pem", folder / "key.pem"


def test_every_call_needs_the_token_which_only_its_owner_can_read(agent):
    blob, request = request_for(["model.onnx"])
    with closing(agent.client(token="x" * 43)) as stranger:
        for call, argument in [
            (stranger.describe, wire.DescribeRequest()),
            (stranger.send, [blob]),
            (stranger.measure, request),
        ]:
            with pytest.raises(Refused, match="refused the token"):
                call(argument)

    assert stat.S_IMODE((agent.home / "token").stat().st_mode) == 0o600
    assert agent.token not in " ".join(agent.process.cmdline())


@pytest.mark.parametrize(
    ("blob", "message"),
    [
        (Blob("0" * 64, 5, b"other"), "does not match its hash"),
        (Blob(Blob.of(b"whole").sha256, 5, b"who"), "3 of 5 bytes arrived"),
        (Blob("1" * 64, 2, b"longer"), "ran past the 2 bytes"),
        (Blob("2" * 64, 3 * 10**9, b""), "over the agent's cap of 2,000 MB"),
        (Blob("../token", 1, b"x"), "not a SHA-256 hash"),
    ],
)
def test_a_bad_upload_is_refused_and_not_stored(agent, client, blob, message):
    with pytest.raises(InputError, match=message):
        client.send([blob])
    assert not (agent.home / "files" / blob.sha256.replace("..", "x")).exists()


@pytest.mark.parametrize("side_file", ["../weights.bin", "/weights.bin", "a/../../weights.bin", ""])
def test_a_side_file_outside_the_models_folder_is_refused(client, side_file):
    blob, request = request_for(["model.onnx", side_file])
    client.send([blob])
    with pytest.raises(InputError, match="outside its own folder"):
        client.measure(request)


@pytest.mark.parametrize("plan", [{"max_s": 1e6}, {"min_s": float("nan")}, {"streams": 65}, {"min_samples": 10**9}])
def test_a_plan_past_the_limits_is_refused(client, plan):
    with pytest.raises(InputError, match="the agent takes"):
        client.measure(request_for(["model.onnx"], **plan)[1])


def test_a_second_agent_cannot_share_a_port(agent, tmp_path):
    assert "could not listen" in failed_start("--home", tmp_path, "--listen", f"127.0.0.1:{agent.port}")


def test_neither_end_goes_beyond_loopback_without_tls(agent, tmp_path):
    assert "without TLS" in failed_start("--home", tmp_path, "--listen", "board.invalid:7443")
    with pytest.raises(InputError, match="in the clear"), devices.connect(agent.profile(address="board.invalid:7443")):
        pass


def test_an_agent_from_its_zip_serves_over_tls_to_those_who_trust_its_certificate(tmp_path, small):
    certificate, key = self_signed(tmp_path / "own")
    other, _ = self_signed(tmp_path / "other")
    (tmp_path / "agent.zip").write_bytes(archive.contents())
    options = ["--certificate", certificate, "--key", key]
    with Agent(tmp_path / "home", *options, launcher=[sys.executable, tmp_path / "agent.zip"]) as agent:
        with devices.connect(agent.profile(certificate=certificate)) as device:
            assert device.measure(small, BRIEF).device.agent_build == archive.build()
        for trusted in (other, None):
            with pytest.raises(DeviceError, match="could not be reached"):
                devices.connect(agent.profile(certificate=trusted)).__enter__()


def test_a_token_file_saved_on_windows_works(agent, tmp_path):
    (tmp_path / "token.txt").write_bytes(b"\xef\xbb\xbf" + agent.token.encode() + b"\r\n")
    with devices.connect(agent.profile(token_file=tmp_path / "token.txt")) as device:
        assert device.info.hardware.cpu_count >= 1
