"""What each command does. Each returns its exit status."""

from argparse import Namespace

from semseg_jax import devices, reports
from semseg_jax.cli.configs import load_config, parse_value
from semseg_jax.console import say
from semseg_jax.data import dataset, survey
from semseg_jax.data.examples import Example
from semseg_jax.data.settings import DataSettings
from semseg_jax.data.sources import folder, open_source
from semseg_jax.errors import UserError, require, some
from semseg_jax.evaluation.folders import predict_folder
from semseg_jax.evaluation.model import Model
from semseg_jax.evaluation.scores import score
from semseg_jax.methods import METHODS
from semseg_jax.settings import from_section
from semseg_jax.state import IGNORE
from semseg_jax.storage import read_json, write_json
from semseg_jax.training.start import plan
from semseg_jax.training.workdir import Workdir


def train(arguments: Namespace, overrides: list[str]) -> int:
    config, default_workdir = load_config(arguments.config, overrides)
    from semseg_jax.training.run import Run  # Orbax takes a second to import, which a config error need not wait.

    workdir, entry = Workdir(arguments.workdir or default_workdir), METHODS[config["method"]["name"]]
    devices.cache_compilations()
    devices.announce()
    with workdir.locked():
        config, data, record = plan(config, workdir, entry.reads_unlabeled)
        workdir.store(config, record)
        if workdir.results.exists():
            say(f"The run in {workdir.path} is already finished.")
        else:
            reports.show_dataset(data)
            say(f"Training {config['method']['name']} in {config['train']['precision']}, in {workdir.path}")
            with devices.explaining_memory():
                entry.recipe(Run(config, workdir, data))
    reports.show_scores(read_json(workdir.results))
    say(f"Model: {workdir.path / 'model'}")
    for picture in sorted((workdir.path / "pictures").glob("*.png"), key=lambda path: path.stat().st_mtime)[-1:]:
        say(f"Picture: {picture}")
    return 0


def check(arguments: Namespace, overrides: list[str]) -> int:
    config, _ = load_config(arguments.config, overrides)
    with_unlabeled = METHODS[config["method"]["name"]].reads_unlabeled
    reports.show_dataset(plan(config, arguments.workdir and Workdir(arguments.workdir), with_unlabeled).dataset)
    return 0


def evaluate(arguments: Namespace, overrides: list[str]) -> int:
    require(bool(arguments.images) == bool(arguments.masks), "Give both --images and --masks, or neither.")
    require(
        not (arguments.output and arguments.output.exists()), f"{arguments.output} exists. Choose another --output."
    )
    model = _model(arguments)
    if arguments.images:
        examples, split = _given_examples(arguments, model), str(arguments.images)
    else:
        examples, split = _own_examples(Workdir(arguments.workdir))
    scores = score(model, examples, split)
    reports.show_scores(scores)
    if arguments.output:
        write_json(arguments.output, scores)
    return 0


def predict(arguments: Namespace, overrides: list[str]) -> int:
    written, skipped = predict_folder(_model(arguments), arguments.images, arguments.output)
    say(f"Wrote {written} masks and overlays to {arguments.output}" + (f", and skipped {skipped}." if skipped else "."))
    return 1 if skipped else 0


def _model(arguments: Namespace) -> Model:
    scales = None if arguments.scales is None else parse_value("--scales", arguments.scales, [1.0])
    changes = {"scales": scales, "flip": arguments.flip, "tile": arguments.tile}
    model = Model.load(arguments.workdir).with_settings(**{k: v for k, v in changes.items() if v is not None})
    devices.cache_compilations()
    devices.announce()
    return model


def _given_examples(arguments: Namespace, model: Model) -> list[Example]:
    """As in training, an image with no mask is unlabelled."""
    paired = folder.pair(arguments.images, arguments.masks, ("--images", "--masks"))
    examples = [example for example in paired if example.has_mask]
    if len(examples) < len(paired):
        say(f"{len(paired) - len(examples)} of the {len(paired)} images have no mask, and are not scored.")
    summaries = survey.summarize_all(examples)
    survey.class_pixels(summaries, model.classes)
    require(
        {value for summary in summaries for value in summary.values} != {0, IGNORE} or IGNORE in model.classes.values,
        f"The masks in {arguments.masks} hold only 0 and 255, and this model ignores 255. "
        f"Save them in the values that it was trained on: {some(model.classes.values, 24)}.",
    )
    return examples


def _own_examples(workdir: Workdir) -> tuple[list[Example], str]:
    try:
        config, record = workdir.stored()
        settings = from_section(DataSettings, config["data"])
        data = dataset.reopen(settings, open_source(settings), record, ["val", "test"])
    except UserError as error:
        raise UserError(f"The run's own split cannot be read, so give --images and --masks. ({error})") from error
    return data[data.final_split], data.final_split
