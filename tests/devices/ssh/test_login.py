"""Passwords, against paramiko's own server: a real sshd would check them against this machine's accounts."""

import socket
import threading
from dataclasses import replace

import paramiko
import pytest

from boardfit.devices.endpoint import Refused
from boardfit.devices.ssh import login
from boardfit.spec import events


class TakesAPassword(paramiko.ServerInterface):
    def check_auth_password(self, username, password):
        return paramiko.AUTH_SUCCESSFUL if (username, password) == ("radxa", "s3cret") else paramiko.AUTH_FAILED


@pytest.fixture
def attempt(monkeypatch):
    monkeypatch.setattr(login, "_passwords", {})

    def attempt(host, *typed):
        """Log in, and return what was left untyped."""
        left = list(typed)
        ours, theirs = socket.socketpair()
        with paramiko.Transport(ours) as client, paramiko.Transport(theirs) as server:
            server.add_server_key(paramiko.ECDSAKey.generate())
            server.start_server(threading.Event(), TakesAPassword())
            client.start_client()
            with events.listening(lambda question: left and setattr(question, "answer", left.pop(0))):
                login.log_in(client, host)
            assert client.is_authenticated()
        return left

    return attempt


def test_a_password_is_typed_once_and_then_serves_to_reconnect(host, attempt):
    assert attempt(host, "typo", "s3cret") == []
    assert attempt(host, "unasked") == ["unasked"]
    with pytest.raises(Refused):
        attempt(replace(host, known_as="another.lab"))


def test_wrong_passwords_are_not_repeated_in_the_message(host, attempt):
    with pytest.raises(Refused, match="password was not accepted") as refusal:
        attempt(host, "typo", "typo", "typo", "s3cret")
    assert "typo" not in str(refusal.value)


def test_batch_mode_asks_nothing(host, attempt):
    with pytest.raises(Refused, match=r"ssh-copy-id radxa@rock\.lab"):
        attempt(replace(host, may_ask=False), "s3cret")
