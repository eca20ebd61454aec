#!/usr/bin/env python3
"""Django's commands for a checkout. An installed copy has them as `batchyard manage`."""

import sys

from batchyard.cli.startup import run_django_command

if __name__ == "__main__":
    run_django_command(sys.argv)
