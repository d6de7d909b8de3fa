import os

import pytest


@pytest.fixture(autouse=True)
def _no_waiting_for_the_disk(monkeypatch):
    """No test here cuts the power, and those that pretend to keep their own account of fsyncs."""
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)
