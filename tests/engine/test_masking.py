from cloudsync import REMOVE, Exactly
from cloudsync.specs.masking import masked
from cloudsync.vsphere import DistributedPortGroup, Nic, WindowsCustomization


def test_text_below_a_secret_s_name_is_masked_at_any_depth():
    settings = [{"name": "API_TOKEN", "value": "hunter2"}, {"name": "MODE", "value": "fast"}]
    body = Exactly({"secrets": {"db": ("hunter2",)}, "settings": settings, "old": REMOVE})
    assert masked("body", body) == {
        "secrets": {"db": ["***"]},
        "settings": [{"name": "API_TOKEN", "value": "***"}, {"name": "MODE", "value": "fast"}],
        "old": None,
    }


def test_parts_become_plain_data_and_references_their_labels():
    nic = Nic(slot=1, network=DistributedPortGroup(name="net"))
    assert masked("nics", (nic,)) == [{"slot": 1, "network": "port group net"}]
    windows = WindowsCustomization(admin_password="hunter2", run_once=["hunter2"])
    assert "hunter2" not in repr(masked("customization", windows))
