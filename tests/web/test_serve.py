"""The server: whom it answers, what it finds, and what it says when a file goes wrong."""

import gzip
import http.client
import json
import os
import pwd
import re
import socket
import sqlite3
from contextlib import closing
from urllib.parse import urlsplit

import optuna
import pytest

import atune
from atune.reading.tailing import Tail
from atune.runners.output import log_of
from atune.storage.file import FileConnection
from atune.web.diary import Diary
from atune.web.finding import Listing
from atune.web.live import LivePage
from tests.audit.journals import Cluster, cli
from tests.optuna.comparing import optuna_journal
from tests.support import bowl, is_the_tests_thread, outcomes
from tests.web.browser import served


def saved(path, trials=3):
    (cluster := Cluster()).worker().optimize(bowl, trials)
    return cluster.save(path)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site") / "served"
    folder.mkdir()
    saved(folder / "a.jsonl"), saved(folder.parent / "outside.jsonl")
    with served(folder) as (_, address, tunnel):
        yield folder, urlsplit(address), tunnel


def ask(address, target, method="GET", **headers):
    with closing(http.client.HTTPConnection(address.netloc)) as connection:
        connection.request(method, target, headers=headers)
        answer = connection.getresponse()
        return answer.status, answer.read(), answer.headers


def test_it_prints_a_loopback_address_with_a_token_and_then_the_tunnel(site):
    _, address, tunnel = site
    assert re.fullmatch(r"http://127\.0\.0\.1:\d+/\?token=[\w-]{32}", address.geturl())
    assert tunnel.startswith(f"ssh -L {address.port}:127.0.0.1:{address.port} ")


def test_a_user_without_a_name_can_serve(journal, monkeypatch):
    monkeypatch.setattr("getpass.getuser", lambda: pwd.getpwuid(2**31 - 2).pw_name)
    monkeypatch.setattr("waitress.server.BaseWSGIServer.run", lambda server: server.close())
    saved(journal)
    assert f" -N {os.getuid()}@" in cli("serve", journal).stdout


@pytest.mark.parametrize("route", ["/", "/update", "/trial", "/other"])
def test_every_request_needs_the_token_our_host_and_get(site, route):
    address, whole = site[1], f"{route}?{site[1].query}"
    for query in ("", "?token=", "?token=%C3%A9%ff", f"?{address.query[:-1]}"):
        assert ask(address, route + query, Cookie=address.query)[0] == 403
    for host in ("example.test", "localhost.example.test:80", ""):
        assert ask(address, whole, Host=host)[0] == 403
    # From 3.1 on, waitress refuses a malformed host before we see it.
    assert ask(address, whole, Host="127.0.0.1@example.test")[0] in (400, 403)
    assert {ask(address, whole, method)[0] for method in ("POST", "PUT", "HEAD")} == {405}
    status, _, headers = ask(address, whole, Host="localhost:9999")  # As through a tunnel.
    assert status == (404 if route == "/other" else 200)
    assert headers["Referrer-Policy"] == "no-referrer" and "Set-Cookie" not in headers


def test_a_request_names_no_path_and_nothing_is_written(site):
    folder, address, _ = site
    for name in ("../outside.jsonl", folder.parent / "outside.jsonl", folder / "a.jsonl"):
        news = json.loads(ask(address, f"/update?{address.query}&journal={name}")[1])
        assert news["notices"] == ["There is no such journal."] and "journal" not in news
    assert ask(address, f"/a.jsonl?{address.query}")[0] == 404
    assert ask(address, f"/trial?{address.query}&number=3")[0] == 404
    assert ask(address, f"/update?{address.query}&study=-1")[0] == 400
    assert os.listdir(folder) == ["a.jsonl"]


def test_what_cannot_be_served_is_a_wrong_call(journal):
    assert "no such file" in cli("serve", journal, status=2).stderr
    journal.write_text("notes")
    assert "not an atune journal" in cli("serve", journal, status=2).stderr
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert f"port {port}" in cli("serve", saved(journal), "--port", port, status=2).stderr


def test_a_folder_lists_journals_of_every_kind_and_nothing_else(tmp_path):
    for name in ("deep", "a.jsonl.trials", ".hidden"):
        (tmp_path / name).mkdir()
    ours = saved(tmp_path / "a.jsonl").read_bytes()
    for name in ("deep/b", "a.jsonl.trials/c.jsonl", ".hidden/d.jsonl", ".e.jsonl"):
        (tmp_path / name).write_bytes(ours)
    (tmp_path / "a.gz").write_bytes(gzip.compress(ours))
    atune.create_study("s", tmp_path / "ours.db")
    optuna.create_study(storage=optuna_journal(tmp_path / "optuna.log"))
    (tmp_path / "metrics.jsonl").write_text('{"loss": 1}\n')
    (tmp_path / "script.py").write_text('print(line["op_code"])\n')
    (tmp_path / "empty").touch()
    os.mkfifo(tmp_path / "pipe")
    with closing(sqlite3.connect(tmp_path / "other.db")) as database:
        database.execute("CREATE TABLE runs (id)")
    (listing := Listing(str(tmp_path))).refresh()
    assert list(listing.journals) == ["a.gz", "a.jsonl", "deep/b", "optuna.log", "ours.db"]


