import pytest


@pytest.fixture
def ghost(lab):
    """One ghost in scsi5 of worker-1, among live disks, that nothing speaks against."""
    return lab.load("healthy").leave_ghost("worker-1")
