import json
import os
import pickle
from pathlib import Path

import pytest
import torch as th
from helpers import BOX

from sb3_latent import Encoder, pretrain_encoder


@pytest.fixture(params=["multiscale", "gentle", "paper"])
def encoder(request):
    return pretrain_encoder(BOX, request.param, max_steps=10)


def test_save_load(encoder):
    encoder.save("new/encoder.pt")
    loaded = Encoder.load("new/encoder.pt")
    states = th.randn(2, 4, 3)
    assert th.equal(loaded(states), encoder(states))
    assert loaded.validation_loss == encoder.validation_loss > 0
    assert pickle.loads(pickle.dumps(encoder)) == loaded


def test_failed_save_leaves_the_old_file(encoder, monkeypatch):
    def raise_disk_full(descriptor):
        raise OSError("No space left on device")

    Path("encoder.pt").write_text("old")
    monkeypatch.setattr(os, "fsync", raise_disk_full)
    with pytest.raises(OSError, match="No space"):
        encoder.save("encoder.pt")
    assert Path("encoder.pt").read_text() == "old"
    assert os.listdir() == ["encoder.pt"]


class DirectoryCreatingPickle:
    def __reduce__(self):
        return os.mkdir, ("unpickled",)


def test_truncated_and_foreign_files(encoder):
    record = encoder.to_record()
    encoded = json.dumps(record).encode()
    wrong_shape = {**record, "weights": {**record["weights"], "bias0": [0.0, 1.0]}}
    foreign = [b"", b"[]", b"{}", pickle.dumps(DirectoryCreatingPickle()), json.dumps(wrong_shape).encode()]
    for contents in [encoded[:-1], encoded[: len(encoded) // 2], *foreign]:
        Path("bad.pt").write_bytes(contents)
        with pytest.raises(ValueError, match=r"bad\.pt is truncated, damaged or not an encoder"):
            Encoder.load("bad.pt")
    assert not Path("unpickled").exists()


def test_newer_format_asks_for_an_upgrade(encoder):
    Path("new.pt").write_text(json.dumps({**encoder.to_record(), "version": 99}))
    with pytest.raises(ValueError, match="Upgrade"):
        Encoder.load("new.pt")


def test_wrong_width(encoder):
    with pytest.raises(ValueError, match="reads 3 channels"):
        encoder(th.zeros(3, 4))
