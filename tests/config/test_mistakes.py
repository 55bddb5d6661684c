import pytest
from omegaconf import OmegaConf, open_dict

from runner.config import schemas
from runner.config.composer import Composer
from runner.config.load import load_settings
from runner.config.overrides import as_text_where_needed
from runner.errors import RunError

SHIPPED = sorted(f"{p.parent.name}={p.stem}" for p in schemas.CONF.glob("*/*.yaml") if p.parent.name in schemas.GROUPS)


def settings_for(*overrides):
    config = (composer := Composer([])).compose(list(overrides))
    with open_dict(config):
        choices = config.pop("hydra").runtime.choices
    return load_settings(config, {group: choices[group] for group in schemas.GROUPS}, composer)


@pytest.mark.parametrize("choice", SHIPPED)
def test_every_shipped_choice_composes_into_its_groups_class(choice):
    group = choice.partition("=")[0]
    required = OmegaConf.missing_keys(Composer([]).compose([choice])[group])
    chosen = getattr(settings_for(choice, *(f"{key}=1" for key in required)), group)
    assert isinstance(chosen, schemas.Settings.__annotations__[group])


@pytest.mark.parametrize(
    ("overrides", "words"),
    [
        (["batch_sise=2"], ["Unknown key 'batch_sise'", "'batch_size'"]),
        (["+batch_sise=2"], ["Unknown key 'batch_sise'", "'batch_size'"]),
        (["+backend.pyton=x"], ["Unknown key 'backend.pyton'", "'python'"]),
        (["backend=orr"], ["no backend 'orr'", "Did you mean 'ort'"]),
        (["batch_size=many"], ["batch_size", "many"]),
        (["batch_size=1,2"], ["--multirun"]),
        (["--multirn"], ["Did you mean '--multirun'"]),
        (["budget.top1drop=0"], ["Did you mean 'budget.top1_drop'"]),
        (["experiment=tvm_zo"], ["Did you mean 'tvm_zoo'"]),
        (["baseline=nowhere.json"], ["baseline", "nowhere.json"]),
        (["resume=nowhere"], ["resume", "sweep.json"]),
        (["ship=true"], ["need MLflow"]),
        (["budget.top1_drop=2"], ["0.01 for one point"]),
        (["quant.method=mse"], ["quant.method", "options"]),
        (["backend=torch", "quant=xint8"], ["unsupported", "backend=ort"]),
    ],
)
def test_a_mistake_is_named_before_any_stage_starts(cli, overrides, words):
    run = cli(*overrides)
    assert run.refused(*words)
    assert not (run.folder / "run.log").exists()


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["+measure.durration=1"], "measure.durration"),
        (["+model.preprocess.meen=1"], "model.preprocess.meen"),
        (["model.preprocess.std=0"], "positive"),
        (["model.preprocess=resnet19"], "Did you mean 'resnet18'"),
        (["model.preprocess.crop=100", "model.input_shape=[3,64,64]"], "contradicts"),
        (["model.input_shape=[64,64]"], "channels,height,width"),
        (["dataset=folder"], "dataset=folder needs a value for dataset.path"),
        (["batch_size=0"], "batch_size must be above 0"),
        (["quant=int8", "quant.percentile=0.99"], "quant.percentile"),
        (["+options.orr.python=x"], "Did you mean 'ort'"),
        (["+options.ort.pyton=x"], "options.ort.pyton"),
    ],
)
def test_bad_settings_are_refused(overrides, message):
    with pytest.raises(RunError, match=message):
        settings_for(*overrides).check()


def test_options_reach_only_their_own_choice():
    options = ("+options.trt.workspace_mb=64", "+options.ort.python=other")
    assert settings_for("backend=ort", *options).backend.python == "other"
    backend = settings_for("backend=trt", *options).backend
    assert (backend.python, backend.workspace_mb) == (None, 64)


@pytest.mark.parametrize("path", ["/données/été (2)", "C:\\my pictures\\val", "it's", "a=b", "照片"])
def test_paths_need_no_quoting(path):
    assert settings_for("dataset=folder", as_text_where_needed(f"dataset.path={path}")).dataset.path == path


@pytest.mark.parametrize("saved", [str.encode, lambda text: text.replace("\n", "\r\n").encode("utf-8-sig")])
def test_a_users_file_takes_the_place_of_a_shipped_one(tmp_path, saved):
    (tmp_path / "model").mkdir()
    text = "# Mine\ndefaults: [/schema/model/timm@_here_, _self_]\nname: resnet18d\n"
    (tmp_path / "model" / "resnet18.yaml").write_bytes(saved(text))
    assert Composer([tmp_path]).compose(["model=resnet18"]).model.name == "resnet18d"
