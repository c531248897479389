"""What each command does. Each returns its exit status."""

from argparse import Namespace
from collections.abc import Sequence

from semseg_jax import devices, reports
from semseg_jax.cli.configs import load_config, parse_value
from semseg_jax.console import say
from semseg_jax.data import dataset, survey
from semseg_jax.data.classes import Classes
from semseg_jax.data.domains import Domains
from semseg_jax.data.examples import Example
from semseg_jax.data.inference import check_values
from semseg_jax.data.roles import SCORED
from semseg_jax.data.sources import folder
from semseg_jax.errors import UserError, require
from semseg_jax.evaluation.folders import predict_folder
from semseg_jax.evaluation.model import Model
from semseg_jax.evaluation.realism import Judges
from semseg_jax.evaluation.saved import describe
from semseg_jax.evaluation.scores import score
from semseg_jax.evaluation.synthesized_folders import Synthesis
from semseg_jax.evaluation.synthesizer import Synthesizer
from semseg_jax.methods import METHODS, Entry
from semseg_jax.settings import Config
from semseg_jax.storage import read_json, write_json
from semseg_jax.training.start import plan, sized_for
from semseg_jax.training.workdir import Workdir


def train(arguments: Namespace, overrides: list[str]) -> int:
    config, entry, workdir = _requested(arguments, overrides)
    from semseg_jax.training.run import Run  # Orbax takes a second to import, which a config error need not wait.

    devices.cache_compilations()
    devices.announce()
    with workdir.locked():
        config, data, record = plan(config, workdir, entry.reads_unlabeled, entry.paths)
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
    config, entry, workdir = _requested(arguments, overrides)
    reports.show_dataset(plan(config, arguments.workdir and workdir, entry.reads_unlabeled, entry.paths).dataset)
    return 0


def evaluate(arguments: Namespace, overrides: list[str]) -> int:
    require(bool(arguments.images) == bool(arguments.masks), "Give both --images and --masks, or neither.")
    require(
        not (arguments.output and arguments.output.exists()), f"{arguments.output} exists. Choose another --output."
    )
    kind = describe(arguments.workdir)[1]["kind"]
    is_generator = kind == "generator"
    foreign = ("scales", "flip", "tile") if is_generator else ("segmenter", "inception")
    for flag in foreign:
        require(
            getattr(arguments, flag) is None,
            f"{arguments.workdir} holds a {kind}, for which --{flag} does not apply.",
        )
    if is_generator:
        generator = _generator(arguments)
        judges = Judges.load(str(arguments.segmenter or ""), arguments.inception or "", generator.classes, "--")
        scores = judges.score(generator, *_scored_examples(arguments, generator.classes)[:2])
    else:
        model = _model(arguments)
        scores = score(model, *_scored_examples(arguments, model.classes))
    reports.show_scores(scores)
    if arguments.output:
        write_json(arguments.output, scores)
    return 0


def predict(arguments: Namespace, overrides: list[str]) -> int:
    written, skipped = predict_folder(_model(arguments), arguments.images, arguments.output)
    return _finished(f"Wrote {written} masks and overlays to {arguments.output}", skipped)


def synthesize(arguments: Namespace, overrides: list[str]) -> int:
    require(1 <= arguments.samples <= 10_000, "--samples must be from 1 to 10000.")
    synthesis = Synthesis(_generator(arguments), arguments.samples, arguments.seed, arguments.native)
    written, kept, skipped = synthesis.run(arguments.masks, arguments.instances, arguments.output)
    already = f", beside {kept} that were there" if kept else ""
    return _finished(f"Wrote {written} images and their masks to {arguments.output}{already}", skipped)


def _requested(arguments: Namespace, overrides: list[str]) -> tuple[Config, Entry, Workdir]:
    config, default_workdir = load_config(arguments.config, overrides)
    workdir = Workdir(arguments.workdir or default_workdir)
    if sized_for(config, workdir) == "accelerator":
        config, _ = load_config(arguments.config, overrides, accelerator=True)
    entry = METHODS[config["method"]["name"]]
    entry.check(config, Domains.of(config))
    return config, entry, workdir


def _finished(message: str, skipped: int) -> int:
    say(message + (f", and skipped {skipped}." if skipped else "."))
    return 1 if skipped else 0


def _generator(arguments: Namespace) -> Synthesizer:
    generator = Synthesizer.load(arguments.workdir)
    devices.cache_compilations()
    devices.announce()
    return generator


def _model(arguments: Namespace) -> Model:
    scales = None if arguments.scales is None else parse_value("--scales", arguments.scales, [1.0])
    changes = {"scales": scales, "flip": arguments.flip, "tile": arguments.tile}
    model = Model.load(arguments.workdir).with_settings(**{k: v for k, v in changes.items() if v is not None})
    devices.cache_compilations()
    devices.announce()
    return model


def _scored_examples(arguments: Namespace, classes: Classes) -> tuple[Sequence[Example], str, str | None]:
    """The examples, the name of their split, and their domain."""
    if arguments.images:
        return _given_examples(arguments, classes), str(arguments.images), None
    data = _own_data(Workdir(arguments.workdir))
    return data[data.final_split], data.final_split, data.domain(data.final_split)


def _given_examples(arguments: Namespace, classes: Classes) -> Sequence[Example]:
    """As in training, an image with no mask is unlabelled."""
    paired = folder.pair(arguments.images, arguments.masks, ("--images", "--masks"))
    examples = [example for example in paired if example.has_mask]
    if len(examples) < len(paired):
        say(f"{len(paired) - len(examples)} of the {len(paired)} images have no mask, and are not scored.")
    summaries = survey.summarize_all(examples)
    survey.class_pixels(summaries, classes)
    check_values(summaries, classes, f"the masks in {arguments.masks}")
    return examples


def _own_data(workdir: Workdir) -> dataset.Dataset:
    try:
        config, record = workdir.stored()
        return dataset.reopen(Domains.of(config).open(), record, SCORED)
    except UserError as error:
        raise UserError(f"The run's own split cannot be read, so give --images and --masks. ({error})") from error
