import pytest

from tests.harness import call


def check(folder, text, **more):
    (folder / "config.yaml").write_text(text)
    return call("check", "--config", "config.yaml", cwd=folder, **more).stderr


def test_paths_with_nothing_at_them_are_pointed_out(tmp_path):
    (tmp_path / "app.log").touch()
    said = check(tmp_path, "streams: {a: {input: [app.log, ap.log, '-'], history: ['app.*', 'old/*']}}")
    assert [line.split()[6] for line in said.splitlines()] == ["ap.log", "old/*"]


@pytest.mark.parametrize(
    ("text", "remedy"),
    [
        ("streams: {a: {model.kind: gaussian}}", "write `kind:` indented under `model:`"),
        ("input: [app.log]", "Put it under a stream's name"),
    ],
)
def test_a_setting_in_the_wrong_place_is_told_where_it_goes(tmp_path, text, remedy):
    assert remedy in check(tmp_path, text, status=2)


def test_faulty_always_pattern_is_refused(tmp_path):
    assert "always has '(panic'" in check(tmp_path, "streams: {a: {always: ['(panic']}}", status=2)
