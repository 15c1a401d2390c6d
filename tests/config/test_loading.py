import json
from pathlib import Path

import pytest

from psoreg.config import Range, dump_config, load_config, parse_settings
from psoreg.errors import ConfigError

DATA_BLOCK = "data: {path: plant.csv}\n"
ALIAS_BOMB = "a0: &a0 [x]\n" + "".join(f"a{i + 1}: &a{i + 1} [{', '.join([f'*a{i}'] * 9)}]\n" for i in range(10))


@pytest.fixture
def config_loader(tmp_path):
    def load_text(text, *assignments):
        path = tmp_path / "task.yaml"
        path.write_bytes(text.encode() if isinstance(text, str) else text)
        return load_config(path, parse_settings(assignments))

    return load_text


def test_paths_are_relative_to_config_file_or_working_directory(config_loader, tmp_path):
    config = config_loader(DATA_BLOCK, "data.test_path=later.csv")
    assert config.name == "task"
    assert config.data.path == [tmp_path.resolve() / "plant.csv"]
    assert config.data.test_path == [Path("later.csv").resolve()]


def test_scalars_are_not_coerced_by_yaml_1_1_rules(config_loader):
    config = config_loader(
        "name: 2024-03-01\ndata: {path: a.csv, target: NO, inputs: [on, 2], time: false, fill: no}\n"
        "trainer: {learning_rate: 1e-3}\nsplit: {test_groups: [010, 7]}\npso:\n  # swarm: 3\n"
    )
    assert config.trainer.learning_rate == 0.001
    assert (config.data.target, config.data.inputs, config.data.time) == (["NO"], ["on", 2], [])
    assert (config.name, config.data.fill, config.split.test_groups) == ("2024-03-01", False, ["010", "7"])


def test_settings_override_the_file(config_loader):
    config = config_loader(DATA_BLOCK + "pso: {swarm: 5, c1: 2}", "pso.swarm=9", "window.length={min: 2, max: 4}")
    assert (config.pso.swarm, config.pso.c1, config.window.length) == (9, 2, Range(min=2, max=4))
    with pytest.raises(ConfigError, match="write KEY=VALUE"):
        config_loader(DATA_BLOCK, "pso.swarm")


def test_dumped_config_round_trips(config_loader):
    config = config_loader(
        "data: {path: a.csv, target: '1e3', inputs: [NO, '7', 'null', 'a: b', 温度], missing: [-200, Bad]}\n"
        "window: {length: {choices: [2, 5]}, wavelet: {}}\ntrainer: {weight_decay: 1e-7}"
    )
    assert config_loader(dump_config(config)) == config


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "gb18030", "utf-16"])
def test_a_chinese_config_in_any_encoding(config_loader, encoding):
    assert config_loader("data:\r\n  path: 锅炉.csv\r\n  target: 含氧量\r\n".encode(encoding)).data.target == ["含氧量"]


INVALID_CONFIG_BY_MESSAGE = {
    "pso.swram: unknown key. Did you mean 'swarm'": DATA_BLOCK + "pso: {swram: 3}",
    "line 3: 'seed' is given twice": DATA_BLOCK + "seed: 1\nseed: 2",
    "data.path: this key is required": "seed: 1",
    "split.test: it should be less than 1, not 30": DATA_BLOCK + "split: {test: 30}",
    "data.time: it should be": "data: {path: a.csv, time: {a: 1}}",
    "window: expected a block of keys": DATA_BLOCK + "window: 5",
    "line 2.*Correct the YAML": "data:\n\tpath: a.csv",
    "could not determine a constructor": "data: !!python/name:os.getcwd",
    "psoreg init": "a,b\n1,2\n",
    "is not a config": b"PK\x03\x04\x00\x00\x08",
    "limit of 1,000,000 bytes": DATA_BLOCK + "#" * 1_000_000,
    "limit of 20 levels": "data: " + "[" * 5000,
    "limit of 50,000 values": ALIAS_BOMB,
    "aliases written out": "data: &self [*self]",
}


@pytest.mark.parametrize("message", INVALID_CONFIG_BY_MESSAGE)
def test_invalid_config_raises_specific_message(config_loader, message):
    with pytest.raises(ConfigError, match=message):
        config_loader(INVALID_CONFIG_BY_MESSAGE[message])


def test_numeric_label_keeps_its_source_text():
    settings = parse_settings(["split.test_groups=[1.10, 007]", "data.max_gap=2.50"])
    config = load_config({"data": {"path": "a.csv"}}, settings)
    assert config.split.test_groups == ["1.10", "007"]
    assert type(config.data.max_gap) is float and config.data.max_gap == 2.5


@pytest.mark.parametrize(
    ("encoding", "names"),
    [
        ("gbk", "氧量 温度 压力 流量 寿命 硅"),
        ("utf-8", "氧量 水位 λ η °C µm Größe débit давление Ω Δp m³ ˚C ţară"),
        ("cp1252", "Température Größe °C µm m³ débit año"),
    ],
)
def test_a_short_config_is_read_in_its_encoding(write_file, encoding, names):
    for name in names.split():
        path = write_file(f"data: {{path: a.csv, target: {name}}}\n".encode(encoding), "short.yaml")
        assert load_config(path).data.target == [name]


@pytest.mark.parametrize("path", [r"C:\Users\x\a.csv", r"D:\test\new.csv", r"..\new\table.xlsx"])
def test_a_windows_path_between_double_quotes_is_explained(write_file, path):
    with pytest.raises(ConfigError, match=r"line 2: .*backslash"):
        load_config(write_file(f'data:\n  path: "{path}"\n', "a.yaml"))
    for yaml_value in (path, f"'{path}'", json.dumps(path)):
        assert str(load_config(write_file(f"data:\n  path: {yaml_value}\n", "a.yaml")).data.path[0]).endswith(path[2:])
