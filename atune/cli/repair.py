"""atune repair"""

import click

from atune.audit.repairing.repair import repair
from atune.cli.output import cited, journal_argument, json_option, print_json, say
from atune.model.config import SIGNS


@click.command("repair")
@journal_argument
@click.option("-o", "--output", required=True, metavar="OUT", help="The path of the new journal.")
@click.option(
    "--direction",
    "directions",
    multiple=True,
    type=click.Choice(list(SIGNS)),
    help=(
        "The study's direction, if the line that created the study is lost. Give it once for each "
        "objective."
    ),
)
@click.option(
    "--seed", type=int, help="The study's seed, if the line that created the study is lost."
)
@click.option(
    "--kind",
    "kinds",
    multiple=True,
    metavar="NAME=KIND",
    help="A parameter's kind (float, int or categorical), if its distribution is lost.",
)
@json_option
def command(
    journal: str,
    output: str,
    directions: tuple[str, ...],
    seed: int | None,
    kinds: tuple[str, ...],
    as_json: bool,
) -> None:
    """Recover a damaged journal into a new file.

    It copies everything that can be trusted, from before and after the damage. Trials keep their
    numbers, and you can continue the study in the new journal. JOURNAL is not changed.
    """
    by_name = dict(kind.rpartition("=")[::2] for kind in kinds)
    done = repair(journal, output, directions=directions, seed=seed, kinds=by_name)
    if as_json:
        losses = [loss._asdict() for loss in done.losses]
        print_json(vars(done) | {"head": done.head._asdict(), "losses": losses})
        return
    damage = done.damage
    say(f"the first damage is at line {damage.line}: {damage.detail}" if damage else "no damage")
    for loss in done.losses:
        whose = "" if loss.trial is None else f"trial {loss.trial}: "
        say(f"  {whose}{loss.why}{cited(loss.lines)}")
    say(f"kept {done.kept_records} records: {done.trials} trials, {done.results} with a result")
    say(f"wrote {done.path}")
    say(f"head: seq {done.head.seq}, hash {done.head.hash}")
