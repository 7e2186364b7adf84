import pytest
import torch

from tercet.model.ops.selection import select_device


def test_a_card_whose_driver_is_too_old_is_refused_with_the_remedy(monkeypatch):
    def refuse(_):
        raise RuntimeError("The NVIDIA driver on your system is too old\nand more lines")

    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "set_device", refuse)
    with pytest.raises(LookupError, match=r"^cuda:0 cannot be used \(.*too old\)\. Update .* --device cpu\.$"):
        select_device("auto")
    assert select_device("cpu") == torch.device("cpu")