@pytest.mark.parametrize("name", ["ours.jsonl", "ours.db", "optuna.log"])
def test_a_growing_file_is_not_read_again(tmp_path, name, monkeypatch):
    path = tmp_path / name
    if name == "optuna.log":
        study = optuna.create_study(storage=optuna_journal(path))
    else:
        study = atune.create_study("s", path)
    study.optimize(lambda trial: trial.suggest_float("x", 0, 1), 10)
    tail = Tail(str(path), Diary)
    assert tail.catch_up() and not tail.catch_up()
    (before, diary), size, offsets = tail.seen, path.stat().st_size, []
    study.optimize(lambda trial: trial.suggest_float("y", 0, 1), 12)
    read = FileConnection.read

    def watched(connection, offset, *more, **named):
        if is_the_tests_thread():
            offsets.append(offset)
        return read(connection, offset, *more, **named)

    with monkeypatch.context() as patch:
        patch.setattr(FileConnection, "read", watched)
        assert tail.catch_up()
    assert tail.seen[0].state is before.state and tail.seen[1] is diary
    assert min(offsets, default=size) > size - 1000
    whole = atune.replay(path)
    assert outcomes(tail.seen[0].study()) == outcomes(whole.study())
    assert (tail.seen[0].head, tail.seen[0].foreign) == (whole.head, whole.foreign)


def test_a_line_of_optunas_that_changes_earlier_ones_has_the_file_read_whole(journal):
    study = optuna.create_study(storage=optuna_journal(journal))
    (tail := Tail(str(journal), Diary)).catch_up()
    with pytest.warns(optuna.exceptions.ExperimentalWarning):
        study.set_metric_names(["loss"])
    assert tail.catch_up() and tail.seen[0].study().metric_names == ["loss"]
    with journal.open("a") as file:
        file.write("junk\n")
    assert tail.catch_up() and tail.seen[0].foreign.skipped and not tail.was_replaced


def test_a_database_of_optunas_is_listed_and_followed(tmp_path):
    study = optuna.create_study(storage=f"sqlite:///{tmp_path}/o.db")
    (trial := study.ask()).set_user_attr("a", 1)
    (listing := Listing(str(tmp_path))).refresh()
    (tail := Tail(listing.journals["o.db"], Diary)).catch_up()
    trial.set_user_attr("a", 2)
    assert tail.catch_up() and not tail.was_replaced
    assert tail.seen[0].study().trials[0].user_attrs == {"a": 2}


@pytest.mark.slow
def test_the_page_shows_new_files_damage_replacement_deletion_and_a_lost_server(browser, tmp_path):
    with served(tmp_path) as (server, address, _):
        browser.load(address)
        browser.wait_for(".alerts", "no journal yet")
        journal = saved(tmp_path / "b.jsonl", 2)
        browser.wait_for("#trials", "2 trials")
        saved(tmp_path / "a.jsonl", 1)
        browser.wait_for("select[name=journal]", "a.jsonl")
        assert "b.jsonl" in browser.text("header p") and browser.text(".alerts") == ""
        with journal.open("ab") as file:
            file.write(journal.read_bytes().splitlines(keepends=True)[-1])
        browser.wait_for(".alerts", "b.jsonl is damaged at line")
        saved(tmp_path / ".new", 4).replace(journal)
        assert "damaged" not in browser.wait_for(".alerts", "was replaced")
        assert "4 trials" in browser.text("#trials")
        journal.unlink()
        browser.wait_for(".alerts", "no such file: b.jsonl")
        assert "4 trials" in browser.text("#trials")
        browser.choose("journal", "a.jsonl")
        browser.wait_for("#trials", "1 trial,")
        assert browser.complaints() == []
        server.terminate()
        browser.wait_for(".alerts", "its server does not answer")
        browser.get("about:blank")
        browser.complaints()  # Of the requests that failed.


@pytest.mark.slow
def test_a_running_trials_log_is_shown_as_text_while_it_grows(browser, journal):
    trial = atune.create_study("s", journal).ask()
    log = log_of(trial, str)
    with served(journal) as (_, address, _):
        browser.load(address, "#study-0/trial-0")
        for text in ("<b>first</b>", "x" * 70_000 + "\n\x1b[31mlast"):
            log.add(1, f"{text}\n".encode())
            log.flush(is_last=True)
            browser.wait_for("#history", text[-4:])
        assert browser.text(".log") == "[... earlier lines: see atune logs ...]\nlast"
        assert next(atune.audit.follow(journal)).study().trials[0].saved_folder == trial.folder
        browser.get("about:blank")


def test_a_link_in_a_trials_folder_shows_no_log_from_elsewhere(journal, tmp_path):
    folder = atune.create_study("s", journal).ask().folder
    (private := tmp_path / "private").mkdir()
    (private / "atune.log").write_text("secret")
    (folder / "atune.log").write_text("own")
    (folder / "replicate-0").symlink_to(private)
    (folder.parent / "1").symlink_to(private)
    (live := LivePage(str(journal), "j")).update(0, {})
    assert (live.logs(0, 0), live.logs(0, 1)) == ([("atune.log", "own")], [])


def test_a_trial_can_be_asked_for_before_any_update(journal):
    updated = LivePage(str(saved(journal)), "journal")
    updated.update(0, {})
    assert LivePage(str(journal), "journal").story(0, 2) == updated.story(0, 2)
