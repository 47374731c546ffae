"""`perwatt simulate`."""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, get_origin

import click

from perwatt.cli.options import OutputFile, html_option, json_option, protect
from perwatt.errors import InputError
from perwatt.facility.options import Options, checked, spelt
from perwatt.report.output import STDOUT, write_json, write_text
from perwatt.report.terminal import console

_INTERRUPTED = 130


def _declared_options(function: Callable[..., Any]) -> Callable[..., Any]:
    """One option for each field of `Options`, which also checks the values."""
    for name, field in reversed(Options.model_fields.items()):
        flag, words, settings = f"--{spelt(name)}", field.description, dict[str, Any]()
        if field.annotation is bool:
            flag += f"/--no-{spelt(name)}"
        else:
            repeats = get_origin(field.annotation) in (tuple, dict)
            settings = {"metavar": field.title, "multiple": repeats}
            if usual := field.default:
                usual = usual[0] if repeats else f"{usual:g}" if isinstance(usual, float) else usual
                words = f"{words}  [default: {usual}{'s' * (field.title == 'TIME')}]"
        function = click.option(flag, name, default=None, help=words, **settings)(function)
    return function


@click.command()
@click.argument("log", required=False)
@click.option("--scenario", metavar="FILE", help="Read options from a TOML file; others win.")
@_declared_options
@click.option(
    "--schedule",
    "schedule_file",
    type=OutputFile(),
    metavar="FILE",
    help="Write each job's start, end and energy, as CSV or, if so named, Parquet.",
)
@click.option(
    "--machine-out",
    "machine_out_file",
    type=OutputFile(),
    metavar="FILE",
    help="Write the machine. --calibrate always does, by default to calibrated.toml.",
)
@json_option
@html_option
@click.pass_context
def command(ctx: click.Context, /, log: str | None, scenario: str | None, **typed: Any) -> None:
    """Schedule the jobs in LOG under a power cap or another policy, and account for the energy.

    LOG is SWF, sacct output, CSV or Parquet. Without one, a workload is generated.
    """
    from perwatt.facility.scenario import OUTPUTS, read_scenario

    if log and log.endswith(".toml") and not scenario:
        log, scenario = None, log
    values = read_scenario(Path(scenario)) if scenario else {}
    stated_log = values.pop("log", None)
    log = log or stated_log
    outputs, params = {}, {param.name: param for param in ctx.command.params}
    for key in OUTPUTS:
        param, stated = params[f"{key}_file"], values.pop(key, None)
        outputs[key] = typed.pop(f"{key}_file") or param.type(stated, param, ctx)
    options = checked(values | {key: v for key, v in typed.items() if v not in (None, ())})
    if options.calibrate and not outputs["machine_out"]:
        outputs["machine_out"] = _unused("calibrated")
    if (outputs["schedule"] or "").lower().endswith((".xlsx", ".xls", ".json", ".feather")):
        raise InputError("--schedule writes .csv, .csv.gz or .parquet. Name one of those.")
    inputs = [log, scenario, options.machine, *options.cap, options.load, options.job_power]
    protect([*inputs, options.weather, options.calibrate], outputs.values())
    raise SystemExit(_simulate(log, options, outputs))


def _unused(stem: str) -> str:
    names = (f"{stem}{f'-{k}' * (k > 1)}.toml" for k in range(1, 1_000_000))
    return OutputFile().convert(next(n for n in names if not os.path.lexists(n)), None, None)


def _simulate(log: str | None, options: Options, outputs: dict[str, str | None]) -> int:
    from perwatt.facility.study import Study
    from perwatt.machine.toml_file import to_toml
    from perwatt.report.schedule import write_schedule
    from perwatt.report.simulation import print_simulation

    status, results = 0, []
    with console(stderr=True).status("Reading", refresh_per_second=4) as progress:

        def show_progress(policy: str, done: float) -> None:
            progress.update(f"Scheduling by {policy}: {done:.0%}")

        study = Study(log, options)
        try:
            for policy in options.policy:
                progress.update(f"Starting {policy}; the very first run compiles the scheduler")
                results.append(study.run(policy, partial(show_progress, policy)))
        except KeyboardInterrupt:
            status = _INTERRUPTED
    if not results:
        return status
    simulation = study.simulation(results)
    print_simulation(simulation, tables=STDOUT not in outputs.values())
    if target := outputs["machine_out"]:
        write_text(to_toml(simulation.machine), target)
        click.echo(f"The machine is in {target}. Use it with --machine.", err=True)
    if target := outputs["json"]:
        write_json(simulation.to_json(), target)
    if target := outputs["schedule"]:
        write_schedule(simulation, target)
    if target := outputs["html"]:
        from perwatt.report.simulation_page import simulation_page

        write_text(simulation_page(simulation), target)
    return status
