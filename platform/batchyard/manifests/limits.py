MAX_BYTES = 4 * 1024 * 1024
MAX_DEPTH = 64
MAX_VALUES = 1_000_000  # with every alias expanded
MAX_EXPANDED_BYTES = 8 * MAX_BYTES

TOO_LARGE = f"is larger than the limit of {MAX_BYTES // 2**20} MiB"
TOO_DEEP = f"is nested deeper than the limit of {MAX_DEPTH} levels"
