"""Implements --cleanup: deletes the unpublished DOMS objects that failed files left."""

import os

from filefeed.core.errors import FatalError
from filefeed.core.path_text import decode_lossless, quote_path
from filefeed.core.reporter import Reporter
from filefeed.core.stdio import write_stdout
from filefeed.ingest.errors import InvalidInputError
from filefeed.ingest.locks import lock_identifiers
from filefeed.ingest.results.json_lines import encode_line
from filefeed.ingest.routing.failed_files import find_pid_lists
from filefeed.ingest.service.backends import open_doms_repository
from filefeed.ingest.settings import Settings


def delete_unpublished_objects(settings: Settings, reporter: Reporter) -> None:
    """Delete the unpublished objects in the PID lists of LUKEFOLDER, and print a line for each.

    A PID whose object must be kept is reported, and stays in its list.
    """
    pid_lists = find_pid_lists(settings.directories.failed)
    if not pid_lists:
        return
    if not settings.wsdl_url:
        raise FatalError("the .failedPIDs files list DOMS objects, but WSDL is not set")
    repository = open_doms_repository(settings)
    repository.prepare_batch()
    with lock_identifiers(settings.directories.work):  # no ingester is writing an object now
        for pid_list in pid_lists:
            file_name = decode_lossless(os.path.basename(pid_list.failed_path))
            for pid in pid_list.read_pids():
                try:
                    was_deleted = repository.delete_unpublished_object(pid)
                except InvalidInputError as error:
                    reporter.report_error(f"{quote_path(pid_list.path)}: {error}")
                    continue
                if was_deleted:
                    write_stdout(encode_line({"file": file_name, "status": "deleted", "pid": pid}))
                pid_list.remove_pid(pid)
