"""A meter's login in the command line stays out of the store and the reports."""

import shlex

import pytest
from standins.command import perwatt

from perwatt.meter.redaction import without_secrets
from perwatt.store.runs import find_runs


@pytest.mark.parametrize(
    ("given", "shown"),
    [
        ("env 'PERWATT_BMC_PASSWORD=a b' ./app", "env PERWATT_BMC_PASSWORD=*** ./app"),
        ("srun --export=ALL,PERWATT_METER=a,b ./app", "srun --export=ALL,PERWATT_METER=*** ./app"),
        ("mpiexec -genv PERWATT_BMC_USER a ./app", "mpiexec -genv PERWATT_BMC_USER *** ./app"),
        ("""sh -c 'PERWATT_BMC_PASSWORD="a b" ./app'""", "sh -c 'PERWATT_BMC_PASSWORD=*** ./app'"),
        ("srun perwatt run --meter 'command:plug -k a' x", "srun perwatt run --meter *** x"),
        ("""sh -c "perwatt run --meter='command:p a' x" """, "sh -c 'perwatt run --meter=*** x'"),
        ("./app --meter 3 PERWATT_HOME=/tmp", "./app --meter 3 PERWATT_HOME=/tmp"),
    ],
)
def test_only_the_secret_is_hidden(given, shown):
    assert list(without_secrets(shlex.split(given))) == shlex.split(shown)


def test_the_command_gets_the_password_and_nothing_else_does(home):
    check = ["sh", "-c", 'test "${#PERWATT_BMC_PASSWORD}" = 6']
    done = perwatt("run", "--json", "-", "env", "PERWATT_BMC_PASSWORD=s3cret", *check)
    assert done.returncode == 0
    assert "s3cret" not in done.stdout + done.stderr
    assert find_runs()[0].command[:2] == ("env", "PERWATT_BMC_PASSWORD=***")
    assert not any(b"s3cret" in path.read_bytes() for path in home.rglob("*") if path.is_file())


def test_an_unclosed_quote_is_hidden_at_once():
    script = 'PERWATT_BMC_PASSWORD="' + "\\a" * 100
    assert without_secrets(["sh", "-c", script])[2] == "PERWATT_BMC_PASSWORD=***"
