"""Values typed on a command line."""

import pytest

import atune
from atune.cli.values import component_flag, parameter_flag
from tests.audit.journals import cli, cli_json

CHOICES = {
    "8, 0.5,true,null,a:b,k=v": [8, 0.5, True, None, "a:b", "k=v"],
    "1.10,1.1,007,1e3,True,None,nan": ["1.10", 1.1, "007", "1e3", "True", "None", "nan"],
    "[64,32],[128]": ["[64,32]", "[128]"],
    '(3,3),[[1,2],[3]],{"a":"],","b":2}': ["(3,3)", "[[1,2],[3]]", '{"a":"],","b":2}'],
    r'"a,b","8",8,"(","\"x"': ["a,b", "8", 8, "(", '"x'],
    """5",6",it's,a),b)""": ['5"', '6"', "it's", "a)", "b)"],
}


@pytest.mark.parametrize("typed", CHOICES)
def test_a_choice_reaches_the_program_as_it_was_typed(typed):
    assert repr(parameter_flag("choice", f"v={typed}")[1]["choice"]) == repr(CHOICES[typed])


@pytest.mark.parametrize("word", ["1.10", "1.1", "True", "true", "007", "[64,32]", '"8"', "8"])
def test_enqueue_reads_a_choice_as_ask_does(journal, word):
    cli("ask", journal, "--choice", 'v=1.10,1.1,True,true,007,[64,32],"8",8')
    cli("enqueue", journal, f"v={word}")
    [declared] = parameter_flag("choice", f"v={word}")[1]["choice"]
    assert repr(cli_json("ask", journal)["params"]["v"]) == repr(declared)


def test_enqueue_reads_a_quoted_name_as_ask_does(journal):
    cli("ask", journal, "--int", '"a=b"=1:99')
    cli("enqueue", journal, '"a=b"=7')
    assert cli("ask", journal, "--shell").stdout.splitlines()[-1] == "ATUNE_PARAM_a_b=7"


def test_enqueue_reads_a_value_by_what_the_study_has_drawn(journal):
    choices = {"text": ["8", "9"], "flag": [True, False], "rate": [0.001, 1], "scale": [1.0, 2.0]}
    choices |= {"version": ["1.1"], "decay": [0.1]}

    def objective(trial):
        for name, listed in choices.items():
            trial.suggest_categorical(name, listed)
        return trial.suggest_float("x", 0, 2) + (trial.number and trial.suggest_float("new", 0, 1))

    study = atune.create_study("s", journal)
    study.optimize(objective, 1)
    typed = "text=8 flag=True rate=1e-3 scale=2 version=1.10 decay=1e-2 x=1.10 new=1e-3"
    cli("enqueue", journal, *typed.split())
    study.optimize(objective, 2)
    meant = {"text": "8", "flag": True, "rate": 0.001, "scale": 2.0, "version": "1.10"}
    meant |= {"decay": 0.01, "x": 1.1, "new": 0.001}
    assert repr(dict(study.trials[1].params)) == repr(dict(sorted(meant.items())))


def test_a_setting_may_be_a_list_or_hold_a_comma(journal):
    table = component_flag('X:a=[rate,"b,c",1e-3],b=[],c="p,q",d=False,e=.5,f=f(1,2)')
    meant = {"a": ["rate", "b,c", 0.001], "b": [], "c": "p,q", "d": False, "e": 0.5, "f": "f(1,2)"}
    assert repr(table) == repr({"name": "X"} | meant)
    scheduler = "Pbt:mutate=[x,y],max_resource=9"
    cli("ask", journal, "--float", "x=0:1", "--float", "y=0:1", "--scheduler", scheduler)
    assert list(atune.load_study(storage=journal).scheduler.mutate) == ["x", "y"]


@pytest.mark.parametrize(
    ("flag", "cause"),
    [
        (["--choice", "dims=[64,32],[128"], "is not closed"),
        (["--scheduler", "Pbt:mutate=x,y"], "KEY=[A,B]"),
        (["--sampler", "Tpe:max_good=5,max_good=6"], "given twice"),
    ],
)
def test_a_slip_is_refused_before_anything_is_written(journal, flag, cause):
    assert cause in cli("ask", journal, "--float", "x=0:1", *flag, status=2).stderr
    assert not journal.exists()


def test_a_setting_may_be_a_table_such_as_a_prior(journal):
    assert component_flag("Grid:search_space={x=[1,2],k=[a]}")["search_space"] == {
        "x": [1, 2],
        "k": ["a"],
    }
    sampler = "Auto:prior={rate=3e-4,kind=b}"
    cli("ask", journal, "--float", "rate=0:1", "--choice", "kind=a,c,b", "--sampler", sampler)
    assert atune.load_study(storage=journal).trials[0].params == {"rate": 3e-4, "kind": "b"}
