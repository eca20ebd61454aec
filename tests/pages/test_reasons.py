import re

import pytest
from django.template.loader import render_to_string

LACK = "2 lack free nvidia.com/gpu (4 asked, at most 1 free)"
CASES = {
    "nothing": ("", ""),
    "one point": (
        "queue a allows 4 CPU: 4 in use, 1 asked",
        "<p>Queue a allows 4 CPU: 4 in use, 1 asked.</p>",
    ),
    "one cause": (f"0 of 2 nodes fit: {LACK}", f"<p>0 of 2 nodes fit: {LACK}.</p>"),
    "several causes": (
        f"0 of 3 nodes fit: {LACK}, 1 is <b>",
        f"<p>0 of 3 nodes fit:</p><ul><li>{LACK}</li><li>1 is &lt;b&gt;</li></ul>",
    ),
    "several points": (
        f"there is room for 1; then 0 of 3 nodes fit: 1 is cordoned, {LACK} (no other job is in its way)",
        "<ul><li>There is room for 1.</li>"
        f"<li>Then 0 of 3 nodes fit:<ul><li>1 is cordoned</li><li>{LACK}</li></ul></li>"
        "<li>No other job is in its way.</li></ul>",
    ),
}


@pytest.mark.parametrize(("reason", "shown"), CASES.values(), ids=list(CASES))
def test_a_long_reason_is_set_out_as_a_list(reason, shown):
    html = render_to_string("batchyard/parts/reason.html", {"reason": reason})
    assert re.sub(r'\n *| class="reason"', "", html) == shown
