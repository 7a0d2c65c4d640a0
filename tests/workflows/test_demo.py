import petbayes


def test_the_demo_runs_each_job_and_scores_it(command, tmp_path):
    status, printed = command(
        "demo", "--scanner", "small", "--out", tmp_path / "demo", "--no-report"
    )
    assert status == 0, printed
    table = petbayes.load(tmp_path / "demo").to_dataframe("accuracy")
    assert [job.split(":")[0] for job in table["job"]] == ["recon", "fit", "dynamic"]
    assert (table["error"] < 15).all()
    assert (table["covered"] > 88).all()
    assert "petbayes recon" in printed
