from playwright.sync_api import expect

from tests.support.manifests import job


def test_the_shell_runs_lines_shows_text_as_text_and_can_be_interrupted(visit):
    visitor = visit()
    job_id = visitor.api.submit(job(script="sleep 999"))
    page = visitor.go(f"/jobs/{job_id}/?tab=shell")
    page.get_by_role("button", name="Open a shell").click()
    line, output = page.get_by_label("Command"), page.get_by_label("The shell's output")

    def enter(text):
        line.fill(text)
        line.press("Enter")

    enter(r"printf '\033[1m<b>%s</b>\033[0m\n' $BATCHYARD_JOB_NAME; sleep 999")
    expect(output).to_contain_text("<b>job</b>\n")
    assert visitor.serious_faults() == []
    page.get_by_role("button", name="Ctrl-C").click()
    expect(output).to_contain_text("^C")
    enter("exit 0")
    expect(page.locator("#shell-state")).to_have_text("The shell has ended.")
