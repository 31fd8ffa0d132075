from tests.harness import call


def test_model_of_another_log_says_so_once(tmp_path):
    def log(name, message):
        stamps = (f"2024-05-01T{i // 3600:02}:{i // 60 % 60:02}:{i % 60:02}Z" for i in range(9000))
        (tmp_path / name).write_text("".join(f"{stamp} INFO {message} label=0\n" for stamp in stamps))
        return tmp_path / name

    model = "--model", tmp_path / "model"
    call(
        "fit",
        log("shop.log", "sold an item"),
        *model,
        "--set=window=1m",
        "--set=model.kind=multivariate",
        r"--set=extract.label=label=(\d)",
    )
    assert "another log" not in call("score", tmp_path / "shop.log", *model).stderr
    for command in "score", "evaluate":
        assert call(command, log("mail.log", "delivered mail"), *model).stderr.count("knows only 0 of") == 1
