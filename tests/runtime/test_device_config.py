import pytest

from axfuse.runtime import BoardConfig, DeviceConfig, device_config


def test_a_config_goes_to_plain_data_and_back():
    config = DeviceConfig({"113m": BoardConfig(), "110m": BoardConfig(mvm_limitation=40)})
    assert config.as_spec() == {"110m": {"mvm_limitation": 40}, "113m": {}}
    assert DeviceConfig.from_spec(config.as_spec()) == config
    assert (config.for_model("110m").mvm_limitation, config.for_model("x")) == (40, None)
    (line,) = config.explain()
    assert line.startswith("110m: mvm_limitation=40")
    assert device_config.SETTINGS["mvm_limitation"].reason in line


def test_every_setting_is_a_field():
    assert list(vars(BoardConfig())) == list(device_config.SETTINGS)


@pytest.mark.parametrize("value", [0, 101, 50.5, True, "50"])
def test_a_limit_is_a_whole_percentage(value):
    with pytest.raises(ValueError, match="mvm_limitation must be a whole number from 1 to 100"):
        BoardConfig(value)


def test_boards_must_be_known_models(monkeypatch):
    with pytest.raises(ValueError, match="form factor; name its boards, 110m and 113m"):
        DeviceConfig({"m2": BoardConfig()})
    with pytest.raises(ValueError, match="no board is called 'z9'"):
        DeviceConfig({"z9": BoardConfig()})
    monkeypatch.setenv("AXFUSE_EMULATOR", "110m, z9")
    assert DeviceConfig({"z9": BoardConfig()}).as_spec() == {"z9": {}}
