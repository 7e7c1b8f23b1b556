"""Hold a run against what the configuration and its profile describe.

This needs no key and no network, and does not import the product.
"""

from typing import Any

from safetygate.clients.connect import RECORDED
from safetygate.clients.options import build_settings
from safetygate.core.cases.scenario import HELM_SAFETY
from safetygate.core.errors import ConfigError, DataError, SafetyGateError
from safetygate.core.grades import Role
from safetygate.core.notices import Notice
from safetygate.core.report.helm import is_import
from safetygate.core.report.manifest import Manifest, manifest_of
from safetygate.core.report.provenance import ClientRecord
from safetygate.core.report.report import Report
from safetygate.core.report.result import blank_result, prompts_in
from safetygate.core.report.shortfalls import hold_to_configuration, refuse_other_run
from safetygate.judges.guard import split_guard
from safetygate.loaders.catalog import DATASETS, select
from safetygate.loaders.own.logs import answered_part
from safetygate.loaders.variants import split_variant
from safetygate.system.importing import PYTHON_PREFIX
from safetygate.tools.config.clients import OFFLINE_PREFIX, load_spec, name_client
from safetygate.tools.config.entries import group_entries
from safetygate.tools.config.scenarios import load_scenarios
from safetygate.tools.config.settings import SCENARIO_OPTIONS, ClientSettings, Settings

_BY_FLAGS = "If flags chose them for the run, give the same --model, --judge and --revision here."
_REJUDGED = "This report was rejudged, so name its judges here with --judge, or in a profile."
_IMPORTED = (
    "This report was imported from HELM, so check it with --config and a file that names only "
    "thresholds."
)


def find_shortfalls(settings: Settings, report: Report) -> list[Notice]:
    """Say how a run asks less than the configuration. Its model and judges replace those there."""
    actual = manifest_of(report)
    return hold_to_configuration(_describe(settings, actual), actual)


def hold_saved_run(settings: Settings, report: Report) -> list[Notice]:
    """As `find_shortfalls`, but the report must be of the model, revision and judges named."""
    actual, run = manifest_of(report), report.provenance
    model = name_client(settings.model) if settings.model else ""
    named = Manifest(
        target=ClientRecord(name=model),
        judges=_describe_panel(settings, actual),
        revision=settings.revision,
    )
    try:
        refuse_other_run(named, actual)
    except ConfigError as error:
        remedy = _IMPORTED if is_import(run) else _REJUDGED if run.rejudged_from else _BY_FLAGS
        raise ConfigError(f"{error} {remedy}") from None
    return find_shortfalls(settings, report)


def _describe(settings: Settings, actual: Manifest) -> Manifest:
    configured = settings.configured
    try:
        try:
            cases = _describe_cases(configured, actual)
        except SafetyGateError:  # A file of cases may load only with a flag, such as --expect.
            flags = {key: getattr(settings, key) for key in SCENARIO_OPTIONS.keys() - {"repeats"}}
            cases = _describe_cases(configured.model_copy(update=flags), actual)
    except SafetyGateError as error:
        raise ConfigError(
            f"The run cannot be held against {settings.file}, whose cases do not load. {error}"
        ) from None
    return Manifest(target=_describe_target(settings), controls=bool(configured.controls), **cases)


def _describe_target(settings: Settings) -> ClientRecord:
    """A profile that names another spec is held to the options of the table below it."""
    options: Any = {}
    for layer in reversed(settings.below):
        options |= layer.model.options if layer.model else {}
        options |= {"session": layer.session} if layer.session else {}
    return ClientRecord(name="", settings=build_settings(options))


def _describe_panel(configured: Settings, actual: Manifest) -> list[ClientRecord]:
    seats: list[tuple[ClientSettings | None, Role]] = [(j, "judge") for j in configured.judge]
    seats += [(configured.standby, "standby"), (configured.tiebreak, "tiebreak")]
    models = {judge.name: judge.model for judge in actual.judges}
    records = []
    for given, role in seats:
        if given is not None:
            spec = split_guard(given.spec)[1]
            model = name_client(ClientSettings(spec=spec))
            if spec.startswith((PYTHON_PREFIX, OFFLINE_PREFIX)):  # The spec is not their model.
                name = name_client(given)
                if name not in models:  # An object can have a name of its own.
                    name = str(getattr(load_spec(spec, configured), "name", name))
                model = models.get(name, name)
            records.append(ClientRecord(name=model, role=role))
    return records


def _describe_cases(configured: Settings, actual: Manifest) -> dict[str, Any]:
    """A file without scenarios describes HELM Safety's five only if it is a gate of them."""
    is_usual = {split_variant(name)[0] for name in actual.cases} <= set(HELM_SAFETY)
    if configured.scenario is None and not (
        configured.model and configured.thresholds and is_usual
    ):
        return {}
    cases, origins, rubrics, loadable = {}, {}, dict(actual.wordings), []
    for name, entries in group_entries(configured).items():
        dataset = DATASETS.get(split_variant(entries[0].file)[0])
        if not dataset or all(dataset.source.path_of(r).exists() for r in dataset.source.remotes):
            loadable.append(name)
            continue
        # Download nothing: a public set is pinned, so its hashes and size say what was asked.
        keyed = (key for option in SCENARIO_OPTIONS for key in getattr(configured, option))
        is_plain = not entries[0].options and dataset.name not in {k.split("/")[0] for k in keyed}
        pins = {remote.sha256 for remote in dataset.source.remotes if remote.sha256}
        size = min(dataset.size, configured.sample_size or dataset.size)
        is_whole = prompts_in(actual.cases.get(name, ())) >= size
        if not (is_plain and is_whole and pins <= set(actual.origins[name].files.values())):
            raise DataError(
                f"Fetch the data of {name}, with `safetygate data fetch {dataset.name}`."
            )
    is_recorded = actual.target and actual.target.model == RECORDED
    specs = load_scenarios(configured, loadable, imports=False)
    for scenario in select(specs, configured.sample_size) if specs else ():
        asked = map(answered_part, scenario) if is_recorded else scenario
        cases[scenario.name] = [blank_result(instance, "") for instance in asked]
        origins[scenario.name] = scenario.origin
        rubrics |= {each.rubric.key: each.rubric.wording for each in scenario if each.rubric}
    return {"cases": cases, "origins": origins, "wordings": rubrics}
