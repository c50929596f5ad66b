"""From the target flags to a Plan, or to a refusal."""

from dataclasses import replace

from torchkiln.errors import Refused
from torchkiln.host.machine import Machine, this_machine
from torchkiln.planning import facts
from torchkiln.planning.assembly import assemble
from torchkiln.planning.choice import alternatives, decide, request_for, solve
from torchkiln.planning.flags import flags_of
from torchkiln.planning.options import Options
from torchkiln.planning.plan import Plan
from torchkiln.planning.refusal import refusal
from torchkiln.planning.versions import numbers, series_of


def resolve(options: Options, machine: Machine | None = None) -> Plan:
    """`machine` gives the defaults for what the flags leave open; it is this one unless given."""
    machine = machine or this_machine()
    request = request_for(options, machine)
    choice = decide(request, machine)
    if choice is None:
        raise refusal(request, machine)
    return assemble(choice)


def with_notes(plan: Plan, options: Options, python: str | None, machine: Machine | None = None) -> Plan:
    """Add the other choices worth knowing: another recipe, a newer torch, and the best for `python`."""
    if options.recipe:
        return plan
    machine = machine or this_machine()
    request = request_for(options, machine)
    notes = [
        f"The recipe {offer.request.recipe_name} builds torch {offer.combination.torch} with CUDA "
        f"{series_of(offer.combination.cuda)}, for Python {offer.combination.python}: "
        f"invoke plan {flags_of(replace(options, recipe=offer.request.recipe_name))}"
        for offer in (alternatives(request, machine) if plan.build_needed else [])
    ]
    newest = solve(request)
    if newest and numbers(newest.combination.torch) > numbers(plan.torch):
        other = newest.combination
        lack = "no recipe" if plan.build_needed else "no official wheel that serves"
        notes.append(
            f"torch {other.torch} with CUDA {series_of(other.cuda)} also obeys the rules, but has {lack}: "
            f"invoke plan {flags_of(replace(options, torch=other.torch))}"
        )
    torch = facts.torch(plan.torch)
    served = torch.pythons if torch and not plan.build_needed else (plan.python,)
    if python and python not in served and not options.python and not plan.torch_wheel:
        notes.append(_best_for_python(replace(options, python=python), machine))
    return plan.model_copy(update={"notes": tuple(notes)})


def _best_for_python(options: Options, machine: Machine) -> str:
    opening = f"This machine's python3 is {options.python}"
    try:
        choice = decide(request_for(options, machine), machine)
    except Refused:
        choice = None
    if choice is None:
        return f"{opening}, and nothing fits it: install the wheels in a venv of the plan's Python."
    best = choice.combination
    return (
        f"{opening}; the best for it is torch {best.torch} with CUDA {series_of(best.cuda)}: "
        f"invoke plan {flags_of(options)}"
    )
