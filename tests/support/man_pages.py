"""Extracts the examples from the man pages, as a reader would copy them."""

import os
import re
import shlex

from support.files import PROJECT_ROOT, create_files


def read_examples(page_name):
    """Return the text of each literal display in the page `page_name`, such as idx-sql.1."""
    text = (PROJECT_ROOT / "man" / page_name).read_text().replace("\\e", "\\")
    return re.findall(r"^\.Bd -literal.*?\n(.*?)^\.Ed", text, re.MULTILINE | re.DOTALL)


def find_example(page_name, substring):
    """Return the only example in the page `page_name` that contains `substring`."""
    (example,) = (example for example in read_examples(page_name) if substring in example)
    return example


def create_mysql_environment(home_directory, database):
    """Return environment variables under which `mysql` and ~/.my.cnf use `database`'s server.

    The `mysql` wrapper passes the variable OPTION to the client as additional arguments.
    """
    wrapper = f'#!/bin/sh\nexec {shlex.join(database.server.client_command)} $OPTION "$@"\n'
    option_file = f"[client]\nuser=root\nsocket={database.server.socket}\n"
    create_files(home_directory, {"bin/mysql": wrapper, ".my.cnf": option_file})
    (home_directory / "bin/mysql").chmod(0o755)
    return {"PATH": f"{home_directory}/bin:{os.environ['PATH']}", "HOME": str(home_directory)}
