_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n")


def text_cell(text: str) -> str:
    """A spreadsheet would run text that looks like a formula."""
    return f"'{text}" if text.startswith(_FORMULA_STARTS) or text != text.lstrip() else text
