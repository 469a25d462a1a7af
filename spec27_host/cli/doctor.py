"""`spec27 doctor`: what the sandbox can promise on this machine."""

import logging
import sys

import anyio
import typer

from spec27_host.cli import flags, output
from spec27_host.log import logger


def doctor(as_json: bool = flags.JSON) -> None:
    """Test what the sandbox can promise on this machine.

    Runs a trial agent that tries to break each promise. Exits with 1 unless all are kept.
    """
    from spec27_host.doctor import examine

    logger.setLevel(logging.ERROR)  # The host's warning would only say to run this command.
    findings = anyio.run(examine)
    kept = sum(promise.kept for promise in findings.promises)
    if as_json:
        output.print_json(findings)
    else:
        for name, state in findings.mechanisms.items():
            print(f"{name:<12}{state}")
        print()
        for promise in findings.promises:
            label, style = ("kept", "green") if promise.kept else ("NOT KEPT", "red")
            print(f"{promise.name:<12}", end="")
            output.write(sys.stdout, f"{label:<10}", style)
            print(f"An agent {promise.says}.")
            if promise.breaches:
                print(f"{'':<22}The trial agent {', '.join(promise.breaches)}.")
            if promise.needs:
                print(f"{'':<22}This promise needs {promise.needs}.")
        if findings.differences:
            print("\nOn this machine, an agent's files differ from those outside the sandbox:")
            print(*(f"- {difference}." for difference in findings.differences), sep="\n")
        strict = "works" if kept == len(findings.promises) else "is refused"
        print(f"\n{kept} of {len(findings.promises)} kept. --isolation strict {strict} here.")
    raise typer.Exit(1 if kept < len(findings.promises) else 0)
