import pytest

from batchyard.logs.merging import MergedText

CASES = {
    "a line is held until it is whole": (["a:x", "b:1\n", "a:y\n"], "[b] 1\n[a] xy\n"),
    "a progress bar is passed on at once": (["a:\r1%", "a:\r2%"], "\r[a] 1%\r[a] 2%"),
    "also one that ends with its return": (["a:1%\r", "a:2%\r", "a:done\n"], "[a] 1%\r[a] 2%\r[a] done\n"),
    "another log does not write over a bar": (["a:\r1%", "b:x\n", "a:\r2%"], "\r[a] 1%\n[b] x\n\r[a] 2%"),
    "a Windows line end is no bar": (["a:x\r\ny\r", "a:\n"], "[a] x\r\n[a] y\r\n"),
    "empty lines are labelled": (["a:\n\n"], "[a] \n[a] \n"),
}


@pytest.mark.parametrize(("pieces", "expected"), CASES.values(), ids=list(CASES))
def test_no_line_mixes_two_logs(pieces, expected):
    text = MergedText(is_labelled=True)
    assert b"".join(text.add(each[0], each[2:].encode()) for each in pieces).decode() == expected
